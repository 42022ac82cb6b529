package emul

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/sock"
)

// TCP returns the Network that the emulator uses by default, with the
// SocketBuffer and KeepAlive of cfg, for another Network to wrap.
func TCP(cfg Config) Network {
	return &tcp{buffer: cfg.SocketBuffer, keepAlive: cmp.Or(cfg.KeepAlive, defaultKeepAlive)}
}

type tcp struct {
	buffer    int
	keepAlive time.Duration
}

// control sets what must be set before a socket connects or listens. mss may be 0.
func (n *tcp) control(mss int) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) error {
		if mss > 0 {
			sock.LimitMSS(raw, mss)
		}
		if n.buffer <= 0 {
			return nil
		}
		return sock.SetBuffers(raw, n.buffer)
	}
}

// connected sets what must wait until the peer is known.
func (n *tcp) connected(c *net.TCPConn) {
	n.watch(c)
	// Loopback has no congestion, and pacing can take a third of a bulk sender's time.
	if raw, err := c.SyscallConn(); err == nil && link.AddrPort(c.RemoteAddr()).Addr().IsLoopback() {
		sock.StopPacing(raw)
	}
}

// watch makes a vanished peer show. Systems count in whole seconds.
func (n *tcp) watch(c *net.TCPConn) {
	if n.keepAlive < 0 {
		return
	}
	const probes = 3
	half := min(n.keepAlive/2, 8*time.Hour)
	// A best effort: old systems lack some of the options.
	_ = c.SetKeepAliveConfig(net.KeepAliveConfig{
		Enable: true, Idle: max(half, time.Second), Interval: max(half/probes, time.Second), Count: probes,
	})
}

func (n *tcp) Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error) {
	from := local.Addr()
	if !from.IsValid() || from.IsUnspecified() {
		from, _ = routeTo(remote) // the dial will fail too
	}
	d := net.Dialer{KeepAlive: -1}
	d.SetMultipathTCP(false)
	if local.Addr().IsValid() || local.Port() != 0 {
		d.LocalAddr = net.TCPAddrFromAddrPort(local)
	}
	c, err := sock.Marked(n.control(interfaceMSS(from)), func(control sock.Control) (net.Conn, error) {
		d.Control = control
		return d.DialContext(ctx, "tcp", remote.String())
	})
	if err != nil {
		return nil, bare(err)
	}
	n.connected(c.(*net.TCPConn))
	return c, nil
}

func (n *tcp) Listen(addr netip.AddrPort) (net.Listener, error) {
	lc := net.ListenConfig{KeepAlive: -1}
	lc.SetMultipathTCP(false) // it would undo MSG_EOR
	network, address := "tcp", addr.String()
	if addr.Addr().Is4() {
		network = "tcp4"
	} else if !addr.Addr().IsValid() {
		address = ":" + strconv.Itoa(int(addr.Port()))
	}
	ln, err := sock.Marked(n.control(interfaceMSS(addr.Addr())), func(control sock.Control) (net.Listener, error) {
		lc.Control = control
		return lc.Listen(context.Background(), network, address)
	})
	if err != nil {
		return nil, bare(err)
	}
	return tcpListener{ln.(*net.TCPListener), n}, nil
}

// interfaceMSS is a limit that makes 4 divide the MSS on the interface that has
// addr, or 0 if none is needed or the interface is unknown. Package iwarpconn says
// why. Only the SYN can lower the MSS, and dialing a second time is no way to learn
// it: a connection that closes before its Request can end a siw listener.
func interfaceMSS(addr netip.Addr) int {
	const (
		// Linux takes no limit above 32767. Two segments of this size fill one offloaded packet.
		largestMSS = 32512
		// On Linux the MSS of IPv4 loopback is 65483.
		oddLoopback = runtime.GOOS == "linux"
	)
	switch {
	case oddLoopback && addr.Is4() && addr.IsLoopback():
		return largestMSS
	case !addr.IsValid() || addr.IsUnspecified() || addr.IsLoopback():
		return 0
	}
	headers := 40 // of IP and TCP
	if addr.Is6() {
		headers = 60
	}
	// Without the interface, TCP's own MSS is safe and only slower.
	if in := interfaceOf(addr); in != nil && in.MTU%4 != 0 {
		return min((in.MTU-headers)&^3, largestMSS)
	}
	return 0
}

type tcpListener struct {
	*net.TCPListener
	network *tcp
}

func (l tcpListener) Accept() (net.Conn, error) {
	c, err := l.AcceptTCP()
	if err != nil {
		return nil, sock.Errno(err)
	}
	l.network.connected(c)
	return c, nil
}

// bare strips the operation and address from err, since callers name their own.
func bare(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return sock.Errno(err)
}

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// lookUp turns "host:port" into an address, which is zero for an empty host.
func lookUp(ctx context.Context, address string, source netip.Addr) (netip.AddrPort, error) {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return netip.AddrPort{}, check.Invalid("the address must be host:port, with a port from 0 to 65535")
	}
	addr, err := netip.ParseAddr(host)
	switch {
	case err == nil || host == "":
	case host == "localhost" && !source.Is6():
		addr = loopback4
	default:
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return netip.AddrPort{}, err
		}
		// IPv4 first, as more listeners have it, unless the source rules it out.
		for _, a := range addrs {
			if a = a.Unmap(); !addr.IsValid() || addr.Is6() != source.Is6() && a.Is6() == source.Is6() {
				addr = a
			}
		}
	}
	return netip.AddrPortFrom(addr.Unmap(), uint16(port)), nil
}

// onHostNetwork reports whether the host's own addresses and routes apply.
func (p *Provider) onHostNetwork() bool {
	for n := p.network; ; {
		wrapper, ok := n.(interface{ Unwrap() Network })
		if !ok {
			_, ok = n.(*tcp)
			return ok
		}
		n = wrapper.Unwrap()
	}
}

// route finds the local address for reaching remote, and sends nothing.
func (p *Provider) route(source netip.Addr, remote netip.AddrPort) (netip.Addr, error) {
	switch {
	case source.IsValid() && !source.IsUnspecified():
		if source.Is4() != remote.Addr().Is4() {
			return source, check.Invalid("the source %v is of another IP version", source)
		}
		return source, nil
	case !p.onHostNetwork() && !remote.Addr().IsLoopback():
		return remote.Addr(), nil
	}
	return routeTo(remote)
}

func routeTo(remote netip.AddrPort) (netip.Addr, error) {
	switch {
	case remote.Addr().Is4() && remote.Addr().IsLoopback():
		return loopback4, nil
	case remote.Addr().IsLoopback():
		return remote.Addr(), nil
	}
	c, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(remote))
	if err != nil {
		return netip.Addr{}, bare(err)
	}
	defer c.Close()
	return link.AddrPort(c.LocalAddr()).Addr(), nil
}
