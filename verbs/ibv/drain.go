//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// leftService asks the device whether the QP has begun to close, or has failed.
func (q *qp) leftService() bool {
	state, err := q.query()
	if err != nil {
		return q.dev.adapter.removed()
	}
	return state >= verbs.QPSendDrain
}

// awaitEnd leaves it to the device's event to end a connection that is closing,
// since only that tells a reset from an orderly close.
func (e *epoch) awaitEnd() {
	if ep := e.q.ep; ep != nil {
		select {
		case <-ep.done:
		case <-time.After(flushLimit):
		}
	}
	e.stoppedItself()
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
	return load(&q.epoch.Load().fault)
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
	certain = q.srq != nil && !q.epoch.Load().lastReceive.Load()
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
	close(q.epoch.Load().drained)
}

// postedLate flushes work that was posted to a queue that is not running.
func (e *epoch) postedLate(wq *workQueue) {
	e.stoppedItself()
	wq.cq.mu.Lock()
	defer wq.cq.mu.Unlock()
	if wq.flushed {
		wq.cq.flush(e.q, &wq.ledger)
	}
}

func (q *qp) Drain(ctx context.Context) error {
	e := q.epoch.Load()
	e.end(verbs.ErrDisconnected)
	select {
	case <-e.drained:
	default:
		select {
		case <-e.drained:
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
		e.postedLate(wq)
	}
	return nil
}
