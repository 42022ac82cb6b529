//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// A queuePair is an ibv_qp. It joins an endpoint only at rdma_connect or
// rdma_accept, since a program may name its own QP there.
type queuePair struct {
	subject
	c       *C.struct_ibv_qp
	qp      verbs.QP
	context *deviceContext
	init    C.struct_ibv_qp_init_attr // with the sizes granted
	attr    C.struct_ibv_qp_attr      // as last set, on iWARP
	reset   atomic.Bool
	sendOps C.uint64_t // that the ibv_wr calls may post, as a bit for each opcode
	sends   batch[verbs.SendWR]
	recvs   receiver

	id   *cmID // that which made or connected it, while that lives
	link atomic.Pointer[link]
	told atomic.Bool // of a failure that is not a connection's, which a QP can have again
}

// A link is a QP's connection.
type link struct {
	ep        verbs.Endpoint
	up        atomic.Bool // it was established
	explained sync.Once
}

// A qpNumber names a QP. Each device numbers its own.
type qpNumber struct {
	device *device
	num    uint32
}

var queuePairs = map[qpNumber]*queuePair{}

func (qp *queuePair) number() qpNumber { return qpNumber{qp.context.device, uint32(qp.c.qp_num)} }

var qpTypes = map[C.enum_ibv_qp_type]verbs.QPType{C.IBV_QPT_RC: verbs.RC, C.IBV_QPT_UC: verbs.UC, C.IBV_QPT_UD: verbs.UD}

func (d *domain) createQP(init *C.struct_ibv_qp_init_attr) (*queuePair, error) {
	if init == nil {
		return nil, errNull
	}
	kind, ok := qpTypes[init.qp_type]
	if !ok {
		return nil, unsupported("a QP type other than RC, UC and UD")
	}
	send, errSend := find[completionQueue](init.send_cq)
	recv, errRecv := find[completionQueue](init.recv_cq)
	if err := errors.Join(errSend, errRecv); err != nil {
		return nil, err
	}
	err := errors.Join(d.context.owns("send CQ", send.context), d.context.owns("receive CQ", recv.context))
	if err != nil {
		return nil, err
	}
	want := &init.cap
	cfg := verbs.QPConfig{
		SendCQ: send.cq, SendDepth: int(max(want.max_send_wr, 1)), MaxSendSGE: int(want.max_send_sge),
		RecvCQ: recv.cq, RecvDepth: int(max(want.max_recv_wr, 1)), MaxRecvSGE: int(want.max_recv_sge),
		MaxInline: int(want.max_inline_data), Type: kind,
	}
	if init.srq != nil {
		srq, err := find[sharedQueue](init.srq)
		if err == nil {
			err = d.context.owns("SRQ", srq.context)
		}
		if err != nil {
			return nil, err
		}
		cfg.SRQ = srq.srq
	}
	qp := &queuePair{context: d.context}
	if qp.qp, err = emul.NewQP(d.pd, cfg); err != nil {
		return nil, err
	}
	cfg = qp.qp.Config()
	init.cap = C.struct_ibv_qp_cap{
		max_send_wr: C.uint32_t(cfg.SendDepth), max_send_sge: C.uint32_t(cfg.MaxSendSGE),
		max_recv_wr: C.uint32_t(cfg.RecvDepth), max_recv_sge: C.uint32_t(cfg.MaxRecvSGE),
		max_inline_data: C.uint32_t(cfg.MaxInline),
	}
	qp.init = *init
	qp.attr = C.struct_ibv_qp_attr{cap: init.cap, path_mtu: C.IBV_MTU_1024, port_num: onlyPort}
	qp.recvs.maxSGE, qp.recvs.take = cfg.MaxRecvSGE, qp.qp.PostRecv
	qp.c = &publish[C.struct_iwarp_qp](qp).ex.qp_base
	*qp.c = C.struct_ibv_qp{
		context: d.context.c, qp_context: init.qp_context, pd: d.c, send_cq: send.c, recv_cq: recv.c, srq: init.srq,
		qp_num: C.uint32_t(qp.qp.Num()), qp_type: init.qp_type,
	}
	qp.setState(C.IBV_QPS_RESET)
	objects.Store(qp.qp, qp)
	queuePairs[qp.number()] = qp
	return qp, nil
}

func (qp *queuePair) setState(state C.enum_ibv_qp_state) {
	qp.c.state = state
	qp.reset.Store(state == C.IBV_QPS_RESET && !qp.context.device.hasFabric())
}

func (qp *queuePair) state() C.enum_ibv_qp_state {
	if state, err := qp.qp.State(); err == nil && (state == verbs.QPError || qp.context.device.hasFabric()) {
		qp.setState(C.enum_ibv_qp_state(state))
	}
	return qp.c.state
}

// explain says why the QP or its connection failed, if it did, and only once.
func (qp *queuePair) explain() { qp.explainCause(qp.qp.Err()) }

func (qp *queuePair) explainCause(err error) {
	if l := qp.link.Load(); l != nil {
		l.explain(err)
	} else if needsWords(err) && qp.context.device.hasFabric() && !qp.told.Swap(true) {
		say("QP %#06x failed: %v", qp.qp.Num(), err)
	}
}

func needsWords(err error) bool {
	var rejected *verbs.RejectError // the program hears all there is to say of that
	return err != nil && !exiting.Load() && !errors.As(err, &rejected) &&
		!errors.Is(err, verbs.ErrDisconnected) && !errors.Is(err, verbs.ErrClosed) && !errors.Is(err, context.Canceled)
}

func (l *link) explain(err error) {
	if !needsWords(err) {
		return
	}
	l.explained.Do(func() {
		if l.up.Load() {
			say("the connection with %v failed: %v%s", l.ep.RemoteAddr(), err, wayOut(err))
		} else {
			say("no connection with %v: %v", l.ep.RemoteAddr(), err)
		}
	})
}

// unlink follows a reset, which has ended any connection and freed the QP for another.
func (qp *queuePair) unlink() error {
	l := qp.link.Swap(nil)
	if l == nil {
		return nil
	}
	if id := qp.id; id != nil && id.c.qp == nil {
		id.qp, qp.id = nil, nil
	}
	return l.ep.Close()
}

// wayOut gives advice for the end of an iWARP connection whose Send found no receive.
func wayOut(err error) string {
	var t *verbs.TerminateError
	if errors.As(err, &t) && [3]uint8{uint8(t.Layer), t.Type, t.Code} == [3]uint8{1, 2, 2} {
		return "; iWARP never retries a Send, so use --fabric roce, which does, or --recv-wait"
	}
	return ""
}

// stop ends the QP's connection, if it has one, and flushes its work.
func (qp *queuePair) stop() error {
	qp.setState(C.IBV_QPS_ERR)
	if l := qp.link.Load(); l != nil && l.up.Load() {
		return l.ep.Disconnect()
	}
	return qp.qp.Drain(context.Background()) // which has no peer to wait for
}

//export goCreateQP
func goCreateQP(c *C.struct_ibv_pd, init *C.struct_ibv_qp_init_attr, out **C.struct_ibv_qp) C.int {
	return with("ibv_create_qp", c, func(d *domain) error {
		qp, err := d.createQP(init)
		if err == nil {
			*out = qp.c
		}
		return err
	})
}

//export goDestroyQP
func goDestroyQP(c *C.struct_ibv_qp) C.int {
	return with("ibv_destroy_qp", c, func(qp *queuePair) error {
		return release(c, qp.destroy("ibv_destroy_qp", qp.close, qp.context.events))
	})
}

func (qp *queuePair) close() error {
	qp.explain()
	var closer interface{ Close() error } = qp.qp
	if l := qp.link.Load(); l != nil {
		closer = l.ep // and so its QP
	}
	if err := closer.Close(); err != nil {
		return fmt.Errorf("closing QP %d: %w", qp.qp.Num(), err)
	}
	if qp.id != nil {
		qp.id.qp, qp.id.c.qp = nil, nil
	}
	discard(unsafe.Pointer((*C.struct_iwarp_qp)(unsafe.Pointer(qp.c)).batch))
	objects.Delete(qp.qp)
	delete(queuePairs, qp.number())
	return nil
}
