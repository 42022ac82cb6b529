//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// Locks nest in this order: endpoint, work queue, CQ, SRQ or adapter.
type qp struct {
	resource
	ep  *endpoint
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

	fault       atomic.Pointer[error] // the first thing that the device found wrong
	lastReceive atomic.Bool           // the device takes no more from the SRQ
	drained     chan struct{}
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

// createQP runs under e.mu.
func (e *endpoint) createQP(domain verbs.PD, cfg verbs.QPConfig) (q *qp, err error) {
	d := e.dev
	if err := check.QP(&d.attr, &cfg); err != nil {
		return nil, err
	}
	q = &qp{resource: resource{dev: d}, ep: e, drained: make(chan struct{})}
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

func (q *qp) build(p *pd, cfg verbs.QPConfig) error {
	if q.send.cq.overrun.Load() || q.recv.cq.overrun.Load() {
		return verbs.ErrOverrun
	}
	init := C.struct_ibv_qp_init_attr{
		send_cq: q.send.cq.c, recv_cq: q.recv.cq.c, qp_type: C.IBV_QPT_RC,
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
	if q.c, err = q.p.cm.createQP(q.ep.id, p.c, &init); err != nil {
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

	q.send.init(cfg.SendDepth)
	q.recv.init(cfg.RecvDepth)
	q.send.batch, q.send.scratch = newBatch[C.struct_send_batch](q.dev, cfg.MaxSendSGE, cfg.MaxInline)
	q.recv.batch, q.recv.scratch = newBatch[C.struct_recv_batch](q.dev, cfg.MaxRecvSGE, 0)
	q.send.batch.qp, q.recv.batch.qp = q.c, q.c
	if q.dev.isChelsio() {
		q.send.fence = &fence{q: q, wake: make(chan struct{}, 1)}
	}
	q.pd, q.recv.state = p, running
	q.withCQs(func(wq *workQueue) { wq.cq.qps[q.num] = q })
	q.dev.subscribe(address(q.c), q)
	return nil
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
func (q *qp) Err() error             { return q.ep.Err() }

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

func (q *qp) blame(err error) { q.fault.CompareAndSwap(nil, &err) }

// fail ends the connection for a cause that the device gave. It does not block.
func (q *qp) fail(err error) {
	q.blame(err)
	q.p.tasks.Go(func() { q.ep.end(verbs.ErrDisconnected) })
}

var errStopped = errors.New("the device stopped the QP and gave no cause; check the keys and ranges of its work requests")

// stoppedItself ends the connection of a QP that has given a failed completion.
// A peer's disconnect does that too, but only on iWARP.
func (q *qp) stoppedItself() {
	if q.dev.attr.Transport == verbs.IWARP {
		q.ep.end(verbs.ErrDisconnected)
	} else {
		q.ep.end(errStopped)
	}
}

// leftService asks the device whether the QP has begun to close, or has failed.
func (q *qp) leftService() bool {
	var attr C.struct_ibv_qp_attr
	if C.ibv_query_qp(q.c, &attr, C.IBV_QP_STATE, new(C.struct_ibv_qp_init_attr)) != 0 {
		return q.dev.adapter.removed()
	}
	return attr.qp_state == C.IBV_QPS_SQD || attr.qp_state == C.IBV_QPS_SQE || attr.qp_state == C.IBV_QPS_ERR
}

// awaitEnd leaves it to the device's event to end a connection that is closing,
// since only that tells a reset from an orderly close.
func (q *qp) awaitEnd() {
	select {
	case <-q.ep.done:
	case <-time.After(flushLimit):
		q.stoppedItself()
	}
}

// stop keeps further work from the device, and returns what the device has
// found wrong so far. The news of a failure comes by three routes, in any order:
// a completion, an asynchronous event, and rdma_cm, which calls it a disconnect.
func (q *qp) stop() error {
	for _, wq := range q.queues() {
		wq.mu.Lock()
		wq.state = stopped
		wq.mu.Unlock()
	}
	q.withCQs(func(wq *workQueue) {
		wq.stopped = wq.given
		wq.cq.collect()
	})
	q.dev.adapter.drain()
	if err := q.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// abort moves the QP to the error state, which flushes it.
func (q *qp) abort() {
	// A device that refuses has stopped the QP itself, or is gone.
	C.ibv_modify_qp(q.c, &C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}, C.IBV_QP_STATE)
}

const (
	// flushLimit is how long a device gets to flush a QP: once after an orderly
	// close, and again after an abortive one.
	flushLimit = time.Second
	// silenceLimit is how long unsignaled work must give no completion to count
	// as having succeeded.
	silenceLimit = 20 * time.Millisecond
)

// drain sees to it that all the work of a stopped QP completes. It does not block.
func (q *qp) drain() {
	switch certain, possible := q.awaited(); {
	case q.dev.isSiw():
		// siw flushes within this call, and never what was posted after it failed.
		q.abort()
		q.finish()
	case !certain && !possible:
		q.finish()
	default:
		q.p.tasks.Go(func() {
			if !q.awaitFlush() {
				q.abort()
				q.awaitFlush()
			}
			q.finish()
		})
	}
}

// awaitFlush polls, since the CQ's notifications are the program's.
func (q *qp) awaitFlush() bool {
	start := time.Now()
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, silenceLimit) {
		time.Sleep(pause)
		waited := time.Since(start)
		certain, possible := q.awaited()
		if !possible || !certain && waited > silenceLimit {
			return true
		}
		if a := q.dev.adapter; a.failed.Load() && a.removed() {
			return true // nothing more can come
		}
		if waited > flushLimit {
			return false
		}
	}
}

func (q *qp) awaited() (certain, possible bool) {
	certain = q.srq != nil && !q.lastReceive.Load()
	q.withCQs(func(wq *workQueue) {
		wq.cq.collect()
		if !wq.cq.overrun.Load() {
			c, p := wq.awaited()
			certain, possible = certain || c, possible || p
		}
	})
	return certain, certain || possible
}

func (q *qp) finish() {
	q.withCQs(func(wq *workQueue) {
		wq.cq.collect()
		wq.flushed = true
		wq.cq.flush(q, &wq.ledger)
	})
	if q.srq != nil {
		q.dev.report(verbs.Event{Type: verbs.EventQPLastWR, QP: q})
	}
	close(q.drained)
}

// postedLate flushes work that was posted to a queue that is not running.
func (q *qp) postedLate(wq *workQueue) {
	q.stoppedItself()
	wq.cq.mu.Lock()
	defer wq.cq.mu.Unlock()
	if wq.flushed {
		wq.cq.flush(q, &wq.ledger)
	}
}

func (q *qp) Drain(ctx context.Context) error {
	q.ep.end(verbs.ErrDisconnected)
	select {
	case <-q.drained:
	default:
		select {
		case <-q.drained:
		case <-ctx.Done():
			return fmt.Errorf("drain: %w", context.Cause(ctx))
		}
	}
	q.recv.mu.Lock()
	state := q.recv.state
	q.recv.mu.Unlock()
	if state == destroyed {
		return fmt.Errorf("drain: QP %w", verbs.ErrClosed)
	}
	// A post may have raced with the flush.
	for _, wq := range q.queues() {
		q.postedLate(wq)
	}
	return nil
}

func (q *qp) Close() error {
	return q.release("QP", func() error {
		wasUp := q.Err() == nil
		q.ep.end(verbs.ErrDisconnected)
		<-q.drained
		q.ep.calls.Wait()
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
		for w := range q.pd.windows.Range {
			w.(*mw).unbind(q)
		}
		q.dev.unsubscribe(address(q.c))
		if err := q.dev.unlessRemoved(q.p.cm.destroyQP(q.ep.id, q.c)); err != nil {
			return err
		}
		free(q.send.batch)
		free(q.recv.batch)
		return nil
	})
}
