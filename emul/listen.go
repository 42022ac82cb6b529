package emul

import (
	"cmp"
	linked "container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	defaultBacklog = 128
	maxBacklog     = 1 << 16
	// After a failed accept the listener pauses, twice as long each time.
	minAcceptPause = time.Millisecond
	maxAcceptPause = 100 * time.Millisecond
	// shortageLimit is how long clients are kept waiting for a descriptor to come free.
	shortageLimit  = time.Second
	shortageReason = "the listener's process has run out of file descriptors (ulimit -n)"
)

type listener struct {
	object
	ln       net.Listener
	addr     netip.AddrPort
	only     *device // nil for any
	tos      uint8
	requests chan *passive
	life     context.Context
	cancel   context.CancelCauseFunc
	workers  sync.WaitGroup
	order    acceptOrder

	mu      sync.Mutex
	pending linked.List // of context.CancelFunc, oldest handshake first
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
	l := &listener{
		ln: ln, addr: link.AddrPort(ln.Addr()), only: only, tos: cfg.TOS,
		requests: make(chan *passive, cmp.Or(cfg.Backlog, defaultBacklog)),
	}
	l.life, l.cancel = context.WithCancelCause(context.Background())
	spare := new(spareDescriptor)
	spare.hold()
	l.workers.Go(func() { l.accept(p, spare) })
	return l, p.adopt(&l.object, "listener", l)
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

// A spareDescriptor is kept so that a listener whose process has no others can
// still accept a client, and tell it so.
type spareDescriptor struct {
	file *os.File
	lent bool
}

// hold takes a descriptor, and reports whether the process had one.
func (s *spareDescriptor) hold() bool {
	var err error
	s.file, err = os.Open(os.DevNull)
	s.lent = outOfDescriptors(err)
	return !s.lent
}

func (s *spareDescriptor) lend() {
	if s.file != nil {
		_ = s.file.Close() // nothing was written
	}
	s.file, s.lent = nil, true
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// rejectForShortage answers the client that has the spare descriptor.
func (l *listener) rejectForShortage(p *Provider, conn net.Conn) {
	ctx, cancel := context.WithTimeout(l.life, shortageLimit)
	defer cancel()
	l.dropped(p, link.AddrPort(conn.RemoteAddr()), errors.New(shortageReason))
	if e, err := l.readRequest(ctx, p, conn); err == nil {
		e.refuse([]byte(shortageReason))
	}
}

func (l *listener) accept(p *Provider, spare *spareDescriptor) {
	defer spare.lend()
	for pause, waited := minAcceptPause, time.Duration(0); ; {
		conn, err := l.ln.Accept()
		if err == nil && spare.lent && !spare.hold() {
			l.rejectForShortage(p, conn)
			continue
		}
		if err == nil {
			pause, waited = minAcceptPause, 0
			ctx, done := l.admit(p)
			remote := link.AddrPort(conn.RemoteAddr())
			place := l.order.take(remote.Addr())
			l.workers.Go(func() {
				defer done()
				l.handshake(ctx, p, conn, remote, place)
			})
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			l.cancel(fmt.Errorf("the listener is %w", verbs.ErrClosed))
			return
		}
		// Most likely descriptors have run out. Silent peers must not keep them.
		p.cfg.Logger.Warn("accept failed", "listener", l.addr, "err", err)
		if pause == maxAcceptPause && !l.dropOldest(0) && waited >= shortageLimit && outOfDescriptors(err) {
			spare.lend()
		}
		select {
		case <-l.life.Done():
			return
		case <-time.After(pause):
			pause, waited = min(2*pause, maxAcceptPause), waited+pause
		}
	}
}

// admit counts a new handshake, and returns what bounds it.
func (l *listener) admit(p *Provider) (ctx context.Context, done func()) {
	l.dropOldest(p.cfg.MaxHandshakes - 1)
	ctx, cancel := context.WithTimeout(l.life, p.cfg.HandshakeTimeout)
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.pending.PushBack(cancel)
	return ctx, func() {
		cancel()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pending.Remove(entry)
	}
}

// dropOldest ends one handshake if there are more than keep, and reports whether it did.
func (l *listener) dropOldest(keep int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending.Len() <= keep {
		return false
	}
	l.pending.Remove(l.pending.Front()).(context.CancelFunc)()
	return true
}

func (l *listener) handshake(ctx context.Context, p *Provider, conn net.Conn, remote netip.AddrPort, place position) {
	defer place.pass()
	e, err := l.readRequest(ctx, p, conn)
	if place.await(ctx); err == nil {
		select {
		case l.requests <- e:
			return
		case <-ctx.Done():
			e.refuse(nil)
			err = errors.New("the backlog is full")
		}
	}
	if l.life.Err() == nil {
		l.dropped(p, remote, err)
	}
}

func (l *listener) dropped(p *Provider, remote netip.AddrPort, err error) {
	p.cfg.Logger.Warn("dropped a connection request", "listener", l.addr, "remote", remote, "err", err)
	for i := range p.cfg.Hooks {
		if dropped := p.cfg.Hooks[i].Dropped; dropped != nil {
			dropped(remote, err)
		}
	}
}

// readRequest closes conn if it fails.
func (l *listener) readRequest(ctx context.Context, p *Provider, conn net.Conn) (*passive, error) {
	t, err := p.links.NewTransport(conn, l.tos, false)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { link.Interrupt(conn) })
	request, _, err := t.ReadFrame()
	if !stop() {
		err = errors.New("its MPA Request took too long, or too many others were pending")
	}
	if err != nil {
		t.Drop(false)
		return nil, err
	}
	offer, profile := p.cfg.offer(verbs.ConnParams{}, false), p.cfg.Profile
	err = offer.CheckRequest(&request)
	if err == nil && profile.RequireRTR && request.Revision == 2 && request.RTR&(mpa.RTRWrite|mpa.RTRRead) == 0 {
		err = errors.New("it offers no Write or Read RTR, which this device needs")
	}
	if err != nil {
		t.Drop(true) // adapters try revision 1 only after a RST
		return nil, err
	}
	d := p.deviceFor(t.Local.Addr())
	e := &passive{t: t, request: request}
	e.p = p
	e.init(d, t.Local, t.Remote)
	switch {
	case d == nil || l.only != nil && d != l.only:
		err = fmt.Errorf("it came to %v, which is not on the listener's device", t.Local.Addr())
	case request.Markers && profile.RefuseMarkers:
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
			return e, nil
		}
	case <-l.life.Done():
		err = context.Cause(l.life)
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("wait for a request on %v: %w", l.addr, err)
}

func (l *listener) release(bool) {
	l.cancel(fmt.Errorf("the listener is %w", verbs.ErrClosed))
	_ = l.ln.Close() // it fails only if closed already
	l.workers.Wait()
	for {
		select {
		case e := <-l.requests:
			e.refuse(nil)
		default:
			return
		}
	}
}
