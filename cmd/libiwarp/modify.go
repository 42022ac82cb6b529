//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"fmt"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// knownAttrs is the bits of enum ibv_qp_attr_mask.
const knownAttrs = C.IBV_QP_DEST_QPN<<1 - 1 | C.IBV_QP_RATE_LIMIT

//export goModifyQP
func goModifyQP(c *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, mask C.int) C.int {
	return with("ibv_modify_qp", c, func(qp *queuePair) error {
		switch {
		case attr == nil:
			return errNull
		case mask&^knownAttrs != 0:
			return check.Invalid("the mask %#x", mask)
		case mask&C.IBV_QP_RATE_LIMIT != 0:
			return unsupported("a rate limit")
		case mask&C.IBV_QP_CAP != 0:
			return unsupported("resizing a QP")
		case qp.context.device.hasFabric():
			return qp.modify(attr, mask)
		}
		return qp.modifyIWARP(attr, mask)
	})
}

// modify leaves the rules of RoCE and InfiniBand to the emulator.
func (qp *queuePair) modify(attr *C.struct_ibv_qp_attr, mask C.int) error {
	if err := checkPort(attr.ah_attr.port_num); err != nil && mask&C.IBV_QP_AV != 0 {
		return fmt.Errorf("ah_attr: %w", err)
	}
	if mask&C.IBV_QP_STATE != 0 && attr.qp_state == C.IBV_QPS_RESET {
		qp.explain() // while the cause is there
	}
	if err := emul.ModifyQP(qp.qp, attrFrom(attr), emul.QPAttrMask(mask)); err != nil {
		return err
	}
	if state := qp.state(); state != C.IBV_QPS_ERR && state != C.IBV_QPS_SQE {
		qp.told.Store(false)
	}
	if qp.c.state == C.IBV_QPS_RESET && mask&C.IBV_QP_STATE != 0 {
		return qp.unlink()
	}
	return nil
}

// attrFrom translates what the emulator has of c. The states have the same numbers.
func attrFrom(c *C.struct_ibv_qp_attr) emul.QPAttr {
	return emul.QPAttr{
		State: verbs.QPState(min(c.qp_state, C.IBV_QPS_UNKNOWN)), CurrentState: verbs.QPState(min(c.cur_qp_state, C.IBV_QPS_UNKNOWN)),
		NotifyDrained: c.en_sqd_async_notify != 0, Access: rightsIn(c.qp_access_flags),
		Timeout: uint8(c.timeout), RetryCount: uint8(c.retry_cnt), RNRRetryCount: uint8(c.rnr_retry), RNRTimer: uint8(c.min_rnr_timer),
		QKey: verbs.QKey(c.qkey), DestQP: uint32(c.dest_qp_num), RecvPSN: verbs.PSN(c.rq_psn), SendPSN: verbs.PSN(c.sq_psn),
		PKeyIndex: int(c.pkey_index), Port: int(c.port_num), MTU: mtuBytes(c.path_mtu),
		IRD: int(c.max_dest_rd_atomic), ORD: int(c.max_rd_atomic), Route: routeFrom(&c.ah_attr),
	}
}

// attrToC undoes attrFrom.
func attrToC(a *emul.QPAttr) C.struct_ibv_qp_attr {
	c := C.struct_ibv_qp_attr{
		qp_state: C.enum_ibv_qp_state(a.State), cur_qp_state: C.enum_ibv_qp_state(a.CurrentState), qp_access_flags: flagsOf(a.Access),
		timeout: C.uint8_t(a.Timeout), retry_cnt: C.uint8_t(a.RetryCount),
		rnr_retry: C.uint8_t(a.RNRRetryCount), min_rnr_timer: C.uint8_t(a.RNRTimer),
		qkey: C.uint32_t(a.QKey), dest_qp_num: C.uint32_t(a.DestQP), rq_psn: C.uint32_t(a.RecvPSN), sq_psn: C.uint32_t(a.SendPSN),
		pkey_index: C.uint16_t(a.PKeyIndex), port_num: onlyPort, path_mtu: mtuCode(a.MTU),
		max_dest_rd_atomic: C.uint8_t(a.IRD), max_rd_atomic: C.uint8_t(a.ORD), ah_attr: routeToC(a.Route),
	}
	if a.Draining {
		c.sq_draining = 1
	}
	return c
}

// prepareForCM does what librdmacm does to a QP that it has made: it takes it to INIT,
// and a UD QP, whose Q_Key is to be key, on to RTS.
func (qp *queuePair) prepareForCM(key verbs.QKey) error {
	if !qp.context.device.hasFabric() {
		qp.attr.qp_access_flags = C.IBV_ACCESS_REMOTE_READ | C.IBV_ACCESS_REMOTE_WRITE
		qp.setState(C.IBV_QPS_INIT)
		return nil
	}
	const initial = emul.AttrPKeyIndex | emul.AttrPort
	steps := []emul.QPAttrMask{initial | emul.AttrAccess}
	if qp.c.qp_type == C.IBV_QPT_UD {
		steps = []emul.QPAttrMask{initial | emul.AttrQKey, 0, emul.AttrSendPSN}
	}
	attr := emul.QPAttr{Port: onlyPort, QKey: key}
	for _, mask := range steps {
		attr.State++
		if err := emul.ModifyQP(qp.qp, attr, emul.AttrState|mask); err != nil {
			return err
		}
	}
	qp.setState(C.enum_ibv_qp_state(attr.State))
	return nil
}

// modifyIWARP keeps the states here, since the emulator's iWARP QP has none.
func (qp *queuePair) modifyIWARP(attr *C.struct_ibv_qp_attr, mask C.int) error {
	dev := &qp.context.device.attr
	switch limits := &dev.Limits; {
	case mask&(C.IBV_QP_ALT_PATH|C.IBV_QP_PATH_MIG_STATE) != 0:
		return check.Fabric(dev, "an alternate path")
	case mask&C.IBV_QP_PKEY_INDEX != 0 && attr.pkey_index != 0:
		return check.Invalid("pkey_index is %d, but the table has one entry", attr.pkey_index)
	case mask&C.IBV_QP_MAX_QP_RD_ATOMIC != 0 && int(attr.max_rd_atomic) > limits.MaxORD:
		return check.Invalid("max_rd_atomic is %d, but the limit is %d", attr.max_rd_atomic, limits.MaxORD)
	case mask&C.IBV_QP_MAX_DEST_RD_ATOMIC != 0 && int(attr.max_dest_rd_atomic) > limits.MaxIRD:
		return check.Invalid("max_dest_rd_atomic is %d, but the limit is %d", attr.max_dest_rd_atomic, limits.MaxIRD)
	case mask&(C.IBV_QP_AV|C.IBV_QP_DEST_QPN) != 0 && qp.id == nil:
		return check.Fabric(dev, "connecting a QP without rdma_cm (which is -R in perftest)")
	case mask&C.IBV_QP_PORT != 0 && attr.port_num != onlyPort:
		return checkPort(attr.port_num)
	}
	if mask&C.IBV_QP_STATE != 0 {
		if err := qp.move(attr.qp_state); err != nil {
			return err
		}
	}
	qp.remember(attr, mask)
	return nil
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
		return check.Fabric(&qp.context.device.attr, "resetting a QP")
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
		if qp.context.device.hasFabric() {
			now, err := emul.QueryQP(qp.qp)
			*attr = attrToC(&now)
			attr.cap, c.state = init.cap, attr.qp_state
			return err
		}
		attr.qp_state = qp.state()
		attr.cur_qp_state = attr.qp_state
		if l := qp.link.Load(); l != nil && l.up.Load() {
			info := l.ep.Info()
			attr.max_rd_atomic, attr.max_dest_rd_atomic = C.uint8_t(info.ORD), C.uint8_t(info.IRD)
		}
		return nil
	})
}
