package emultest

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/goiwarp/iwarp/emul"
)

// NetworkConfig configures a [Network].
type NetworkConfig struct {
	// Buffer is how many bytes each direction of a connection holds before a
	// write blocks. Zero or less means 256 KiB.
	Buffer int
}

// A Network is an [emul.Network] in memory, on which every IP address is local.
// It uses no socket and starts no goroutine, so it works inside a
// testing/synctest bubble if it is made there.
//
// Its connections behave as TCP's do. They have CloseWrite, and SetLinger(0)
// makes Close a reset. Errors wrap the errno that TCP would give.
type Network struct {
	buffer int

	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener
	dialed    map[netip.AddrPort]bool // the local addresses of outgoing connections
	lastPort  int
}

var _ emul.Network = (*Network)(nil)

const (
	firstPort = 49152 // the dynamic ports of RFC 6335
	portCount = 1<<16 - firstPort
	backlog   = 4096
)

// NewNetwork returns an empty network.
func NewNetwork(cfg NetworkConfig) *Network {
	if cfg.Buffer <= 0 {
		cfg.Buffer = 256 << 10
	}
	return &Network{
		buffer:    cfg.Buffer,
		listeners: map[netip.AddrPort]*listener{},
		dialed:    map[netip.AddrPort]bool{},
		lastPort:  -1,
	}
}

// Listen listens on addr. A zero or unspecified address spans all addresses,
// and port 0 picks a free port.
func (n *Network) Listen(addr netip.AddrPort) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	ip := addr.Addr().Unmap()
	if !ip.IsValid() {
		ip = netip.IPv4Unspecified()
	}
	bound, err := n.bind(ip, addr.Port())
	if err != nil {
		return nil, opError("listen", netip.AddrPortFrom(ip, addr.Port()), err)
	}
	l := &listener{net: n, addr: bound, queue: make(chan *conn, backlog), done: make(chan struct{})}
	n.listeners[bound] = l
	return l, nil
}

// Dial connects to remote, from the same address unless local gives one. As on
// TCP, it returns before the listener accepts.
func (n *Network) Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error) {
	remote = netip.AddrPortFrom(remote.Addr().Unmap(), remote.Port())
	if err := ctx.Err(); err != nil {
		return nil, opError("dial", remote, err)
	}
	switch remote.Addr() {
	case netip.Addr{}, netip.IPv4Unspecified():
		remote = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), remote.Port())
	case netip.IPv6Unspecified():
		remote = netip.AddrPortFrom(netip.IPv6Loopback(), remote.Port())
	}
	ip := local.Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() {
		ip = remote.Addr()
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listenerFor(remote)
	if l == nil || len(l.queue) == backlog {
		return nil, opError("dial", remote, syscall.ECONNREFUSED)
	}
	local, err := n.bind(ip, local.Port())
	if err != nil {
		return nil, opError("dial", remote, err)
	}
	n.dialed[local] = true
	near, far := newConns(local, remote, n.buffer)
	near.release = func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.dialed, local)
	}
	l.queue <- far
	return near, nil
}

func (n *Network) listenerFor(addr netip.AddrPort) *listener {
	for _, ip := range []netip.Addr{addr.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if l := n.listeners[netip.AddrPortFrom(ip, addr.Port())]; l != nil {
			return l
		}
	}
	return nil
}

// bind checks that a port is free on ip, or picks one that is.
func (n *Network) bind(ip netip.Addr, port uint16) (netip.AddrPort, error) {
	if port != 0 {
		addr := netip.AddrPortFrom(ip, port)
		if n.inUse(addr) {
			return addr, syscall.EADDRINUSE
		}
		return addr, nil
	}
	for range portCount {
		n.lastPort = (n.lastPort + 1) % portCount
		if addr := netip.AddrPortFrom(ip, uint16(firstPort+n.lastPort)); !n.inUse(addr) {
			return addr, nil
		}
	}
	return netip.AddrPort{}, syscall.EADDRNOTAVAIL
}

func (n *Network) inUse(addr netip.AddrPort) bool {
	if addr.Addr().IsUnspecified() {
		for other := range n.listeners {
			if other.Port() == addr.Port() {
				return true
			}
		}
	}
	return n.dialed[addr] || n.listenerFor(addr) != nil
}

func opError(op string, addr netip.AddrPort, err error) error {
	return &net.OpError{Op: op, Net: "memory", Addr: net.TCPAddrFromAddrPort(addr), Err: err}
}

type listener struct {
	net   *Network
	addr  netip.AddrPort
	queue chan *conn // filled under net.mu
	done  chan struct{}
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.queue:
		return c, nil
	case <-l.done:
		return nil, opError("accept", l.addr, net.ErrClosed)
	}
}

// Close resets the connections that were never accepted.
func (l *listener) Close() error {
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	if l.net.listeners[l.addr] != l {
		return opError("close", l.addr, net.ErrClosed)
	}
	delete(l.net.listeners, l.addr)
	close(l.done)
	for {
		select {
		case c := <-l.queue:
			reset(c)
		default:
			return nil
		}
	}
}

// reset closes c, with a reset if it knows how.
func reset(c net.Conn) {
	if l, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = l.SetLinger(0)
	}
	_ = c.Close()
}
