//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// timeWait is how long Linux keeps a RoCE connection's numbers after its end.
const timeWait = 537 * time.Millisecond

// paramsFrom translates c, in which zero means none.
func paramsFrom(c *C.struct_rdma_conn_param) verbs.ConnParams {
	if c == nil {
		return verbs.ConnParams{RNRRetryCount: ib.MaxRetries}
	}
	depth := func(n C.uint8_t) int {
		if n == C.RDMA_MAX_RESP_RES { // and RDMA_MAX_INIT_DEPTH
			return 0
		}
		return cmp.Or(int(n), verbs.None)
	}
	retries := func(n C.uint8_t) int { return cmp.Or(min(int(n), ib.MaxRetries), verbs.None) }
	return verbs.ConnParams{
		PrivateData: privateData(c.private_data, c.private_data_len),
		IRD:         depth(c.responder_resources), ORD: depth(c.initiator_depth),
		RetryCount: retries(c.retry_count), RNRRetryCount: retries(c.rnr_retry_count),
	}
}

func privateData(data unsafe.Pointer, length C.uint8_t) []byte {
	if data == nil {
		return nil
	}
	return C.GoBytes(data, C.int(length))
}

// terms is what a program gives to rdma_connect or rdma_accept.
type terms struct {
	params verbs.ConnParams
	// On RoCE and InfiniBand, a setup may give out a number and carry no QP's packets.
	qp  *queuePair
	num uint32
}

func (id *cmID) terms(c *C.struct_rdma_conn_param) (t terms, err error) {
	if t.params = paramsFrom(c); id.c.qp != nil {
		if t.qp, err = find[queuePair](id.c.qp); err != nil {
			return t, err
		}
		t.num = t.qp.qp.Num()
	} else if c != nil {
		t.num = uint32(c.qp_num) & uint32(ib.MulticastQPN)
		t.qp = queuePairs[qpNumber{id.device, t.num}]
	}
	switch qp := t.qp; {
	case id.datagrams():
		t.qp, t.params = nil, verbs.ConnParams{PrivateData: t.params.PrivateData}
	case qp == nil && (c == nil || !id.device.hasFabric()):
		err = check.Invalid("the id has no QP, and qp_num names none on its device")
	case id.c.qp != nil && qp.c.qp_type != id.c.qp_type:
		err = check.Invalid("the QP of an id of RDMA_PS_TCP must be RC")
	case qp == nil || qp.c.qp_type != id.c.qp_type:
		t.qp = nil
	case qp.link.Load() != nil || qp.id != nil && qp.id != id:
		err = check.Invalid("QP %d belongs to another id", t.num)
	}
	return t, err
}

// attach gives the endpoint its QP. It returns nil if there is only a number.
func (id *cmID) attach(ep verbs.Endpoint, t terms) (*link, error) {
	attach := emul.Attach
	if id.device.hasFabric() {
		err := emul.KeepQP(ep)
		if id.ackTimeout != nil && err == nil {
			err = emul.SetAckTimeout(ep, *id.ackTimeout)
		}
		if err != nil {
			return nil, err
		}
		if id.c.qp == nil {
			attach = emul.AttachUnmanaged
		}
	}
	switch {
	case id.datagrams():
		return nil, emul.AttachNumber(ep, verbs.UD, t.num, C.RDMA_UDP_QKEY)
	case t.qp == nil:
		return nil, emul.AttachNumber(ep, verbs.RC, t.num, 0)
	}
	if err := attach(ep, t.qp.qp); err != nil {
		return nil, err
	}
	l := &link{ep: ep}
	t.qp.link.Store(l)
	t.qp.id, id.qp, id.lent = id, t.qp, true
	return l, nil
}

// watch follows a setup that has succeeded on this side. It tells the program when the
// peer is ready too, and when the connection ends.
func (id *cmID) watch(qp *queuePair, l *link) {
	if l != nil {
		if l.up.Store(true); !qp.gone.Load() && qp.state() != C.IBV_QPS_ERR && !id.device.hasFabric() {
			qp.setState(C.IBV_QPS_RTS)
		}
	}
	ep := id.ep
	id.noteEstablished()
	go func() {
		select {
		case <-emul.Established(ep):
			mu.Lock()
			id.noteEstablished()
			mu.Unlock()
		case <-ep.Done():
		}
		if <-ep.Done(); l != nil {
			l.explain(qp.qp.Err()) // on RoCE, a peer that just exits fails no QP
		}
		mu.Lock()
		defer mu.Unlock()
		if !id.gone.Load() {
			id.noteEnd()
		}
	}()
}

func (id *cmID) noteEstablished() {
	select {
	case <-emul.Established(id.ep):
		if id.phase == accepted {
			id.phase = connected
			id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_ESTABLISHED})
		}
	default:
	}
}

func (id *cmID) noteEnd() {
	switch id.noteEstablished(); {
	case id.phase == failed:
	case id.phase == accepted && !id.disconnected:
		id.phase = failed
		id.emit(id.failure(syscall.ECONNRESET))
	default:
		id.ended = true
		id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_DISCONNECTED})
		id.startTimeWait()
	}
}

// startTimeWait does so once the connection has ended and the program has let go of it.
func (id *cmID) startTimeWait() {
	if id.ended && id.disconnected && id.device.hasFabric() {
		time.AfterFunc(timeWait, func() {
			mu.Lock()
			defer mu.Unlock()
			id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_TIMEWAIT_EXIT})
		})
	}
}

//export goConnect
func goConnect(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with("rdma_connect", c, func(id *cmID) error {
		if err := id.expect(routeResolved); err != nil {
			return err
		}
		t, err := id.terms(param)
		if err = cmp.Or(err, check.Connect(id.setupAttr(), new(t.params))); err != nil {
			return err
		}
		id.unreserve()
		cfg := verbs.ResolveConfig{Source: id.local, Device: id.device.dev, TOS: id.tos}
		ep, err := provider.Resolve(context.Background(), id.remote.String(), cfg)
		if err != nil {
			return err
		}
		l, err := id.attach(ep, t)
		if err != nil {
			return errors.Join(err, ep.Close())
		}
		ctx, stop := context.WithCancel(context.Background())
		id.phase, id.stop, id.ep = connecting, stop, ep
		ownQP := c.qp == nil && !id.datagrams()
		go func() {
			peer, err := ep.Connect(ctx, t.params)
			if err != nil {
				cmp.Or(l, &link{ep: ep}).explain(ep.Err())
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case id.gone.Load():
				return
			case err != nil:
				id.phase = failed
				id.emit(id.failure(err))
				return
			}
			ev := &cmEvent{kind: C.RDMA_CM_EVENT_ESTABLISHED, peer: &peer, attr: id.connectionAttr()}
			if id.phase = connected; ownQP {
				id.phase, ev.kind = responded, C.RDMA_CM_EVENT_CONNECT_RESPONSE
			}
			if id.setAddrs(ep.LocalAddr(), ep.RemoteAddr()); !id.datagrams() {
				id.watch(t.qp, l)
			}
			id.emit(ev)
		}()
		return nil
	})
}

//export goEstablish
func goEstablish(c *C.struct_rdma_cm_id) C.int {
	return with("rdma_establish", c, func(id *cmID) error {
		if c.qp != nil {
			return check.Invalid("the id has a QP of its own")
		}
		if err := id.expect(responded); err != nil {
			return err
		}
		if id.phase = connected; !id.device.hasFabric() {
			return nil // on iWARP the Reply ends the setup
		}
		return emul.Establish(id.ep)
	})
}

//export goNotify
func goNotify(c *C.struct_rdma_cm_id, event C.int) C.int {
	return with("rdma_notify", c, func(id *cmID) error {
		switch {
		case id.device != nil && !id.device.hasFabric():
			return nil // data cannot overtake the setup
		case event != C.IBV_EVENT_COMM_EST || id.datagrams():
			return check.Invalid("the only event that it takes is IBV_EVENT_COMM_EST, of a connection")
		case id.phase == connected:
			return syscall.EISCONN
		case id.phase != accepted:
			return id.expect(accepted)
		}
		defer id.noteEstablished()
		return emul.Establish(id.ep)
	})
}

//export goAccept
func goAccept(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with("rdma_accept", c, func(id *cmID) error {
		if err := id.expect(requested); err != nil {
			return err
		}
		ep := id.ep.(verbs.PassiveEndpoint)
		t, err := id.terms(param)
		if err = cmp.Or(err, check.Accept(id.setupAttr(), new(t.params), ep.Peer())); err != nil {
			return err
		}
		l, err := id.attach(ep, t)
		if err != nil {
			return err
		}
		if err := ep.Accept(t.params); err != nil {
			if id.phase = failed; l != nil {
				l.explained.Do(func() {}) // the call's own line says it
			}
			return errors.Join(err, ep.Disconnect())
		}
		switch id.phase = connected; {
		case id.datagrams():
			return nil
		case id.device.hasFabric():
			id.phase = accepted
		default:
			info := ep.Info()
			id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_ESTABLISHED, peer: &verbs.Peer{IRD: info.ORD, ORD: info.IRD}})
		}
		id.watch(t.qp, l)
		return nil
	})
}

//export goReject
func goReject(c *C.struct_rdma_cm_id, data unsafe.Pointer, length C.uint8_t) C.int {
	return with("rdma_reject", c, func(id *cmID) error {
		if id.phase == responded && id.device.hasFabric() {
			if length > 0 {
				return unsupported("private data in the rejection of a response")
			}
			id.phase = failed
			return id.ep.Disconnect()
		}
		if err := id.expect(requested); err != nil {
			return err
		}
		err := id.ep.(verbs.PassiveEndpoint).Reject(privateData(data, length))
		if !errors.Is(err, verbs.ErrInvalid) {
			id.phase = failed
		}
		return err
	})
}

//export goDisconnect
func goDisconnect(c *C.struct_rdma_cm_id, eventDue *C.int) C.int {
	return with("rdma_disconnect", c, func(id *cmID) (err error) {
		if id.ep == nil {
			return syscall.EINVAL // without a line: programs call it on whatever they hold
		}
		if id.expect(responded, accepted, connected) == nil && !id.datagrams() {
			if !id.heardEnd {
				*eventDue = 1
			}
			if !id.disconnected {
				id.disconnected = true
				id.startTimeWait()
			}
			err = id.ep.Disconnect()
		}
		if id.qp != nil {
			err = errors.Join(err, id.qp.stop())
		}
		return err
	})
}
