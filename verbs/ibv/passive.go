//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

const defaultBacklog = 128

type listener struct {
	object
	cfg      verbs.ListenConfig
	addr     netip.AddrPort
	ids      []*C.struct_rdma_cm_id
	requests *mailbox[*passive]
}

func (p *provider) Listen(address string, cfg verbs.ListenConfig) (verbs.Listener, error) {
	l := &listener{cfg: cfg, requests: newMailbox[*passive]()}
	if cfg.Backlog == 0 {
		l.cfg.Backlog = defaultBacklog
	}
	return result[verbs.Listener]("listen on "+address, l, p.create(&l.object, l, func() error {
		if cfg.Backlog < 0 {
			return check.Invalid("Backlog is %d", cfg.Backlog)
		}
		if d, ok := cfg.Device.(*device); cfg.Device != nil && (!ok || d.p != p) {
			return check.Invalid("Device belongs to another provider")
		}
		addrs, port, err := lookup(context.Background(), address)
		if err != nil {
			return err
		}
		return p.withPort(port, func(port uint16) error { return l.listen(addrs, port) })
	}))
}

// listen uses the first of addrs that has a device, or with none, every address.
func (l *listener) listen(addrs []netip.Addr, port uint16) (err error) {
	for _, addr := range addrs {
		if l.addr, err = l.bind(addr, port); err == nil {
			return nil
		}
		err = diagnoseAddress(addr, err)
	}
	if err != nil {
		return err
	}
	// siw cannot match an IPv4 peer to an IPv6 listener, so each version has its own.
	if l.addr, err = l.bind(netip.IPv4Unspecified(), port); err != nil {
		return err
	}
	// Any other failure means a host or device without IPv6.
	if _, err := l.bind(netip.IPv6Unspecified(), l.addr.Port()); errors.Is(err, syscall.EADDRINUSE) {
		l.unbind()
		return err
	}
	return nil
}

// bind adds an ID that listens, and returns its address.
func (l *listener) bind(host netip.Addr, port uint16) (netip.AddrPort, error) {
	addr := netip.AddrPortFrom(host, port)
	sa, err := toSockaddr(addr)
	if err != nil {
		return addr, err
	}
	id, err := l.p.cm.createID(l.handle)
	if err != nil {
		return addr, err
	}
	err = setOption(id, C.RDMA_OPTION_ID_AFONLY, C.int(1))
	if err == nil && l.cfg.TOS != 0 {
		err = setOption(id, C.RDMA_OPTION_ID_TOS, l.cfg.TOS)
	}
	if err == nil {
		rc, errno := C.rdma_bind_addr(id, sa)
		err = l.p.cm.bindError("rdma_bind_addr", addr, rc, errno)
	}
	if err == nil && port == 0 {
		addr = netip.AddrPortFrom(host, fromSockaddr(C.rdma_get_local_addr(id)).Port())
	}
	if err == nil {
		rc, errno := C.rdma_listen(id, C.int(min(l.cfg.Backlog, 1<<16)))
		err = code("rdma_listen", rc, errno)
	}
	if err != nil {
		l.p.cm.destroyID(id)
		return addr, err
	}
	l.ids = append(l.ids, id)
	return addr, nil
}

func (l *listener) unbind() {
	for _, id := range l.ids {
		l.p.cm.destroyID(id)
	}
	l.ids = nil
}

func (l *listener) handle(ev cmEvent) {
	if ev.kind == C.RDMA_CM_EVENT_DEVICE_REMOVAL {
		l.p.tasks.Go(func() { l.Close() })
	}
	if ev.kind != C.RDMA_CM_EVENT_CONNECT_REQUEST {
		return
	}
	e := &passive{peer: ev.peer()}
	e.id, e.phase, e.done, e.local, e.remote = ev.id, requested, make(chan struct{}), ev.local, ev.remote
	err := l.p.create(&e.object, &e.endpoint, func() (err error) {
		if e.dev, err = l.p.deviceOf(ev.id); err != nil {
			return err
		}
		if l.cfg.Device != nil && l.cfg.Device != verbs.Device(e.dev) {
			return errNoDevice
		}
		if e.dev.attr.Transport != verbs.IWARP {
			e.confirmed = make(chan struct{}, 1)
		}
		if e.dev.isIntelIWARP() {
			// irdma's request holds its own IRD and no ORD.
			e.peer.IRD, e.peer.ORD, e.accepted = verbs.None, verbs.None, make(chan cmEvent, 1)
		}
		l.p.cm.adopt(ev.id, e.handle)
		return nil
	})
	if err != nil {
		l.p.cm.refuse(ev.id)
	} else if !l.requests.put(e, l.cfg.Backlog) {
		e.Close()
	}
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Next(ctx context.Context) (verbs.PassiveEndpoint, error) {
	for {
		e, err := l.requests.next(ctx)
		if err != nil || e.Err() == nil {
			return result[verbs.PassiveEndpoint]("next request", e, err)
		}
		e.Close() // its peer has given up
	}
}

func (l *listener) Close() error {
	return l.release("listener", func() error {
		for _, e := range l.requests.close() {
			e.Close()
		}
		l.unbind()
		return nil
	})
}

type passive struct {
	endpoint
	peer verbs.Peer
}

func (e *passive) Peer() verbs.Peer { return e.peer }

func (e *passive) Accept(params verbs.ConnParams) error {
	if err := e.accept(params); err != nil {
		return fmt.Errorf("accept %v: %w", e.remote, err)
	}
	return nil
}

func (e *passive) accept(params verbs.ConnParams) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.expectQP(); err != nil {
		return err
	}
	peer := e.peer
	// That is also how an iWARP device reports MPA revision 1, which has no depths.
	if e.dev.attr.Transport == verbs.IWARP && peer.IRD == 0 && peer.ORD == 0 {
		peer.IRD, peer.ORD = verbs.None, verbs.None
	}
	if err := check.Accept(&e.dev.attr, &params, peer); err != nil {
		return err
	}
	if peer.IRD != verbs.None {
		params.ORD = min(params.ORD, peer.IRD)
	}
	if e.dev.isSiw() || e.dev.isChelsio() {
		params.IRD = max(params.IRD, peer.ORD) // as they would unasked
	}
	if err := e.establish(params, true); err != nil {
		if e.dev.irdPool > 0 && errors.Is(err, syscall.ENOMEM) {
			err = fmt.Errorf("%w: %w", verbs.ErrConnectionLost, e.dev.errIRDPool())
		} else {
			// Not wrapped: an EINVAL would claim that the endpoint is still usable.
			err = fmt.Errorf("%w: %s", verbs.ErrConnectionLost, err.Error())
		}
		e.endLocked(err)
		return err
	}
	if e.accepted != nil {
		e.learnDepths(&params)
	}
	e.up(params.IRD, params.ORD)
	return nil
}

// learnDepths is for irdma, which ignores the depths that it is given. It tells
// its own in an event that it has raised by the time rdma_accept returns.
func (e *passive) learnDepths(params *verbs.ConnParams) {
	select {
	case ev := <-e.accepted:
		if ev.kind == C.RDMA_CM_EVENT_ESTABLISHED {
			params.IRD, params.ORD = ev.initiatorDepth, min(params.ORD, ev.responderResources)
		}
	case <-time.After(flushLimit):
	}
}

func (e *passive) Reject(data []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	err := e.expect()
	if err == nil {
		err = check.PrivateData(data, e.dev.attr.Limits.MaxRejectData)
	}
	if err == nil {
		err = e.reject(data)
		e.endLocked(verbs.ErrDisconnected)
	}
	if err != nil {
		return fmt.Errorf("reject %v: %w", e.remote, err)
	}
	return nil
}
