package emul

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	// idleLinger is how long Provider.Close waits for the FIN of a peer that is
	// owed none of the program's data.
	idleLinger = 200 * time.Millisecond
	// lingerChecks is how many times within Config.Linger progress is looked for.
	lingerChecks = 50
	// tailChunk is how much one write takes, so that a slow peer's progress shows.
	tailChunk = 16 << 10
)

// A closingConn is a connection whose calls block.
type closingConn interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// A closer ends a connection in good order. It sends what is left and a FIN, and
// reads until the peer's FIN, because a socket that is closed answers the peer's
// next segment with a reset, which destroys all that has not been delivered.
type closer struct {
	conn closingConn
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

	tail    []byte
	broken  error // a write has failed already
	input   terminateScanner
	written atomic.Uint64 // stream offset
	// completed is the stream offset at which the last completed Send or Write
	// ends, or 0 if the peer is known to have it.
	completed uint64
	// patient is set if any of the program's data may still be on its way.
	patient bool

	remote netip.AddrPort
	*delivery
}

// A delivery is what became of the completed work of a connection that has ended.
type delivery struct {
	done     chan struct{} // nil if err was known at once
	err      error         // why that work may be lost
	reported atomic.Bool   // the program is told in another way than by Provider.Close
}

// linger runs a closer in the background.
func (p *Provider) linger(c *closer) {
	c.done = make(chan struct{})
	p.workers.Go(func() {
		defer close(c.done)
		// A peer that disconnects has chosen to take no more, which is not our failure.
		if c.run(p); c.err != nil && !c.reported.Load() && !errors.Is(c.err, verbs.ErrDisconnected) {
			p.noteUndelivered(fmt.Errorf("close the connection to %v: %w", c.remote, c.err))
		}
	})
}

func (c *closer) run(p *Provider) {
	wrote, read := make(chan error, 1), make(chan error, 1)
	go func() { wrote <- c.write() }()
	go func() { read <- c.read() }()

	limit := p.cfg.Linger
	ticker := time.NewTicker(max(limit/lingerChecks, time.Millisecond))
	defer ticker.Stop()
	var writeErr, readErr, gaveUp error
	var idle <-chan time.Time
	closing := p.closing.Done()
	progress, since := c.progress(), time.Now()
	for wrote != nil || read != nil {
		select {
		case writeErr = <-wrote:
			if wrote = nil; writeErr == nil && c.closeWrite == nil {
				interrupt(c.conn) // the peer cannot learn that it should close
			}
		case readErr = <-read:
			read = nil
		case <-closing:
			if closing = nil; !c.patient {
				idle = time.After(idleLinger)
			}
		case <-idle:
			interrupt(c.conn)
		case now := <-ticker.C:
			if seen := c.progress(); seen != progress {
				progress, since = seen, now
			} else if now.Sub(since) >= limit {
				gaveUp = fmt.Errorf("the peer took nothing for %v", limit)
				interrupt(c.conn)
			}
		}
	}
	if c.closeWrite == nil && writeErr == nil {
		readErr = io.EOF
	}
	c.judge(gaveUp, writeErr, readErr)
	_ = c.conn.Close() // nobody is left to tell
	c.taps.closed(false)
}

// progress changes whenever the peer takes something.
func (c *closer) progress() [3]uint64 {
	var queued int
	if q, ok := c.conn.(interface{ Undelivered() int }); ok {
		queued = q.Undelivered()
	}
	unacked, _ := c.unacked()
	return [3]uint64{c.written.Load(), uint64(unacked), uint64(queued)}
}

func (c *closer) write() error {
	if c.broken != nil {
		return c.broken
	}
	if c.awaitWriter != nil {
		n, err := c.awaitWriter()
		if c.written.Add(uint64(n)); err != nil {
			return err
		}
	}
	for len(c.tail) > 0 {
		chunk := c.tail[:min(len(c.tail), tailChunk)]
		c.taps.sent(chunk)
		n, err := c.conn.Write(chunk)
		if c.written.Add(uint64(n)); err != nil {
			return err
		}
		c.tail = c.tail[n:]
	}
	// If this fails the peer has reset the connection, which the read will report.
	if c.closeWrite != nil && c.closeWrite() == nil {
		c.written.Add(1) // TCP numbers a FIN as a byte
		c.taps.closed(false)
	}
	return nil
}

// read discards input until the peer closes.
func (c *closer) read() error {
	if c.awaitReader != nil {
		b, err := c.awaitReader()
		if c.input.scan(b); err != nil {
			c.taps.peerClosed(err)
			return err
		}
	}
	for buf := make([]byte, 512); ; {
		n, err := c.conn.Read(buf)
		c.taps.received(buf[:n])
		if c.input.scan(buf[:n]); err != nil {
			c.taps.peerClosed(err)
			return err
		}
		if n == len(buf) && n < 64<<10 {
			buf = make([]byte, 4*n)
		}
	}
}

// judge decides whether the work that completed has reached the peer.
func (c *closer) judge(gaveUp, writeErr, readErr error) {
	if c.completed == 0 {
		return
	}
	unacked, known := c.unacked()
	known = known && c.exact
	missing := int64(c.completed) - (int64(c.written.Load()) - int64(unacked))
	readErr = endOfInput(readErr, writeErr)
	orderly := errors.Is(readErr, io.EOF) && gaveUp == nil
	switch {
	case c.input.found != nil:
		c.err = fmt.Errorf("%w: %w", verbs.ErrUndelivered, receivedTerminate(c.input.found))
	case known && missing <= 0 || !known && orderly:
	case orderly:
		c.err = errClosedFirst(missing)
	case known:
		c.err = fmt.Errorf("%w: %w, with %d bytes unacknowledged", verbs.ErrUndelivered, cmp.Or(gaveUp, lost(readErr)), missing)
	default:
		c.err = fmt.Errorf("%w: %w", verbs.ErrUndelivered, cmp.Or(gaveUp, lost(readErr)))
	}
}

// endOfInput is why reading ended. A failed write takes the socket's error and
// leaves reads a plain end, so it counts instead, unless it only says that the
// peer's FIN had come.
func endOfInput(readErr, writeErr error) error {
	if writeErr != nil && errors.Is(readErr, io.EOF) && !errors.Is(writeErr, syscall.EPIPE) && !errors.Is(writeErr, io.ErrClosedPipe) {
		return writeErr
	}
	return readErr
}

func lost(err error) error { return fmt.Errorf("%w: %w", verbs.ErrConnectionLost, sock.Errno(err)) }

func errClosedFirst(missing int64) error {
	return fmt.Errorf("%w: the peer %w before it had the last %d bytes", verbs.ErrUndelivered, verbs.ErrDisconnected, missing)
}

// A terminateScanner looks for a Terminate among FPDUs that are being discarded:
// the peer may have refused a message that completed here. The zero value is off.
type terminateScanner struct {
	on    bool
	dec   mpa.Decoder
	skip  int // the rest of an FPDU whose start has been handled
	held  []byte
	found *rdmap.Terminated
}

func (s *terminateScanner) scan(b []byte) {
	if !s.on {
		return
	}
	n := min(s.skip, len(b))
	s.skip -= n
	s.held = append(s.held, b[n:]...)
	rest := s.held
	for s.on {
		ulpdu, n, err := s.dec.Next(rest)
		if n == 0 {
			break
		}
		if rest = rest[n:]; err == nil {
			s.found = rdmap.TerminateIn(ulpdu)
		}
		s.on = err == nil && s.found == nil
	}
	s.held = append(s.held[:0], rest...)
}
