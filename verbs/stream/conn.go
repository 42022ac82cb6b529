package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/internal/poller"
)

// A Conn is one end of a stream. Accept and DialContext return one as a net.Conn.
// Its errors, other than io.EOF, are of type *net.OpError.
type Conn struct {
	cfg           *Config
	local, remote net.Addr

	readDeadline, writeDeadline deadline
	// writeTurn keeps the bytes of one Write together.
	writeTurn chan struct{}
	closed    atomic.Bool

	mu sync.Mutex
	queues
	in  receiver
	out sender

	poller poller.Poller[verbs.Completion]
	wcs    [16]verbs.Completion
	// broken is why nothing more can be sent. Messages that came before may still
	// wait in the CQ, until in.ended is set too.
	broken error

	flushing   bool
	flushLater func() // flush, bound once so that starting it does not allocate
}

var (
	errWriteClosed = fmt.Errorf("%w: CloseWrite has been called", syscall.EPIPE)
	errPeerClosed  = fmt.Errorf("%w: the peer has closed the stream", syscall.EPIPE)
	errCut         = fmt.Errorf("%w: it ended before the peer had closed the stream: %w", verbs.ErrConnectionLost, syscall.ECONNRESET)
)

// tcpAddr gives the type that existing code expects, and rdma_cm shares TCP's ports.
func tcpAddr(a netip.AddrPort) net.Addr { return net.TCPAddrFromAddrPort(a) }

const network = "rdma"

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: c.local, Addr: c.remote, Err: err}
}

// Read implements net.Conn. All bytes that arrived come before any error of the connection.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.leave()
	for {
		ctx, err := c.readDeadline.context()
		switch {
		case c.closed.Load():
			err = net.ErrClosed
		case err != nil:
		case len(p) == 0:
			return 0, nil
		case c.in.unread() > 0:
			n := c.in.take(p)
			if c.transmit() {
				c.reap()
			}
			return n, nil
		case c.in.fin:
			return 0, io.EOF
		case c.in.ended:
			err = c.broken
		default:
			c.await(ctx)
		}
		if err != nil {
			return 0, c.opError("read", err)
		}
	}
}

// Write implements net.Conn. After the peer's Close it fails with syscall.EPIPE.
func (c *Conn) Write(p []byte) (n int, err error) {
	if err := c.awaitWriteTurn(); err != nil {
		return 0, c.opError("write", err)
	}
	defer func() { <-c.writeTurn }()
	c.mu.Lock()
	defer c.leave()
	for {
		ctx, err := c.writeContext()
		if err != nil || len(p) == 0 {
			return n, c.opError("write", err)
		}
		put := c.put(p[n:])
		if put > 0 {
			c.reap()
		} else if c.broken == nil {
			c.await(ctx)
		}
		if n += put; n == len(p) {
			return n, nil
		}
	}
}

func (c *Conn) awaitWriteTurn() error {
	select {
	case c.writeTurn <- struct{}{}:
		return nil
	default:
	}
	for {
		c.mu.Lock()
		ctx, err := c.writeContext()
		c.mu.Unlock()
		if err != nil {
			return err
		}
		select {
		case c.writeTurn <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
}

// writeContext returns what a Write waits with, or why it must fail.
func (c *Conn) writeContext() (context.Context, error) {
	ctx, err := c.writeDeadline.context()
	switch {
	case c.closed.Load():
		err = net.ErrClosed
	case c.out.fin != unwanted:
		err = errWriteClosed
	case err != nil:
	case c.in.closed && !errors.Is(c.broken, ErrProtocol):
		err = errPeerClosed
	default:
		err = c.broken
	}
	return ctx, err
}

// CloseWrite ends this direction, as net.TCPConn's does. The peer reads io.EOF
// after the last byte, and can go on writing.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.leave()
	switch {
	case c.closed.Load():
		return c.opError("close", net.ErrClosed)
	case c.out.fin == unwanted:
		c.out.fin = wanted
		c.writeDeadline.stop()
		c.transmit()
		c.reap()
	}
	if c.in.closed {
		return nil
	}
	return c.opError("close", c.broken)
}

// LocalAddr returns a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.writeDeadline.set(t)
	return c.SetReadDeadline(t)
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.readDeadline, t) }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writeDeadline, t) }

func (c *Conn) setDeadline(d *deadline, t time.Time) error {
	if c.closed.Load() {
		return c.opError("set", net.ErrClosed)
	}
	d.set(t)
	return nil
}

// await returns once this caller or another has acted on completions, or ctx has
// ended. It releases the lock meanwhile.
func (c *Conn) await(ctx context.Context) {
	n, err := c.poller.Wait(ctx, c.wcs[:])
	if err == nil || ctx.Err() == nil {
		c.handle(n, err)
	}
}

// reap follows a post. It frees what has completed, and makes the emulator send
// at once what it would otherwise hold back to share a system call.
func (c *Conn) reap() {
	for range receives { // or a peer could keep it here
		if c.out.pending() == 0 {
			return
		}
		n, err := c.poller.Poll(c.wcs[:])
		if c.handle(n, err); n == 0 {
			return
		}
	}
}

func (c *Conn) handle(n int, err error) {
	if err != nil {
		c.fail(err)
		c.in.ended = true
	}
	for i := range c.wcs[:n] {
		if wc := &c.wcs[i]; wc.ID < receives {
			c.onReceive(wc)
		} else {
			c.onSent(wc)
		}
	}
	c.repost()
	c.transmit()
}

// fail ends the connection, and keeps the cause.
func (c *Conn) fail(cause error) {
	switch ended := c.qp.Err(); {
	case errors.Is(cause, ErrProtocol): // it says more than the disconnect that it led to
	case c.broken != nil:
		return
	case ended != nil:
		cause = ended
	}
	if c.broken = cause; errors.Is(cause, verbs.ErrDisconnected) {
		c.broken = errCut
	}
	_ = c.ep.Disconnect() // it fails only on an endpoint that is closed
}

// leave ends a call. If something is still to be sent, which happens only when
// credit or the send queue has run out, a goroutine stays to see to it.
func (c *Conn) leave() {
	if !c.flushing && c.owed() != 0 {
		c.flushing = true
		go c.flushLater()
	}
	c.mu.Unlock()
}

func (c *Conn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.owed() != 0 {
		c.await(context.Background())
	}
	c.flushing = false
}
