package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	// idleLinger is how long Host.Close waits for the FIN of a peer that is
	// owed none of the program's data.
	idleLinger = 200 * time.Millisecond
	// lingerChecks is how many times within Config.Linger progress is looked for.
	lingerChecks = 50
	// tailChunk is how much one write takes, so that a slow peer's progress shows.
	tailChunk = 16 << 10
)

// A Closer ends a connection in good order. It sends what is left and a FIN, and
// reads until the peer's FIN, because a socket that is closed answers the peer's
// next segment with a reset, which destroys all that has not been delivered.
type Closer struct {
	Tail    []byte // what is left to send
	Broken  error  // a write has failed already
	Written uint64 // the stream's length so far
	// Completed is where in the stream the work ends that the program has been told
	// is done, or 0 if the peer is known to have that.
	Completed uint64
	// Patient is set if any of the program's data may still be on its way.
	Patient bool
	// Input, if set, looks through what is discarded for the peer's refusal.
	Input Scanner
	// Delivery, if set, gets the outcome.
	Delivery *Delivery

	conn sock.BlockingConn
	// closeWrite is nil if conn has no half-close.
	closeWrite func() error
	// unacked tells how many bytes the peer's TCP has yet to acknowledge. They are
	// bytes of our own stream only if exact is set: TLS, for one, adds to them.
	unacked func() (int, bool)
	exact   bool
	taps    *taps
	// awaitReader and awaitWriter, if set, wait for calls that are in progress on conn.
	awaitReader func() ([]byte, error)
	awaitWriter func() (int, error)
	written     atomic.Uint64
}

// A Scanner reads the rest of a stream that has ended here.
type Scanner interface {
	Scan(b []byte)
	// Refusal is why the peer has ended the stream too, or nil.
	Refusal() error
}

// A Delivery is what became of the completed work of a connection that has ended.
type Delivery struct {
	// Err says why that work may be lost. Read it through Wait.
	Err error
	// Reported is set if the program is told in another way than by Host.Close.
	Reported atomic.Bool

	done chan struct{} // nil if Err was known at once
}

// Wait returns Err once it is known.
func (d *Delivery) Wait(ctx context.Context) error {
	if d.done != nil {
		select {
		case <-d.done:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", verbs.ErrUndelivered, context.Cause(ctx))
		}
	}
	return d.Err
}

// start runs the closer in the background.
func (c *Closer) start(h *Host, taps *taps, remote netip.AddrPort) {
	c.taps = taps
	c.written.Store(c.Written)
	d := c.Delivery
	if d == nil || c.Completed == 0 {
		h.Go(func() { _ = c.run(h) }) // nothing is at stake
		return
	}
	d.done = make(chan struct{})
	h.Go(func() {
		defer close(d.done)
		// A peer that disconnects has chosen to take no more, which is not our failure.
		if d.Err = c.run(h); d.Err != nil && !d.Reported.Load() && !errors.Is(d.Err, verbs.ErrDisconnected) {
			h.noteUndelivered(fmt.Errorf("close the connection to %v: %w", remote, d.Err))
		}
	})
}

func (c *Closer) run(h *Host) error {
	wrote, read := make(chan error, 1), make(chan error, 1)
	go func() { wrote <- c.write() }()
	go func() { read <- c.read() }()

	limit := h.Linger
	ticker := time.NewTicker(max(limit/lingerChecks, time.Millisecond))
	defer ticker.Stop()
	var writeErr, readErr, gaveUp error
	var idle <-chan time.Time
	closing := h.Closing.Done()
	progress, since := c.progress(), time.Now()
	for wrote != nil || read != nil {
		select {
		case writeErr = <-wrote:
			if wrote = nil; writeErr == nil && c.closeWrite == nil {
				Interrupt(c.conn) // the peer cannot learn that it should close
			}
		case readErr = <-read:
			read = nil
		case <-closing:
			if closing = nil; !c.Patient {
				idle = time.After(idleLinger)
			}
		case <-idle:
			Interrupt(c.conn)
		case now := <-ticker.C:
			if seen := c.progress(); seen != progress {
				progress, since = seen, now
			} else if now.Sub(since) >= limit {
				gaveUp = fmt.Errorf("the peer took nothing for %v", limit)
				Interrupt(c.conn)
			}
		}
	}
	if c.closeWrite == nil && writeErr == nil {
		readErr = io.EOF
	}
	defer c.taps.closed(false)
	defer c.conn.Close()
	return c.judge(gaveUp, EndOfInput(readErr, writeErr))
}

// progress changes whenever the peer takes something.
func (c *Closer) progress() [3]uint64 {
	var queued int
	if q, ok := c.conn.(interface{ Undelivered() int }); ok {
		queued = q.Undelivered()
	}
	unacked, _ := c.unacked()
	return [3]uint64{c.written.Load(), uint64(unacked), uint64(queued)}
}

func (c *Closer) write() error {
	if c.Broken != nil {
		return c.Broken
	}
	if c.awaitWriter != nil {
		n, err := c.awaitWriter()
		if c.written.Add(uint64(n)); err != nil {
			return err
		}
	}
	for len(c.Tail) > 0 {
		chunk := c.Tail[:min(len(c.Tail), tailChunk)]
		c.taps.sent(chunk)
		n, err := c.conn.Write(chunk)
		if c.written.Add(uint64(n)); err != nil {
			return err
		}
		c.Tail = c.Tail[n:]
	}
	// If this fails the peer has reset the connection, which the read will report.
	if c.closeWrite != nil && c.closeWrite() == nil {
		c.written.Add(1) // TCP numbers a FIN as a byte
		c.taps.closed(false)
	}
	return nil
}

// read discards input until the peer closes.
func (c *Closer) read() error {
	if c.awaitReader != nil {
		b, err := c.awaitReader()
		if c.scan(b); err != nil {
			c.taps.peerClosed(err)
			return err
		}
	}
	for buf := make([]byte, 512); ; {
		n, err := c.conn.Read(buf)
		c.taps.received(buf[:n])
		if c.scan(buf[:n]); err != nil {
			c.taps.peerClosed(err)
			return err
		}
		if n == len(buf) && n < 64<<10 {
			buf = make([]byte, 4*n)
		}
	}
}

func (c *Closer) scan(b []byte) {
	if c.Input != nil {
		c.Input.Scan(b)
	}
}

// judge decides whether the work that completed has reached the peer.
func (c *Closer) judge(gaveUp, readErr error) error {
	if c.Input != nil && c.Input.Refusal() != nil {
		return fmt.Errorf("%w: %w", verbs.ErrUndelivered, c.Input.Refusal())
	}
	unacked, known := c.unacked()
	known = known && c.exact
	missing := int64(c.Completed) - (int64(c.written.Load()) - int64(unacked))
	switch orderly := errors.Is(readErr, io.EOF) && gaveUp == nil; {
	case known && missing <= 0 || !known && orderly:
		return nil
	case orderly:
		return ClosedFirst(missing)
	case known:
		return fmt.Errorf("%w: %w, with %d bytes unacknowledged", verbs.ErrUndelivered, cmp.Or(gaveUp, Lost(readErr)), missing)
	}
	return fmt.Errorf("%w: %w", verbs.ErrUndelivered, cmp.Or(gaveUp, Lost(readErr)))
}

// EndOfInput is why reading ended. A failed write takes the socket's error and
// leaves reads a plain end, so it counts instead, unless it only says that the
// peer's FIN had come.
func EndOfInput(readErr, writeErr error) error {
	plain := errors.Is(readErr, io.EOF) || errors.Is(readErr, os.ErrDeadlineExceeded)
	if plain && writeErr != nil && !errors.Is(writeErr, syscall.EPIPE) && !errors.Is(writeErr, io.ErrClosedPipe) {
		return writeErr
	}
	return readErr
}

// Lost is the error of a connection that failed with err.
func Lost(err error) error { return fmt.Errorf("%w: %w", verbs.ErrConnectionLost, sock.Errno(err)) }

// ClosedFirst is the error of work that crossed the peer's FIN.
func ClosedFirst(missing int64) error {
	return fmt.Errorf("%w: the peer %w before it had the last %d bytes", verbs.ErrUndelivered, verbs.ErrDisconnected, missing)
}
