package link

import (
	"net/netip"

	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/internal/sock"
)

// ethernetMSS stands in where a system does not tell its own.
const ethernetMSS = 1460

// A socketLink is a socket outside Go's poller, which callers and the driver read
// and write themselves.
type socketLink struct {
	progress.Socket
	host     *Host
	sock     *sock.Socket
	taps     *taps
	remote   netip.AddrPort
	loopback bool
	watchdog watchdog
}

func newSocketLink(t *Transport, mu *progress.Mutex, h Handler) *socketLink {
	l := &socketLink{host: t.host, sock: t.socket, taps: t.taps, remote: t.Remote, loopback: t.Remote.Addr().IsLoopback()}
	l.sock.Detach()
	t.Conn = nil // its endpoint may keep t for long
	l.watchdog = watchdog{limit: t.host.KeepAlive, mu: mu, handler: h, with: func(f func(sock.FD)) { f(l.sock.FD) }}
	l.Init(t.host.Engine, l.sock.FD, mu, h)
	return l
}

func (l *socketLink) Read(b []byte) (int, error) {
	n, err := l.sock.Read(b)
	if n > 0 {
		l.taps.received(b[:n])
		l.Moved()
	} else if err != nil {
		l.taps.peerClosed(err)
	}
	return n, err
}

func (l *socketLink) ReadParts(v *sock.Vector, parts [][]byte) (int, error) {
	n, err := l.sock.RecvParts(v, parts)
	if n > 0 {
		l.Moved()
	}
	return n, err
}

func (l *socketLink) Write(v *sock.Vector, parts [][]byte, records []sock.Record, sealed bool) (int, error) {
	// Sealing is dear on a portable socket, and siw cannot use a loopback address.
	n, err := l.sock.WriteRecords(v, parts, records, sealed && (l.sock.Native() || !l.loopback))
	if n > 0 {
		if l.taps != nil {
			l.taps.sent(parts[0][:n]) // which is the only one
		}
		l.Moved()
		l.watchdog.wrote()
	} else if err != nil {
		l.taps.peerClosed(err)
	}
	return n, err
}

func (l *socketLink) Writing() bool { return false }

// A tap must see the bytes that were sent, and the program's memory can change.
func (l *socketLink) Gathers() bool { return l.sock.Native() && l.taps == nil }

func (l *socketLink) MSS() int {
	if mss := l.sock.MSS(); mss > 0 || l.loopback {
		return mss
	}
	return ethernetMSS
}

func (l *socketLink) Stats() Stats         { return Stats{l.Socket.Stats(), l.sock.Records} }
func (l *socketLink) Unacked() (int, bool) { return l.sock.Unacked() }

func (l *socketLink) Abort(reset bool) {
	l.watchdog.stop()
	l.Socket.Close()
	l.sock.Close(reset)
	l.taps.closed(reset)
}

func (l *socketLink) Close(c *Closer) {
	l.watchdog.stop()
	l.Socket.Close()
	// Now, in case the program is about to exit.
	if len(c.Tail) > 0 && c.Broken == nil {
		n, err := l.sock.Write(c.Tail)
		l.taps.sent(c.Tail[:n])
		c.Tail, c.Broken, c.Written = c.Tail[n:], err, c.Written+uint64(n)
	}
	c.conn, c.closeWrite, c.unacked, c.exact = l.sock.Blocking(), l.sock.CloseWrite, l.sock.Unacked, true
	c.start(l.host, l.taps, l.remote)
}
