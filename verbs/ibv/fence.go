//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// A fence honours verbs.Fence for cxgb4, which drops that flag from all but
// Sends. It holds such a request, and those behind it, until the Reads before it
// have completed. The requests from the queue's given to its posted are held.
//
// Its methods need the send queue's lock, but for answered and watch.
type fence struct {
	q        *qp
	held     []heldRequest // by slot; made when first needed
	lastRead uint64        // one past the last Read that the device has taken
	watched  bool

	lastAnswer atomic.Uint64 // one past the last Read that has completed
	waiting    atomic.Bool
	wake       chan struct{}
}

// A heldRequest is a copy of what a request had in the batch.
type heldRequest struct {
	request C.struct_send_request
	sges    []C.struct_ibv_sge
	inline  []byte
}

// intercept takes charge of a batch of n requests, numbered from first, unless
// it can go to the device as it is.
func (f *fence) intercept(first uint64, n int) bool {
	sq := &f.q.send
	if first == sq.given && f.ready(sq.batch.requests[:n]) == n {
		return false
	}
	f.hold(first, n)
	if f.release() {
		if !f.watched {
			f.watched = true
			f.q.p.tasks.Go(f.watch)
		}
		signal(f.wake)
	}
	return true
}

// ready says how many of the next requests can go to the device in one list.
func (f *fence) ready(requests []C.struct_send_request) int {
	for i := range requests {
		switch r := &requests[i]; {
		case r.flags&(C.IBV_SEND_FENCE|C.IBV_SEND_SOLICITED) == 0:
		case r.opcode == C.IBV_WR_SEND || r.opcode == C.IBV_WR_SEND_WITH_INV:
			// cxgb4 may merge a list of a Write and a Send, and then drops both flags.
			if i == 1 && requests[0].opcode == C.IBV_WR_RDMA_WRITE {
				return i
			}
		case r.flags&C.IBV_SEND_FENCE != 0 && (i > 0 || f.reading()):
			return i
		}
	}
	return len(requests)
}

// reading reports whether a Read is in progress.
func (f *fence) reading() bool {
	if f.lastAnswer.Load() < f.lastRead {
		c := f.q.send.cq
		c.mu.Lock()
		c.collect()
		c.mu.Unlock()
	}
	return f.lastAnswer.Load() < f.lastRead
}

// gave notes that the device has taken the first n requests of the batch.
func (f *fence) gave(n int) {
	for i := range n {
		if r := &f.q.send.batch.requests[i]; r.opcode == C.IBV_WR_RDMA_READ {
			f.lastRead = uint64(r.id) + 1
		}
	}
}

// answered notes that Read seq has completed. Reads complete in order.
func (f *fence) answered(seq uint64) {
	f.lastAnswer.Store(seq + 1)
	if f.waiting.Load() {
		signal(f.wake)
	}
}

func (f *fence) slot(seq uint64) *heldRequest { return &f.held[seq&uint64(len(f.held)-1)] }

func (f *fence) hold(first uint64, n int) {
	sq, cfg := &f.q.send, &f.q.cfg
	if f.held == nil {
		f.held = make([]heldRequest, len(sq.slots))
		sges, inline := make([]C.struct_ibv_sge, len(f.held)*cfg.MaxSendSGE), make([]byte, len(f.held)*cfg.MaxInline)
		for i := range f.held {
			f.held[i].sges, f.held[i].inline = sges[i*cfg.MaxSendSGE:][:0], inline[i*cfg.MaxInline:][:0]
		}
	}
	from := sq.scratch
	for i, r := range sq.batch.requests[:n] {
		h := f.slot(first + uint64(i))
		h.request, h.sges, h.inline = r, append(h.sges[:0], from.sges[:r.num_sge]...), h.inline[:0]
		if r.flags&C.IBV_SEND_INLINE != 0 {
			h.inline = append(h.inline, from.inline[:h.sges[0].length]...)
		}
		from.sges, from.inline = from.sges[len(h.sges):], from.inline[len(h.inline):]
	}
}

// release gives the device what need be held no longer, and reports whether
// the rest waits for a Read.
func (f *fence) release() (waiting bool) {
	sq := &f.q.send
	for sq.state == running && sq.given < sq.posted.Load() {
		requests := sq.batch.requests[:min(sq.posted.Load()-sq.given, C.BATCH)]
		for i := range requests {
			requests[i] = f.slot(sq.given + uint64(i)).request
		}
		n, room := f.ready(requests), sq.scratch
		if waiting = n == 0; waiting {
			break
		}
		for i := range n {
			h := f.slot(sq.given + uint64(i))
			if len(h.inline) > 0 {
				room.addInline([]verbs.SGE{{Buf: h.inline}})
			} else {
				room.sges = room.sges[copy(room.sges, h.sges):]
			}
		}
		if err := f.q.giveSends(n); err != nil {
			// The post has long succeeded, so only the QP can fail.
			s := sq.slot(sq.given)
			sq.state = broken
			f.q.fail(fmt.Errorf("%v of work request %d: %w", s.op, s.id, err))
		}
	}
	f.waiting.Store(waiting)
	return waiting
}

// watch releases held requests until the connection ends. It polls for a program
// that does not, since the CQ's notifications are the program's.
func (f *fence) watch() {
	const shortest = 50 * time.Microsecond
	pause, timer := shortest, time.NewTimer(shortest)
	defer timer.Stop()
	for {
		select {
		case <-f.q.ep.done:
			return
		case <-f.wake:
			pause = shortest
		case <-timer.C:
			pause = min(2*pause, silenceLimit)
		}
		f.q.send.mu.Lock()
		waiting := f.release()
		f.q.send.mu.Unlock()
		if timer.Stop(); waiting {
			timer.Reset(pause)
		}
	}
}
