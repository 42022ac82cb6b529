package link

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
)

// A Transport is a connection during MPA setup.
type Transport struct {
	Conn          net.Conn
	Local, Remote netip.AddrPort

	host   *Host
	socket *sock.Socket // once reserved
	taps   *taps
}

// AddrPort is the IP address and port that a prints as.
func AddrPort(a net.Addr) netip.AddrPort {
	if a == nil {
		return netip.AddrPort{}
	}
	ap, _ := netip.ParseAddrPort(a.String()) // the zero value will do for a Network that breaks its rule
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// NewTransport takes charge of conn, and closes it if it fails.
func (h *Host) NewTransport(conn net.Conn, tos uint8, initiator bool) (*Transport, error) {
	t := &Transport{Conn: conn, Local: AddrPort(conn.LocalAddr()), Remote: AddrPort(conn.RemoteAddr()), host: h}
	if err := sock.SetTOS(conn, tos); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	t.taps = newTaps(h.Taps(t.Local, t.Remote, initiator))
	return t, nil
}

// WriteFrame sends a frame in one piece, as Intel's adapters need.
func (t *Transport) WriteFrame(f *mpa.Frame) error {
	b, err := f.Append(nil)
	if err != nil {
		return err
	}
	t.taps.sent(b)
	_, err = t.Conn.Write(b)
	return sock.Errno(err)
}

// ReadFrame reads a frame and not a byte more. got tells whether any byte came.
func (t *Transport) ReadFrame() (f mpa.Frame, got bool, err error) {
	var b []byte
	for {
		f, need, err := mpa.ParseFrame(b)
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			return f, true, err
		}
		b = slices.Grow(b, need-len(b))
		n, err := t.Conn.Read(b[len(b):need])
		t.taps.received(b[len(b):][:n])
		if b = b[:len(b)+n]; n == 0 && err != nil {
			t.taps.peerClosed(err)
			return f, len(b) > 0, sock.Errno(err)
		}
	}
}

// ReadRequest is ReadFrame for a handshake of an Acceptor.
func (t *Transport) ReadRequest(ctx context.Context) (mpa.Frame, error) {
	stop := context.AfterFunc(ctx, func() { Interrupt(t.Conn) })
	f, _, err := t.ReadFrame()
	if !stop() {
		err = errors.New("its MPA Request took too long, or too many others were pending")
	}
	return f, err
}

// Reserve gets the descriptor that Start will need, while failing is still easy.
func (t *Transport) Reserve() (err error) {
	if t.host.Kind != Goroutines {
		t.socket, err = sock.Reserve(t.Conn, t.host.Kind == Native)
	}
	return err
}

// Drop lets go of the connection at once.
func (t *Transport) Drop(reset bool) {
	if t.socket != nil {
		t.socket.Close(reset)
	} else {
		if c, ok := t.Conn.(interface{ SetLinger(int) error }); ok && reset {
			_ = c.SetLinger(0) // a FIN will do instead
		}
		_ = t.Conn.Close() // nobody is left to tell
	}
	t.taps.closed(reset)
}

// Close closes a connection in good order. It must not have been reserved, and
// must have no deadline.
func (t *Transport) Close(c *Closer) {
	c.conn = t.Conn
	if half, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		c.closeWrite = half.CloseWrite
	}
	_, c.exact = t.Conn.(*net.TCPConn)
	c.unacked = func() (int, bool) { return unacked(t.withSocket) }
	c.start(t.host, t.taps, t.Remote)
}

func (t *Transport) withSocket(f func(sock.FD)) { sock.With(t.Conn, f) }

// Interrupt fails a connection's blocked and future calls.
func Interrupt(c sock.BlockingConn) { _ = c.SetDeadline(time.Unix(1, 0)) } // a closed conn fails them anyway
