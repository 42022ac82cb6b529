//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// maxBacklog is the kernel's limit, and its default.
const maxBacklog = 1024

//export goListen
func goListen(c *C.struct_rdma_cm_id, backlog C.int) C.int {
	return with("rdma_listen", c, func(id *cmID) (err error) {
		if id.phase == idle {
			err = id.bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
		}
		if err = cmp.Or(err, id.expect(bound)); err != nil {
			return err
		}
		if backlog <= 0 || backlog > maxBacklog {
			backlog = maxBacklog
		}
		if v := id.inherited; v != nil && v.tos == id.tos {
			id.listener, id.inherited = v.Listener, nil
		} else {
			id.unreserve()
			id.listener, err = provider.Listen(id.source.String(), verbs.ListenConfig{Backlog: maxBacklog, TOS: id.tos})
			if err != nil {
				return err
			}
		}
		ctx, cancel := context.WithCancel(context.Background())
		id.phase, id.backlog = listening, make(chan struct{}, backlog)
		id.stop = func() {
			cancel()
			id.taking.Lock() // for good: later requests are for the listener's next id
		}
		go id.listen(ctx)
		return nil
	})
}

// listen turns requests into events. Those beyond the backlog wait in the
// emulator.
func (id *cmID) listen(ctx context.Context) {
	for {
		select {
		case id.backlog <- struct{}{}:
		case <-ctx.Done():
			return
		}
		if !id.taking.TryLock() {
			return
		}
		ep, err := id.listener.Next(ctx)
		id.taking.Unlock()
		if err != nil {
			if ctx.Err() == nil && !exiting.Load() {
				say("no longer listening on %v: %v", id.source, err)
			}
			return
		}
		mu.Lock()
		if id.afOnly && id.source.Addr().Is6() && ep.LocalAddr().Addr().Unmap().Is4() {
			_ = ep.Close() // which rejects it
			<-id.backlog
		} else {
			peer := ep.Peer()
			id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_CONNECT_REQUEST, request: ep, peer: &peer})
		}
		mu.Unlock()
	}
}

// adopt makes the id for a request that the program is taking from a listener.
func (id *cmID) adopt(ep verbs.PassiveEndpoint) (*cmID, error) {
	<-id.backlog
	channel := id.channel.c
	if id.whole.sync != 0 {
		channel = nil
	}
	child, err := newID(channel, id.c.context)
	if err != nil {
		return nil, errors.Join(err, ep.Close())
	}
	child.phase, child.request = requested, ep
	child.setAddrs(ep.LocalAddr(), ep.RemoteAddr())
	if err := child.setDevice(ep.Device()); err != nil {
		return nil, errors.Join(err, release(child.whole, child.close()))
	}
	return child, nil
}

// terms gives the parameters of a connection and the QP that is to carry it.
func (id *cmID) terms(c *C.struct_rdma_conn_param) (params verbs.ConnParams, qp *queuePair, err error) {
	if c != nil {
		depth := func(n C.uint8_t) int {
			switch n {
			case 0:
				return verbs.None
			case C.RDMA_MAX_RESP_RES: // and RDMA_MAX_INIT_DEPTH
				return 0
			}
			return int(n)
		}
		params = verbs.ConnParams{
			PrivateData: privateData(c.private_data, c.private_data_len),
			IRD:         depth(c.responder_resources),
			ORD:         depth(c.initiator_depth),
		}
		qp = queuePairs[qpNumber{id.device, uint32(c.qp_num)}]
	}
	if id.c.qp != nil {
		qp = lookup[queuePair](unsafe.Pointer(id.c.qp))
	}
	switch {
	case qp == nil:
		err = check.Invalid("the id has no QP, and qp_num names none on its device")
	case qp.link.Load() != nil || qp.id != nil && qp.id != id:
		err = check.Invalid("QP %d belongs to another id", qp.qp.Num())
	}
	return params, qp, err
}

func privateData(data unsafe.Pointer, length C.uint8_t) []byte {
	if data == nil {
		return nil
	}
	return C.GoBytes(data, C.int(length))
}

// attach gives the endpoint to the QP, which from now on is the one to close it.
func (id *cmID) attach(ep verbs.Endpoint, qp *queuePair) (*link, error) {
	if err := emul.Attach(ep, qp.qp); err != nil {
		return nil, err
	}
	l := &link{ep: ep}
	qp.link.Store(l)
	qp.id, id.qp, id.request = id, qp, nil
	return l, nil
}

// established tells the program, and tells it again when the connection ends.
func (id *cmID) established(qp *queuePair, l *link, ev *cmEvent) {
	l.up.Store(true)
	if !qp.gone.Load() && qp.c.state != C.IBV_QPS_ERR {
		qp.setState(C.IBV_QPS_RTS)
	}
	id.phase = connected
	id.emit(ev)
	go func() {
		<-l.ep.Done()
		qp.explain()
		mu.Lock()
		defer mu.Unlock()
		id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_DISCONNECTED})
	}()
}

//export goConnect
func goConnect(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with("rdma_connect", c, func(id *cmID) error {
		params, qp, err := id.terms(param)
		if err = cmp.Or(id.expect(routeResolved), err); err != nil {
			return err
		}
		if err := check.Connect(&id.device.attr, new(params)); err != nil {
			return err
		}
		id.unreserve()
		cfg := verbs.ResolveConfig{Source: id.local, Device: id.device.dev, TOS: id.tos}
		ep, err := provider.Resolve(context.Background(), id.remote.String(), cfg)
		if err != nil {
			return err
		}
		l, err := id.attach(ep, qp)
		if err != nil {
			return errors.Join(err, ep.Close())
		}
		ctx, stop := context.WithCancel(context.Background())
		id.phase, id.stop = connecting, stop
		go func() {
			peer, err := ep.Connect(ctx, params)
			qp.explain()
			mu.Lock()
			defer mu.Unlock()
			switch {
			case id.gone.Load():
			case err != nil:
				id.phase = failed
				id.emit(connectFailure(err))
			default:
				ev := &cmEvent{kind: C.RDMA_CM_EVENT_ESTABLISHED, peer: &peer}
				if c.qp == nil {
					ev.kind = C.RDMA_CM_EVENT_CONNECT_RESPONSE
				}
				id.setAddrs(ep.LocalAddr(), ep.RemoteAddr())
				id.established(qp, l, ev)
			}
		}()
		return nil
	})
}

// connectFailure gives the event that Linux gives for an iWARP adapter.
func connectFailure(err error) *cmEvent {
	var rejected *verbs.RejectError
	if errors.As(err, &rejected) {
		return &cmEvent{kind: C.RDMA_CM_EVENT_REJECTED, cause: syscall.ECONNREFUSED, peer: &rejected.Peer}
	}
	ev := &cmEvent{kind: C.RDMA_CM_EVENT_CONNECT_ERROR, cause: errno(err)}
	switch ev.cause {
	case syscall.ECONNREFUSED, syscall.ECONNRESET:
		ev.kind = C.RDMA_CM_EVENT_REJECTED
	case syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH:
		ev.kind = C.RDMA_CM_EVENT_UNREACHABLE
	}
	return ev
}

// goEstablish has nothing to send: on iWARP the Reply ends the setup.
//
//export goEstablish
func goEstablish(c *C.struct_rdma_cm_id) C.int {
	return with("rdma_establish", c, func(id *cmID) error {
		if c.qp != nil {
			return check.Invalid("the id has a QP of its own")
		}
		return id.expect(connected)
	})
}

//export goAccept
func goAccept(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with("rdma_accept", c, func(id *cmID) error {
		params, qp, err := id.terms(param)
		if err = cmp.Or(id.expect(requested), err); err != nil {
			return err
		}
		ep := id.request
		if err := check.Accept(&id.device.attr, new(params), ep.Peer()); err != nil {
			return err
		}
		l, err := id.attach(ep, qp)
		if err != nil {
			return err
		}
		if err := ep.Accept(params); err != nil {
			id.phase = failed
			qp.explained.Do(func() {}) // the call's own line says it
			return err
		}
		info := ep.Info()
		id.established(qp, l, &cmEvent{kind: C.RDMA_CM_EVENT_ESTABLISHED, peer: &verbs.Peer{IRD: info.ORD, ORD: info.IRD}})
		return nil
	})
}

//export goReject
func goReject(c *C.struct_rdma_cm_id, data unsafe.Pointer, length C.uint8_t) C.int {
	return with("rdma_reject", c, func(id *cmID) error {
		if err := id.expect(requested); err != nil {
			return err
		}
		err := id.request.Reject(privateData(data, length))
		if !errors.Is(err, verbs.ErrInvalid) {
			id.phase = failed
		}
		return err
	})
}

//export goDisconnect
func goDisconnect(c *C.struct_rdma_cm_id, eventDue *C.int) C.int {
	return with("rdma_disconnect", c, func(id *cmID) error {
		if id.expect(requested, connecting, connected, failed) != nil {
			return syscall.EINVAL // without a line: programs call it on whatever they hold
		}
		if id.phase == connected && !id.heardEnd {
			*eventDue = 1
		}
		if id.qp == nil {
			return nil
		}
		return id.qp.stop()
	})
}
