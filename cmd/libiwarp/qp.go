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

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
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
	attr    C.struct_ibv_qp_attr      // as last set
	reset   atomic.Bool
	sends   batch[verbs.SendWR]
	recvs   receiver

	id        *cmID // that which made or connected it, while that lives
	link      atomic.Pointer[link]
	explained sync.Once
}

// A link is a QP's connection.
type link struct {
	ep verbs.Endpoint
	up atomic.Bool // it was established
}

// A qpNumber names a QP. Each device numbers its own.
type qpNumber struct {
	device *device
	num    uint32
}

var queuePairs = map[qpNumber]*queuePair{}

func (qp *queuePair) number() qpNumber { return qpNumber{qp.context.device, uint32(qp.c.qp_num)} }

func (d *domain) createQP(init *C.struct_ibv_qp_init_attr) (*queuePair, error) {
	if init == nil {
		return nil, errNull
	}
	if init.qp_type != C.IBV_QPT_RC {
		return nil, unsupported("a QP type other than IBV_QPT_RC")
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
		MaxInline: int(want.max_inline_data),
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
	qp.c = publish[C.struct_ibv_qp](qp)
	*qp.c = C.struct_ibv_qp{
		context: d.context.c, qp_context: init.qp_context, pd: d.c, send_cq: send.c, recv_cq: recv.c, srq: init.srq,
		qp_num: C.uint32_t(qp.qp.Num()), qp_type: C.IBV_QPT_RC,
	}
	qp.setState(C.IBV_QPS_RESET)
	objects.Store(qp.qp, qp)
	queuePairs[qp.number()] = qp
	return qp, nil
}

func (qp *queuePair) setState(state C.enum_ibv_qp_state) {
	qp.c.state = state
	qp.reset.Store(state == C.IBV_QPS_RESET)
}

func (qp *queuePair) state() C.enum_ibv_qp_state {
	if qp.qp.Err() != nil {
		qp.setState(C.IBV_QPS_ERR)
	}
	return qp.c.state
}

// explain says why the QP's connection failed, if it did, and only once.
func (qp *queuePair) explain() {
	l, err := qp.link.Load(), qp.qp.Err()
	var rejected *verbs.RejectError // the program hears all there is to say of that
	if l == nil || err == nil || exiting.Load() || errors.As(err, &rejected) ||
		errors.Is(err, verbs.ErrDisconnected) || errors.Is(err, verbs.ErrClosed) || errors.Is(err, context.Canceled) {
		return
	}
	qp.explained.Do(func() {
		if l.up.Load() {
			say("the connection with %v failed: %v", l.ep.RemoteAddr(), err)
		} else {
			say("no connection with %v: %v", l.ep.RemoteAddr(), err)
		}
	})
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

// knownAttrs is the bits of enum ibv_qp_attr_mask.
const knownAttrs = C.IBV_QP_DEST_QPN<<1 - 1 | C.IBV_QP_RATE_LIMIT

//export goModifyQP
func goModifyQP(c *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, mask C.int) C.int {
	return with("ibv_modify_qp", c, func(qp *queuePair) error {
		switch limits := &qp.context.device.attr.Limits; {
		case attr == nil:
			return errNull
		case mask&^knownAttrs != 0:
			return check.Invalid("the mask %#x", mask)
		case mask&(C.IBV_QP_ALT_PATH|C.IBV_QP_PATH_MIG_STATE|C.IBV_QP_RATE_LIMIT) != 0:
			return unsupported("an alternate path or a rate limit")
		case mask&C.IBV_QP_PKEY_INDEX != 0 && attr.pkey_index != 0:
			return check.Invalid("pkey_index is %d, but the table has one entry", attr.pkey_index)
		case mask&C.IBV_QP_MAX_QP_RD_ATOMIC != 0 && int(attr.max_rd_atomic) > limits.MaxORD:
			return check.Invalid("max_rd_atomic is %d, but the limit is %d", attr.max_rd_atomic, limits.MaxORD)
		case mask&C.IBV_QP_MAX_DEST_RD_ATOMIC != 0 && int(attr.max_dest_rd_atomic) > limits.MaxIRD:
			return check.Invalid("max_dest_rd_atomic is %d, but the limit is %d", attr.max_dest_rd_atomic, limits.MaxIRD)
		case mask&(C.IBV_QP_AV|C.IBV_QP_DEST_QPN) != 0 && qp.id == nil:
			return unsupported("connecting a QP without rdma_cm, which iWARP needs (-R in perftest),")
		case mask&C.IBV_QP_CAP != 0:
			return unsupported("resizing a QP")
		case mask&C.IBV_QP_PORT != 0 && attr.port_num != onlyPort:
			return check.Invalid("port %d, but the device has only port %d", attr.port_num, onlyPort)
		}
		if mask&C.IBV_QP_STATE != 0 {
			if err := qp.move(attr.qp_state); err != nil {
				return err
			}
		}
		qp.remember(attr, mask)
		return nil
	})
}

// remember keeps for ibv_query_qp the attributes that iWARP has no use for.
func (qp *queuePair) remember(attr *C.struct_ibv_qp_attr, mask C.int) {
	kept := &qp.attr
	keep(mask&C.IBV_QP_ACCESS_FLAGS, &kept.qp_access_flags, attr.qp_access_flags)
	keep(mask&C.IBV_QP_AV, &kept.ah_attr, attr.ah_attr)
	keep(mask&C.IBV_QP_PATH_MTU, &kept.path_mtu, attr.path_mtu)
	keep(mask&C.IBV_QP_TIMEOUT, &kept.timeout, attr.timeout)
	keep(mask&C.IBV_QP_RETRY_CNT, &kept.retry_cnt, attr.retry_cnt)
	keep(mask&C.IBV_QP_RNR_RETRY, &kept.rnr_retry, attr.rnr_retry)
	keep(mask&C.IBV_QP_MIN_RNR_TIMER, &kept.min_rnr_timer, attr.min_rnr_timer)
	keep(mask&C.IBV_QP_RQ_PSN, &kept.rq_psn, attr.rq_psn)
	keep(mask&C.IBV_QP_SQ_PSN, &kept.sq_psn, attr.sq_psn)
	keep(mask&C.IBV_QP_DEST_QPN, &kept.dest_qp_num, attr.dest_qp_num)
	keep(mask&C.IBV_QP_MAX_QP_RD_ATOMIC, &kept.max_rd_atomic, attr.max_rd_atomic)
	keep(mask&C.IBV_QP_MAX_DEST_RD_ATOMIC, &kept.max_dest_rd_atomic, attr.max_dest_rd_atomic)
}

func keep[T any](given C.int, field *T, value T) {
	if given != 0 {
		*field = value
	}
}

func (qp *queuePair) move(to C.enum_ibv_qp_state) error {
	switch from := qp.state(); {
	case to == C.IBV_QPS_ERR, to == C.IBV_QPS_SQD: // on iWARP, SQD is the orderly close
		return qp.stop()
	case to == from:
	case to == C.IBV_QPS_RESET:
		return unsupported("resetting a QP")
	case to > C.IBV_QPS_RTS || from == C.IBV_QPS_ERR:
		return check.Invalid("no way from state %d to %d", from, to)
	case to > from: // a connection may have taken it further already
		qp.setState(to)
	}
	return nil
}

//export goQueryQP
func goQueryQP(c *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, init *C.struct_ibv_qp_init_attr) C.int {
	return with("ibv_query_qp", c, func(qp *queuePair) error {
		if attr == nil || init == nil {
			return errNull
		}
		*attr, *init = qp.attr, qp.init
		init.qp_context = c.qp_context
		attr.qp_state = qp.state()
		attr.cur_qp_state = attr.qp_state
		if l := qp.link.Load(); l != nil && l.up.Load() {
			info := l.ep.Info()
			attr.max_rd_atomic, attr.max_dest_rd_atomic = C.uint8_t(info.ORD), C.uint8_t(info.IRD)
		}
		return nil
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
	objects.Delete(qp.qp)
	delete(queuePairs, qp.number())
	return nil
}
