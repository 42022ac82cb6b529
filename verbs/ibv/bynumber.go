//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

func (p *pd) CreateQP(cfg verbs.QPConfig) (verbs.QP, error) {
	if err := check.Fabric(&p.dev.attr, "a QP with no endpoint"); err != nil {
		return result[verbs.QP]("create QP", nil, err)
	}
	q, err := p.dev.createQP(nil, p, cfg)
	return result[verbs.QP]("create QP", q, err)
}

func (q *qp) Addr() verbs.QPAddr { return q.epoch.Load().addr }

// modify moves the QP to a state, with the other attributes that mask names.
func (q *qp) modify(to C.enum_ibv_qp_state, attr C.struct_ibv_qp_attr, mask C.int) error {
	attr.qp_state = to
	if rc, errno := C.ibv_modify_qp(q.c, &attr, mask|C.IBV_QP_STATE); rc != 0 {
		return code("ibv_modify_qp to "+qpStates[to].String(), rc, errno)
	}
	return nil
}

// initialize takes a QP from RESET as far as it goes with no peer, and gives its address.
func (q *qp) initialize() (verbs.QPAddr, error) {
	port, _, err := q.dev.queryPort()
	if err != nil {
		return verbs.QPAddr{}, err
	}
	addr := verbs.QPAddr{
		GID: q.cfg.GID.GID, Num: q.Num(), PSN: verbs.PSN(1 + rand.N(ib.MaxPSN)), QKey: q.cfg.QKey, LID: port.LID, MTU: uint16(port.MTU),
	}
	const always = C.IBV_QP_PORT | C.IBV_QP_PKEY_INDEX
	attr := C.struct_ibv_qp_attr{port_num: C.uint8_t(q.dev.attr.Port), qkey: C.uint32_t(addr.QKey), sq_psn: C.uint32_t(addr.PSN)}
	if q.cfg.Type != verbs.UD {
		return addr, q.modify(C.IBV_QPS_INIT, attr, always|C.IBV_QP_ACCESS_FLAGS)
	}
	if err = q.modify(C.IBV_QPS_INIT, attr, always|C.IBV_QP_QKEY); err == nil {
		err = q.modify(C.IBV_QPS_RTR, attr, 0)
	}
	if err == nil {
		err = q.modify(C.IBV_QPS_RTS, attr, C.IBV_QP_SQ_PSN)
	}
	return addr, err
}

// change runs a call that only a QP with no endpoint takes.
func (q *qp) change(call string, f func(*epoch) error) error {
	if err := check.ByNumber(&q.dev.attr, q.ep == nil, call); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return fmt.Errorf("QP %w", verbs.ErrClosed)
	}
	return f(q.epoch.Load())
}

func (q *qp) Connect(peer verbs.QPAddr, params verbs.QPParams) error {
	if err := q.change("Connect", func(e *epoch) error { return q.connect(e, peer, params) }); err != nil {
		return fmt.Errorf("connect QP: %w", err)
	}
	return nil
}

func (q *qp) connect(e *epoch, peer verbs.QPAddr, params verbs.QPParams) error {
	state, err := e.state()
	if err == nil {
		err = check.Connectable(q.cfg.Type, state)
	}
	if err != nil {
		return err
	}
	port, global, err := q.dev.queryPort()
	if err != nil {
		return err
	}
	t, err := check.QPParams(&q.dev.attr, &port, e.addr, peer, params)
	if err != nil {
		return err
	}
	attr := C.struct_ibv_qp_attr{
		ah_attr: q.dev.path(q.cfg.GID, peer, t.Route, global), path_mtu: C.enum_ibv_mtu(t.MTU),
		dest_qp_num: C.uint32_t(peer.Num), rq_psn: C.uint32_t(peer.PSN), sq_psn: C.uint32_t(t.PSN),
		max_dest_rd_atomic: C.uint8_t(t.IRD), max_rd_atomic: C.uint8_t(t.ORD),
		min_rnr_timer: C.uint8_t(t.RNRTimer), timeout: C.uint8_t(t.Timeout),
		retry_cnt: C.uint8_t(t.RetryCount), rnr_retry: C.uint8_t(t.RNRRetryCount),
	}
	var toReceive, toSend C.int = C.IBV_QP_AV | C.IBV_QP_PATH_MTU | C.IBV_QP_DEST_QPN | C.IBV_QP_RQ_PSN | C.IBV_QP_ACCESS_FLAGS, C.IBV_QP_SQ_PSN
	if q.cfg.Type == verbs.RC {
		toReceive |= C.IBV_QP_MAX_DEST_RD_ATOMIC | C.IBV_QP_MIN_RNR_TIMER
		toSend |= C.IBV_QP_MAX_QP_RD_ATOMIC | C.IBV_QP_TIMEOUT | C.IBV_QP_RETRY_CNT | C.IBV_QP_RNR_RETRY
	} else {
		t.Access &= verbs.RemoteWrite
	}
	attr.qp_access_flags = accessFlags(t.Access)
	if err := q.modify(C.IBV_QPS_RTR, attr, toReceive); err != nil {
		return q.dev.diagnosePath(q.cfg.GID, peer, err)
	}
	if err := q.modify(C.IBV_QPS_RTS, attr, toSend); err != nil {
		q.fail(err) // only a Reset leads back to INIT
		return err
	}
	q.start(t.ORD)
	return nil
}

var errReset = errors.New("the QP was reset")

func (q *qp) Reset() error {
	if err := q.change("Reset", q.reset); err != nil {
		return fmt.Errorf("reset QP: %w", err)
	}
	return nil
}

func (q *qp) reset(e *epoch) error {
	if q.send.cq.overrun.Load() || q.recv.cq.overrun.Load() {
		return verbs.ErrOverrun
	}
	// Either way the CQs' backlogs get what has completed, which some devices
	// would take out of their CQs.
	up := e.Err() == nil
	if up {
		state, _ := e.state()
		_ = q.stop()
		if q.srq != nil && state != verbs.QPInit {
			e.resetting.Store(true)
			q.abort() // in RESET the device would keep a receive that it has begun to fill
			q.awaitFlush()
		}
	} else {
		<-e.drained
	}
	e.resetting.Store(true)
	q.unbindWindows()
	var addr verbs.QPAddr
	err := q.modify(C.IBV_QPS_RESET, C.struct_ibv_qp_attr{}, 0)
	if err == nil && q.dev.vendor == vendorRxe {
		// rxe notes where its next send is before it drops the unfinished ones, and would then stall.
		err = q.modify(C.IBV_QPS_RESET, C.struct_ibv_qp_attr{}, 0)
	}
	if err == nil {
		q.withCQs(func(wq *workQueue) { wq.cq.collect() })
		q.dev.adapter.drain()
		addr, err = q.initialize()
	}
	cause := cmp.Or(load(&e.fault), err, errReset)
	if err != nil {
		e.resetting.Store(false)
		if q.abort(); up {
			e.err.Store(&cause)
			q.drain()
		}
		return err
	}
	q.restart(addr)
	if up {
		e.err.Store(&cause)
		close(e.drained)
	}
	return nil
}

// restart empties the work queues of a QP that the device has reset.
func (q *qp) restart(addr verbs.QPAddr) {
	for _, wq := range q.queues() {
		wq.mu.Lock()
		defer wq.mu.Unlock()
	}
	q.withCQs(func(wq *workQueue) {
		wq.reset()
		wq.given, wq.flushed = wq.tail, false
		for i := range wq.cq.backlog {
			if e := &wq.cq.backlog[i]; e.queue == &wq.ledger {
				e.queue = nil
			}
		}
	})
	q.begin(addr)
}
