package emultest

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

// A conn is one end of a connection in memory. Both ends share one lock. They
// wait on sync.Cond, which synctest counts as durably blocked.
type conn struct {
	local, remote netip.AddrPort
	peer          *conn
	limit         int
	release       func() // frees the port

	mu       *sync.Mutex
	readable *gate
	writable *gate
	in       bytes.Buffer
	writing  bool // a Write is under way, and another must not interleave
	shut     bool // this end sends no more
	closed   bool
	abort    bool // Close resets
	wasReset bool // by the peer
}

// A gate is a condition to wait for, with a deadline.
type gate struct {
	sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func newGate(mu *sync.Mutex) *gate { return &gate{Cond: sync.Cond{L: mu}} }

func (g *gate) expired() bool { return !g.deadline.IsZero() && !time.Now().Before(g.deadline) }

func (g *gate) setDeadline(t time.Time) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.deadline, g.timer = t, nil
	if g.expired() {
		g.Broadcast()
	} else if !t.IsZero() {
		g.timer = time.AfterFunc(time.Until(t), func() {
			g.L.Lock()
			defer g.L.Unlock()
			// Asking again covers a wall clock that lags the timer.
			g.setDeadline(g.deadline)
		})
	}
}

func newConns(local, remote netip.AddrPort, limit int) (near, far *conn) {
	mu := new(sync.Mutex)
	end := func(local, remote netip.AddrPort) *conn {
		return &conn{local: local, remote: remote, limit: limit, mu: mu, readable: newGate(mu), writable: newGate(mu)}
	}
	near, far = end(local, remote), end(remote, local)
	near.peer, far.peer = far, near
	return near, far
}

// Read gives what arrived before a reset, and then the reset, as Linux does.
func (c *conn) Read(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, opError("read", c.remote, net.ErrClosed)
		case c.readable.expired():
			return 0, opError("read", c.remote, os.ErrDeadlineExceeded)
		case c.in.Len() > 0 || len(b) == 0:
			c.peer.writable.Broadcast()
			return c.in.Read(b)
		case c.wasReset:
			return 0, opError("read", c.remote, syscall.ECONNRESET)
		case c.peer.shut:
			return 0, io.EOF
		}
		c.readable.Wait()
	}
}

func (c *conn) Write(b []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.writing {
		c.writable.Wait()
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.writable.Broadcast()
	}()
	for {
		switch {
		case c.closed:
			return n, opError("write", c.remote, net.ErrClosed)
		case c.writable.expired():
			return n, opError("write", c.remote, os.ErrDeadlineExceeded)
		case c.wasReset:
			return n, opError("write", c.remote, syscall.ECONNRESET)
		case c.shut || c.peer.closed:
			return n, opError("write", c.remote, syscall.EPIPE)
		}
		if part := min(len(b)-n, c.limit-c.peer.in.Len()); part > 0 {
			c.peer.in.Write(b[n:][:part])
			n += part
			c.peer.readable.Broadcast()
		}
		if n == len(b) {
			return n, nil
		}
		c.writable.Wait()
	}
}

// change runs f on an open connection, and has both ends look again.
func (c *conn) change(op string, f func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return opError(op, c.remote, net.ErrClosed)
	}
	f()
	for _, g := range []*gate{c.readable, c.writable, c.peer.readable, c.peer.writable} {
		g.Broadcast()
	}
	return nil
}

// Close is a reset if it leaves bytes unread (RFC 2525 §2.17), unless the peer
// has already been sent the end of the stream.
func (c *conn) Close() error {
	err := c.change("close", func() {
		c.peer.wasReset = !c.shut && (c.abort || c.in.Len() > 0)
		c.closed, c.shut, c.in = true, true, bytes.Buffer{}
		c.readable.setDeadline(time.Time{})
		c.writable.setDeadline(time.Time{})
	})
	if err == nil && c.release != nil {
		c.release()
	}
	return err
}

func (c *conn) CloseWrite() error       { return c.change("close", func() { c.shut = true }) }
func (c *conn) SetLinger(sec int) error { return c.change("set", func() { c.abort = sec == 0 }) }
func (c *conn) LocalAddr() net.Addr     { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr    { return net.TCPAddrFromAddrPort(c.remote) }

func (c *conn) SetDeadline(t time.Time) error {
	return c.change("set", func() {
		c.readable.setDeadline(t)
		c.writable.setDeadline(t)
	})
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.change("set", func() { c.readable.setDeadline(t) })
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.change("set", func() { c.writable.setDeadline(t) })
}
