//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// Locks nest in this order: endpoint or QP, work queue, CQ, SRQ or adapter.
type qp struct {
	resource
	ep  *endpoint // nil for a QP from PD.CreateQP
	c   *C.struct_ibv_qp
	num C.uint32_t
	cfg verbs.QPConfig
	pd  *pd
	srq *srq

	send struct {
		workQueue
		batch   *C.struct_send_batch
		noReads bool
		fence   *fence // nil where the device honours Fence itself
	}
	recv struct {
		workQueue
		batch *C.struct_recv_batch
	}

	epoch atomic.Pointer[epoch] // replaced with both work queues locked

	// These are for a QP with no endpoint.
	mu     sync.Mutex // held while its state changes
	closed bool
}

type workQueue struct {
	ledger
	cq      *cq
	flushed bool // guarded by cq.mu: the device has no more to say

	mu      sync.Mutex
	state   queueState
	given   uint64 // how many requests the device has taken
	scratch scratch
}

type queueState uint8

const (
	unconnected queueState = iota
	running
	closing // the device takes no more posts, and has yet to say why
	broken  // a post found that the connection had failed
	stopped // posts are recorded, to be flushed
	destroyed
)

// createQP makes a QP for e, whose lock the caller holds, or if that is nil one
// with no endpoint.
func (d *device) createQP(e *endpoint, domain verbs.PD, cfg verbs.QPConfig) (q *qp, err error) {
	if err := check.QP(&d.attr, &cfg); err != nil {
		return nil, err
	}
	if e != nil {
		err = check.EndpointQP(&d.attr, &cfg)
	} else {
		cfg.GID, err = d.ownGID(cfg.GID)
	}
	if err != nil {
		return nil, err
	}
	q = &qp{resource: resource{dev: d}, ep: e}
	p, err := own[*pd](d, "the PD", domain)
	if err != nil {
		return nil, err
	}
	if q.send.cq, err = own[*cq](d, "SendCQ", cfg.SendCQ); err != nil {
		return nil, err
	}
	if q.recv.cq, err = own[*cq](d, "RecvCQ", cfg.RecvCQ); err != nil {
		return nil, err
	}
	parents := []*object{&p.object, &q.send.cq.object, &q.recv.cq.object}
	if cfg.SRQ != nil {
		if q.srq, err = own[*srq](d, "SRQ", cfg.SRQ); err != nil {
			return nil, err
		}
		parents = append(parents, &q.srq.object)
	}
	return q, d.p.create(&q.object, q, func() error { return q.build(p, cfg) }, parents...)
}

var qpTypes = [...]C.enum_ibv_qp_type{verbs.RC: C.IBV_QPT_RC, verbs.UC: C.IBV_QPT_UC, verbs.UD: C.IBV_QPT_UD}

func (q *qp) build(p *pd, cfg verbs.QPConfig) error {
	if q.send.cq.overrun.Load() || q.recv.cq.overrun.Load() {
		return verbs.ErrOverrun
	}
	init := C.struct_ibv_qp_init_attr{
		send_cq: q.send.cq.c, recv_cq: q.recv.cq.c, qp_type: qpTypes[cfg.Type],
		cap: C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(cfg.SendDepth), max_send_sge: C.uint32_t(cfg.MaxSendSGE),
			max_recv_wr: C.uint32_t(cfg.RecvDepth), max_recv_sge: C.uint32_t(cfg.MaxRecvSGE),
			max_inline_data: C.uint32_t(cfg.MaxInline),
		},
	}
	if q.srq != nil {
		init.srq = q.srq.batch.srq
	}
	var err error
	if q.ep != nil {
		q.c, err = q.p.cm.createQP(q.ep.id, p.c, &init)
	} else if q.c, err = C.ibv_create_qp(p.c, &init); q.c == nil {
		err = failure("ibv_create_qp", err)
	} else {
		err = nil
	}
	if err != nil {
		return diagnoseMemory(err)
	}
	q.num = q.c.qp_num
	grant := func(asked *int, granted C.uint32_t) { *asked = max(*asked, int(granted)) }
	grant(&cfg.SendDepth, init.cap.max_send_wr)
	grant(&cfg.MaxSendSGE, init.cap.max_send_sge)
	grant(&cfg.MaxInline, init.cap.max_inline_data)
	if q.srq == nil {
		grant(&cfg.RecvDepth, init.cap.max_recv_wr)
		grant(&cfg.MaxRecvSGE, init.cap.max_recv_sge)
	}
	q.cfg = cfg
	var addr verbs.QPAddr
	if q.ep == nil {
		if addr, err = q.initialize(); err != nil {
			return errors.Join(err, q.destroy())
		}
	}

	q.send.init(cfg.SendDepth)
	q.recv.init(cfg.RecvDepth)
	q.send.batch, q.send.scratch = newBatch[C.struct_send_batch](q.dev, cfg.MaxSendSGE, cfg.MaxInline)
	q.recv.batch, q.recv.scratch = newBatch[C.struct_recv_batch](q.dev, cfg.MaxRecvSGE, 0)
	q.send.batch.qp, q.recv.batch.qp = q.c, q.c
	if q.dev.isChelsio() {
		q.send.fence = &fence{q: q, wake: make(chan struct{}, 1)}
	}
	q.pd = p
	q.begin(addr)
	q.withCQs(func(wq *workQueue) { wq.cq.qps[q.num] = q })
	q.dev.subscribe(address(q.c), q)
	return nil
}

func (q *qp) destroy() error {
	if q.ep != nil {
		return q.p.cm.destroyQP(q.ep.id, q.c)
	}
	rc, errno := C.ibv_destroy_qp(q.c)
	return code("ibv_destroy_qp", rc, errno)
}

func (q *qp) queues() [2]*workQueue { return [2]*workQueue{&q.send.workQueue, &q.recv.workQueue} }

// withCQs calls f for each work queue, with its CQ locked.
func (q *qp) withCQs(f func(*workQueue)) {
	for _, wq := range q.queues() {
		wq.cq.mu.Lock()
		f(wq)
		wq.cq.mu.Unlock()
	}
}

func (q *qp) Num() uint32            { return uint32(q.num) }
func (q *qp) Config() verbs.QPConfig { return q.cfg }
func (q *qp) Err() error             { return q.epoch.Load().Err() }

func (q *qp) Peek(region verbs.MR, offset int, dst []byte) error {
	ended := q.Err() // first, so that what arrived before the end is in the copy
	m, err := own[*mr](q.dev, "the region", region)
	if err == nil {
		err = m.peek(offset, dst)
	}
	if err != nil {
		return fmt.Errorf("peek: %w", err)
	}
	return ended
}

// start lets sends reach the device, unless the connection has ended already.
func (q *qp) start(ord int) {
	q.send.mu.Lock()
	defer q.send.mu.Unlock()
	if q.send.state == unconnected {
		q.send.state, q.send.noReads = running, ord == 0
	}
}

var qpStates = map[C.enum_ibv_qp_state]verbs.QPState{
	C.IBV_QPS_RESET: verbs.QPReset, C.IBV_QPS_INIT: verbs.QPInit, C.IBV_QPS_RTR: verbs.QPReadyToReceive,
	C.IBV_QPS_RTS: verbs.QPReadyToSend, C.IBV_QPS_SQD: verbs.QPSendDrain, C.IBV_QPS_SQE: verbs.QPSendError,
	C.IBV_QPS_ERR: verbs.QPError,
}

// query asks the device for the QP's state. The caller keeps the QP from being destroyed.
func (q *qp) query() (verbs.QPState, error) {
	var attr C.struct_ibv_qp_attr
	rc, errno := C.ibv_query_qp(q.c, &attr, C.IBV_QP_STATE, new(C.struct_ibv_qp_init_attr))
	return qpStates[attr.qp_state], code("ibv_query_qp", rc, errno)
}

func (q *qp) State() (verbs.QPState, error) {
	e := q.epoch.Load()
	state, err := e.state()
	if state == verbs.QPError && err == nil {
		e.stoppedItself() // so that Err agrees
	}
	return result("query QP", state, err)
}

func (q *qp) unbindWindows() {
	for w := range q.pd.windows.Range {
		w.(*mw).unbind(q)
	}
}

func (q *qp) Close() error {
	return q.release("QP", func() error {
		q.mu.Lock()
		q.closed = true
		q.mu.Unlock()
		e := q.epoch.Load()
		wasUp := e.Err() == nil
		e.end(verbs.ErrDisconnected)
		<-e.drained
		if q.ep != nil {
			q.ep.calls.Wait()
		}
		for _, wq := range q.queues() {
			wq.mu.Lock()
			wq.state = destroyed
			wq.mu.Unlock()
		}
		// From here on the QP's number can be another's.
		q.withCQs(func(wq *workQueue) { wq.cq.collect() })
		q.withCQs(func(wq *workQueue) {
			wq.flushed = false
			wq.cq.forget(q, wasUp)
		})
		q.unbindWindows()
		q.dev.unsubscribe(address(q.c))
		if err := q.dev.unlessRemoved(q.destroy()); err != nil {
			return err
		}
		free(q.send.batch)
		free(q.recv.batch)
		return nil
	})
}
