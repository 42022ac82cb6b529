package emul

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
)

// A transport is a connection during MPA setup.
type transport struct {
	conn          net.Conn
	fd            sock.FD // replaces conn once raw is set
	raw           bool
	local, remote netip.AddrPort
	taps          *taps
}

func addrPort(a net.Addr) netip.AddrPort {
	if a == nil {
		return netip.AddrPort{}
	}
	ap, _ := netip.ParseAddrPort(a.String()) // the zero value will do for a Network that breaks its rule
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

func (p *Provider) newTransport(conn net.Conn, tos uint8, initiator bool) (*transport, error) {
	t := &transport{conn: conn, local: addrPort(conn.LocalAddr()), remote: addrPort(conn.RemoteAddr())}
	if err := sock.SetTOS(conn, tos); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	t.taps = p.tap(t.local, t.remote, initiator)
	return t, nil
}

// writeFrame sends a frame in one piece, as Intel's adapters need.
func (t *transport) writeFrame(f *mpa.Frame) error {
	b, err := f.Append(nil)
	if err != nil {
		return err
	}
	t.taps.sent(b)
	_, err = t.conn.Write(b)
	return sock.Errno(err)
}

// readFrame reads a frame and not a byte more. got tells whether any byte came.
func (t *transport) readFrame() (f mpa.Frame, got bool, err error) {
	var b []byte
	for {
		f, need, err := mpa.ParseFrame(b)
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			return f, true, err
		}
		b = slices.Grow(b, need-len(b))
		n, err := t.conn.Read(b[len(b):need])
		t.taps.received(b[len(b):][:n])
		if b = b[:len(b)+n]; n == 0 && err != nil {
			t.taps.peerClosed(err)
			return f, len(b) > 0, sock.Errno(err)
		}
	}
}

// reserve gets the descriptor that a raw link will need, while failing is still easy.
func (t *transport) reserve(cfg *Config) (err error) {
	if !cfg.Portable {
		t.fd, err = sock.Dup(t.conn)
		t.raw = err == nil
	}
	return err
}

// handOver ends setup.
func (t *transport) handOver() {
	if t.raw {
		_ = t.conn.Close() // the socket lives on in fd
	} else {
		_ = t.conn.SetDeadline(time.Time{}) // the first read will find any fault
	}
}

// close lets go of the connection at once.
func (t *transport) close(reset bool) {
	if c, ok := t.conn.(interface{ SetLinger(int) error }); ok && reset {
		_ = c.SetLinger(0) // a FIN will do instead
	}
	_ = t.conn.Close() // nobody is left to tell
	if t.raw {
		t.fd.Close(reset)
	}
	t.taps.closed(reset)
}

// closeOn has c close the connection through its net.Conn.
func (t *transport) closeOn(c *closer) *closer {
	c.conn, c.taps, c.remote = t.conn, t.taps, t.remote
	if half, ok := t.conn.(interface{ CloseWrite() error }); ok {
		c.closeWrite = half.CloseWrite
	}
	_, c.exact = t.conn.(*net.TCPConn)
	c.unacked = t.unacked
	return c
}

func (t *transport) unacked() (n int, known bool) {
	sock.With(t.conn, func(fd sock.FD) { n, known = fd.Unacked() })
	return n, known
}
