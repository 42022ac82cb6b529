//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// resolveMillis bounds the kernel's search for an address, and for a route.
const resolveMillis = 5000

// InfiniBand's reasons for rejection (IBTA volume 1, 12.6.7.2).
const (
	rejectNoListener = 8
	rejectByConsumer = 28
)

type active struct {
	endpoint
	answers     chan cmEvent // to the one step of setup that is in progress
	established atomic.Bool
}

func (p *provider) Resolve(ctx context.Context, address string, cfg verbs.ResolveConfig) (verbs.ActiveEndpoint, error) {
	a, err := p.resolve(ctx, address, cfg)
	return result[verbs.ActiveEndpoint]("resolve "+address, a, err)
}

func (p *provider) resolve(ctx context.Context, address string, cfg verbs.ResolveConfig) (a *active, err error) {
	addrs, port, err := lookup(ctx, address)
	if err != nil {
		return nil, err
	}
	if len(addrs) == 0 || port == 0 {
		return nil, check.Invalid("a peer's address needs a host and a port")
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	for _, addr := range addrs {
		source := cfg.Source.Addr().Unmap()
		if !source.IsValid() {
			source = anyAddress(addr)
		}
		if source.Is4() != addr.Is4() {
			err = check.Invalid("the source %v and the peer %v are of different IP versions", source, addr)
			continue
		}
		err = p.withPort(cfg.Source.Port(), func(sourcePort uint16) (err error) {
			a, err = p.route(ctx, netip.AddrPortFrom(source, sourcePort), netip.AddrPortFrom(addr, port), cfg)
			return err
		})
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return a, err
}

func (p *provider) route(ctx context.Context, local, remote netip.AddrPort, cfg verbs.ResolveConfig) (*active, error) {
	src, err := toSockaddr(local)
	if err != nil {
		return nil, err
	}
	dst, err := toSockaddr(remote)
	if err != nil {
		return nil, err
	}
	a := &active{answers: make(chan cmEvent, 1)}
	a.done, a.remote = make(chan struct{}), remote
	if err := p.create(&a.object, &a.endpoint, func() (err error) {
		a.id, err = p.cm.createID(a.handle)
		return err
	}); err != nil {
		return nil, err
	}

	ev, err := a.step(ctx, C.RDMA_CM_EVENT_ADDR_RESOLVED, func() error {
		rc, errno := C.rdma_resolve_addr(a.id, src, dst, resolveMillis)
		return p.cm.bindError("rdma_resolve_addr", local, rc, errno)
	})
	if err != nil {
		return nil, errors.Join(diagnoseAddress(remote.Addr(), err), a.Close())
	}
	_, err = a.step(ctx, C.RDMA_CM_EVENT_ROUTE_RESOLVED, func() (err error) {
		a.local = ev.local
		if a.dev, err = p.deviceOf(a.id); err != nil {
			return err
		}
		if cfg.Device != nil && cfg.Device != verbs.Device(a.dev) {
			want := cfg.Device.Attr()
			return check.Invalid("the route uses %s port %d, not %s port %d; give that device's address as the source",
				a.dev.attr.Name, a.dev.attr.Port, want.Name, want.Port)
		}
		if cfg.TOS != 0 {
			if err := setOption(a.id, C.RDMA_OPTION_ID_TOS, cfg.TOS); err != nil {
				return err
			}
		}
		rc, errno := C.rdma_resolve_route(a.id, resolveMillis)
		return code("rdma_resolve_route", rc, errno)
	})
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

// step starts a part of resolution and waits for its event.
func (a *active) step(ctx context.Context, want C.enum_rdma_cm_event_type, start func() error) (ev cmEvent, err error) {
	a.mu.Lock()
	if err = a.expect(); err == nil {
		err = start()
	}
	a.mu.Unlock()
	if err != nil {
		return ev, err
	}
	select {
	case ev = <-a.answers:
		if ev.kind != want {
			err = fmt.Errorf("%s: %w", ev.name(), ev.errno())
		}
		return ev, err
	case <-a.done:
		return ev, verbs.ErrClosed
	case <-ctx.Done():
		return ev, context.Cause(ctx)
	}
}

func (a *active) handle(ev cmEvent) {
	switch ev.kind {
	case C.RDMA_CM_EVENT_ADDR_CHANGE, C.RDMA_CM_EVENT_TIMEWAIT_EXIT:
		return
	}
	if a.established.Load() {
		a.endpoint.handle(ev)
		return
	}
	a.established.Store(ev.kind == C.RDMA_CM_EVENT_ESTABLISHED)
	select {
	case a.answers <- ev:
	default: // setup has failed already
	}
}

func (a *active) Connect(ctx context.Context, params verbs.ConnParams) (verbs.Peer, error) {
	peer, err := a.connect(ctx, params)
	return result("connect to "+a.remote.String(), peer, a.dev.diagnoseConnect(err))
}

func (a *active) connect(ctx context.Context, params verbs.ConnParams) (peer verbs.Peer, err error) {
	refused, err := a.dial(ctx, &params)
	if err != nil {
		return peer, err
	}
	var ev cmEvent
	select {
	case ev = <-a.answers:
		peer, err = a.outcome(ev)
	case err = <-refused:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-a.done:
		// The peer may have accepted and hung up at once.
		if !a.established.Load() {
			return peer, fmt.Errorf("the endpoint was %w, or failed: %w", verbs.ErrClosed, a.Err())
		}
		ev = <-a.answers
		peer, err = a.outcome(ev)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil {
		a.endLocked(err)
		return peer, err
	}
	a.local = ev.local
	if a.dev.isChelsio() && peer.ORD < a.dev.attr.Limits.MaxIRD {
		params.IRD = peer.ORD // as cxgb4 has made it; the maximum may stand for MPA revision 1
	}
	a.up(params.IRD, min(params.ORD, peer.IRD))
	return peer, nil
}

// dial starts rdma_connect, which on siw lasts as long as TCP's handshake.
func (a *active) dial(ctx context.Context, params *verbs.ConnParams) (<-chan error, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.expectQP(); err != nil {
		return nil, err
	}
	// ORD too: the peer is likely to be the same kind of adapter, which draws as
	// much IRD as we ask for ORD. With no pool, the zeros stay.
	params.IRD, params.ORD = cmp.Or(params.IRD, a.dev.irdShare), cmp.Or(params.ORD, a.dev.irdShare)
	if err := check.Connect(&a.dev.attr, params); err != nil {
		return nil, err
	}
	a.phase = dialing
	if ctx.Err() != nil {
		a.endLocked(context.Cause(ctx))
		return nil, context.Cause(ctx)
	}
	refused := make(chan error, 1)
	terms := *params
	terms.PrivateData = slices.Clone(terms.PrivateData)
	a.calls.Go(func() {
		if err := a.establish(terms, false); err != nil {
			refused <- err
		}
	})
	return refused, nil
}

func (a *active) outcome(ev cmEvent) (verbs.Peer, error) {
	switch ev.kind {
	case C.RDMA_CM_EVENT_ESTABLISHED:
		peer := ev.peer()
		// These two drivers fill in a Reply's event the other way round.
		if a.dev.isSiw() || a.dev.isIntelIWARP() {
			peer.IRD, peer.ORD = peer.ORD, peer.IRD
		}
		return peer, nil
	case C.RDMA_CM_EVENT_REJECTED:
		reject := &verbs.RejectError{Peer: verbs.Peer{PrivateData: ev.data, IRD: verbs.None, ORD: verbs.None}}
		switch {
		case ev.status == rejectNoListener:
			return verbs.Peer{}, syscall.ECONNREFUSED
		case ev.status == rejectByConsumer, ev.status <= 0 && len(ev.data) > 0:
			return verbs.Peer{}, reject
		case ev.status > 0:
			return verbs.Peer{}, fmt.Errorf("%w, with InfiniBand's reason %d", syscall.ECONNREFUSED, ev.status)
		}
		return verbs.Peer{}, fmt.Errorf("%w, or closed it (%w)", reject, ev.errno())
	case C.RDMA_CM_EVENT_CONNECT_ERROR:
		if a.dev.irdPool > 0 && ev.errno() == syscall.ENOMEM {
			return verbs.Peer{}, a.dev.errIRDPool()
		}
		if a.dev.attr.Transport == verbs.IWARP {
			// Not wrapped: its EINVAL would claim that the endpoint is still usable.
			return verbs.Peer{}, fmt.Errorf("%w: device %s could not use the peer's answer (%s)",
				verbs.ErrProtocol, a.dev.attr.Name, ev.errno().Error())
		}
	}
	return verbs.Peer{}, lost(ev)
}

// peer is what an event says of the other side. rdma_cm gives the depths as
// this side would use them.
func (ev *cmEvent) peer() verbs.Peer {
	return verbs.Peer{PrivateData: ev.data, IRD: ev.initiatorDepth, ORD: ev.responderResources}
}
