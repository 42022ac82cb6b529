package emul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	defaultBacklog = 128
	maxBacklog     = 1 << 16
	shortageReason = "the listener's process has run out of file descriptors (ulimit -n)"
)

type listener struct {
	object
	acceptor link.Acceptor
	addr     netip.AddrPort
	only     *device // nil for any
	tos      uint8
	requests chan *passive
	order    acceptOrder
}

// Listen takes connection requests on a "host:port" address.
func (p *Provider) Listen(address string, cfg verbs.ListenConfig) (verbs.Listener, error) {
	l, err := p.listen(address, cfg)
	if err != nil {
		return nil, fmt.Errorf("listen on %q: %w", address, err)
	}
	return l, nil
}

func (p *Provider) listen(address string, cfg verbs.ListenConfig) (*listener, error) {
	if cfg.Backlog < 0 || cfg.Backlog > maxBacklog {
		return nil, check.Invalid("Backlog is %d, but the emulator allows 0 to %d", cfg.Backlog, maxBacklog)
	}
	only, err := p.ownDevice(cfg.Device)
	if err != nil {
		return nil, err
	}
	addr, err := lookUp(p.links.Closing, address, netip.Addr{})
	if err != nil {
		return nil, err
	}
	if ip := addr.Addr(); ip.IsValid() && !ip.IsUnspecified() {
		if d := p.deviceFor(ip); d == nil {
			return nil, fmt.Errorf("%w: no device has the address %v", syscall.ENODEV, ip)
		} else if only != nil && d != only {
			return nil, check.Invalid("%v belongs to device %s, not %s", ip, d.attr.Name, only.attr.Name)
		}
	}
	ln, err := p.network.Listen(addr)
	if err != nil {
		return nil, err
	}
	if d := p.deviceFor(addr.Addr()); d != nil {
		d.learn(addr.Addr())
	}
	l := &listener{
		addr: link.AddrPort(ln.Addr()), only: only, tos: cfg.TOS,
		requests: make(chan *passive, cmp.Or(cfg.Backlog, defaultBacklog)),
	}
	l.p = p
	l.acceptor = link.Acceptor{
		Listener: ln, Timeout: p.cfg.HandshakeTimeout, MaxPending: p.cfg.MaxHandshakes, Logger: p.cfg.Logger,
		Admit: l.admit, Shortage: l.rejectForShortage,
	}
	l.acceptor.Start()
	return l, p.adopt(&l.object, "listener", l)
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

// rejectForShortage answers the client that has the spare descriptor.
func (l *listener) rejectForShortage(ctx context.Context, conn net.Conn) {
	l.p.dropped(l.addr, link.AddrPort(conn.RemoteAddr()), errors.New(shortageReason))
	if e, err := l.readRequest(ctx, conn); err == nil {
		e.refuse([]byte(shortageReason))
	}
}

// admit gives a connection its place in line, and returns its handshake.
func (l *listener) admit(conn net.Conn) func(context.Context) {
	remote := link.AddrPort(conn.RemoteAddr())
	place := l.order.take(remote.Addr())
	return func(ctx context.Context) {
		defer place.pass()
		e, err := l.readRequest(ctx, conn)
		if place.await(ctx); err == nil {
			select {
			case l.requests <- e:
				return
			case <-ctx.Done():
				e.refuse(nil)
				err = errors.New("the backlog is full")
			}
		}
		if l.acceptor.Life.Err() == nil {
			l.p.dropped(l.addr, remote, err)
		}
	}
}

func (p *Provider) dropped(listener, remote netip.AddrPort, err error) {
	p.cfg.Logger.Warn("dropped a connection request", "listener", listener, "remote", remote, "err", err)
	for i := range p.cfg.Hooks {
		if dropped := p.cfg.Hooks[i].Dropped; dropped != nil {
			dropped(remote, err)
		}
	}
}

// readRequest closes conn if it fails.
func (l *listener) readRequest(ctx context.Context, conn net.Conn) (*passive, error) {
	p := l.p
	t, err := p.links.NewTransport(conn, l.tos, false)
	if err != nil {
		return nil, err
	}
	request, err := t.ReadRequest(ctx)
	if err != nil {
		t.Drop(false)
		return nil, err
	}
	e := &passive{t: t}
	if err = ibconn.RefuseMismatch(t, &request, p.cfg.Fabric, ib.Connect); err != nil {
		return nil, err
	}
	if p.cfg.Fabric == verbs.IWARP {
		e.request, err = p.cfg.readIWARPRequest(request)
	} else {
		e.request, err = readFabricRequest(request)
	}
	if err != nil {
		t.Drop(true) // adapters try revision 1 only after a RST
		return nil, err
	}
	d := p.deviceFor(t.Local.Addr())
	e.p = p
	e.init(d, t.Local, t.Remote)
	switch {
	case d == nil || l.only != nil && d != l.only:
		err = fmt.Errorf("it came to %v, which is not on the listener's device", t.Local.Addr())
	case request.Markers && p.cfg.Profile.RefuseMarkers:
		err = errors.New("it asks for markers, which this device does not send")
	default:
		return e, nil
	}
	e.refuse(nil)
	return nil, err
}

func (l *listener) Next(ctx context.Context) (verbs.PassiveEndpoint, error) {
	var err error
	select {
	case e := <-l.requests:
		if err = e.dev.adopt(&e.object, "endpoint", e); err == nil {
			e.dev.learn(e.local.Addr())
			return e, nil
		}
	case <-l.acceptor.Life.Done():
		err = context.Cause(l.acceptor.Life)
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("wait for a request on %v: %w", l.addr, err)
}

func (l *listener) release(bool) {
	l.acceptor.Stop()
	for {
		select {
		case e := <-l.requests:
			e.refuse(nil)
		default:
			return
		}
	}
}
