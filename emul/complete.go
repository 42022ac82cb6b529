package emul

import (
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

// retire counts a finished request, lets the hooks see it, and completes it
// unless it is to succeed in silence. It returns the status that the hooks left.
func (q *qp) retire(c *cq, e *cqe, signaled, solicited bool) verbs.Status {
	e.QP = q
	for i := range q.p.cfg.Hooks {
		if hook := q.p.cfg.Hooks[i].Retire; hook != nil {
			if status := hook(e.retired()); e.Status == verbs.StatusOK {
				e.Status = status
			}
		}
	}
	if e.Status == verbs.StatusOK {
		q.counters.Succeeded++
	} else {
		e.Completion = verbs.Completion{ID: e.ID, QP: q, Status: e.Status}
		if e.Status == verbs.StatusFlushed {
			q.counters.Flushed++
		} else {
			q.counters.Failed++
		}
		// The cause must be there for whoever polls the failure.
		if !q.ended {
			cause := fmt.Errorf("work request %d was made to fail: %v", e.ID, e.Status)
			q.cause.CompareAndSwap(nil, &cause)
		}
	}
	e.slots = 1
	// Destroying a QP gives no completions.
	silent := e.Status == verbs.StatusOK && !signaled || q.ended && q.closed.Load()
	switch {
	case silent && e.recv:
		e.freed.Add(1)
		e.slots = 0
	case !silent && !e.recv:
		e.slots = uint32(q.sq.retired - q.sq.credited)
		q.sq.credited = q.sq.retired
	}
	if !silent {
		c.push(e, solicited)
	}
	return e.Status
}

// retireSend finishes the oldest send request.
func (q *qp) retireSend(status verbs.Status) verbs.Status {
	s := &q.sq
	r := s.slot(s.retired)
	e := cqe{Completion: verbs.Completion{ID: r.ID, Op: r.Op, Status: status}, freed: &s.freed, seq: s.retired}
	if r.needsResponse() {
		e.Length = r.length
	}
	s.retired++
	switch status = q.retire(q.sendCQ, &e, r.Flags&verbs.Unsignaled == 0, false); {
	case status != verbs.StatusOK:
	case r.needsResponse():
		q.tx.completed = 0
	case r.Op <= verbs.OpWriteImm:
		q.tx.completed = r.end
	}
	return status
}

// retireSends finishes, in order, the requests that have nothing left to wait
// for (RFC 5040 §5.5).
func (q *qp) retireSends() {
	for s := &q.sq; s.retired < s.framed; {
		if r := s.slot(s.retired); r.end > q.tx.sent || r.awaiting {
			return
		}
		if q.retireSend(verbs.StatusOK) != verbs.StatusOK {
			q.failLocally(q.Err())
			return
		}
	}
}

// retireReceive finishes the current receive.
func (q *qp) retireReceive(wc *verbs.Completion, solicited bool) {
	r := &q.rx
	e := cqe{Completion: *wc, freed: &q.rq.freed, recv: true, seq: r.recv.seq}
	if e.ID = r.recv.id; q.srq != nil {
		e.freed = &q.srq.queue.freed
	}
	r.hasRecv = false
	if q.retire(q.recvCQ, &e, true, solicited) != verbs.StatusOK {
		q.failLocally(q.Err())
	}
}

func (q *qp) flushSends() {
	s := &q.sq
	for s.retired < s.posted {
		q.retireSend(s.slot(s.retired).status)
	}
	s.framed = s.posted
}

func (q *qp) flushReceives() {
	r := &q.rx
	for r.hasRecv || q.rq.take(&r.recv) {
		status := max(r.recvStatus, verbs.StatusFlushed)
		r.recvStatus = verbs.StatusOK
		q.retireReceive(&verbs.Completion{Status: status}, false)
	}
}

// awaited returns the oldest request that has no response yet. There is one.
func (q *qp) awaited() *request {
	for seq := q.sq.retired; ; seq++ {
		if r := q.sq.slot(seq); r.awaiting {
			return r
		}
	}
}
