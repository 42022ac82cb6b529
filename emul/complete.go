package emul

import (
	"fmt"
	"log/slog"

	"github.com/goiwarp/iwarp/verbs"
)

// owner is a QP as its transport sees it: a workq.Owner.
type owner qp

func (o *owner) CompleteSend() {
	q := (*qp)(o)
	if s := &q.queues.Send; s.At(s.Retired).Flags&verbs.Unsignaled != 0 && len(q.p.hooks.retire) == 0 {
		s.Retired++ // nobody sees it
		q.succeeded++
	} else if q.retireSend(verbs.StatusOK) != verbs.StatusOK {
		q.transport.Fail(q.Err())
	}
}

func (o *owner) CompleteReceive(wc verbs.Completion, solicited bool) {
	if q := (*qp)(o); q.retireReceive(&cqe{Completion: wc}, solicited) != verbs.StatusOK {
		q.transport.Fail(q.Err())
	}
}

func (o *owner) Ended(cause error, event verbs.EventType)      { (*qp)(o).end(cause, event) }
func (o *owner) NoReceive()                                    { (*qp)(o).hazard(HazardNoReceive) }
func (o *owner) SendsFirst()                                   { (*qp)(o).hazard(HazardSendFirst) }
func (o *owner) Log(level slog.Level, msg string, args ...any) { (*qp)(o).log(level, msg, args...) }

func (o *owner) Dropped() { (*qp)(o).hazard(HazardDropped) }

func (o *owner) Refuses() bool {
	for _, refuse := range o.p.hooks.refuse {
		if o.queues.HasReceive() && refuse((*qp)(o)) {
			return true
		}
	}
	return false
}

func (o *owner) Raise(event verbs.EventType) {
	o.dev.raise(verbs.Event{Type: event, QP: (*qp)(o)}, &o.object)
}

func (o *owner) FailSends(cause error) {
	q := (*qp)(o)
	if cause != nil {
		q.fabric.sendFailure = cause
		q.log(slog.LevelWarn, "send failed", "err", cause)
	}
	q.flushSends()
}

func (o *owner) Placing(b []byte) {
	for _, placing := range o.p.hooks.placing {
		placing(b)
	}
}

func (q *qp) observed() {
	for _, observed := range q.p.hooks.observed {
		observed(q)
	}
}

func (q *qp) hazard(h Hazard) {
	for i := range q.p.cfg.Hooks {
		if hazard := q.p.cfg.Hooks[i].Hazard; hazard != nil {
			hazard(q, h)
		}
	}
}

// retire counts a finished request, lets the hooks see it, and completes it
// unless it is to succeed in silence. It returns the status that the hooks left.
func (q *qp) retire(c *cq, e *cqe, signaled, solicited bool) verbs.Status {
	e.QP = q
	for _, hook := range q.p.hooks.retire {
		if status := hook(e.retired()); e.Status == verbs.StatusOK {
			e.Status = status
		}
	}
	if e.Status == verbs.StatusOK {
		q.succeeded++
	} else {
		q.noteFailure(e)
	}
	// Destroying or resetting a QP gives no completions.
	if e.Status == verbs.StatusOK && !signaled || q.ended && q.closed.Load() || q.silent {
		if e.recv {
			e.freed.Add(1)
		}
		return e.Status
	}
	if e.slots = 1; !e.recv {
		e.slots = q.queues.Send.Credit()
	}
	c.push(e, solicited)
	return e.Status
}

func (q *qp) noteFailure(e *cqe) {
	e.Completion = verbs.Completion{ID: e.ID, QP: q, Status: e.Status}
	if e.Status == verbs.StatusFlushed {
		q.flushed++
	} else {
		q.failed++
	}
	f := q.fabric
	if f != nil && f.State() == verbs.QPSendError && !e.recv {
		e.Cause = f.sendFailure
		return
	}
	// The cause must be there for whoever polls the failure.
	if !q.ended && !q.silent {
		cause := fmt.Errorf("work request %d was made to fail: %v", e.ID, e.Status)
		q.cause.CompareAndSwap(nil, &cause)
	}
	if f != nil && f.origin != forEndpoint {
		e.Cause = q.Err()
	}
}

// retireSend finishes the oldest send request.
func (q *qp) retireSend(status verbs.Status) verbs.Status {
	s := &q.queues.Send
	r := s.At(s.Retired)
	e := cqe{Completion: verbs.Completion{ID: r.ID, Op: r.Op, Status: status}, freed: &s.Freed, seq: s.Retired}
	if r.Kind.HasResponse() {
		e.Length = r.Length
	}
	s.Retired++
	return q.retire(q.sendCQ, &e, r.Flags&verbs.Unsignaled == 0, false)
}

// retireReceive finishes the current receive.
func (q *qp) retireReceive(e *cqe, solicited bool) verbs.Status {
	w := &q.queues
	e.ID, e.seq, e.recv, e.freed = w.Current.ID, w.Current.Seq, true, &w.Recv.Freed
	if w.Shared != nil {
		e.freed = &w.Shared.Freed
	}
	w.HasCurrent = false
	return q.retire(q.recvCQ, e, true, solicited)
}

func (q *qp) flushSends() {
	s := &q.queues.Send
	for s.Retired < s.Posted {
		q.retireSend(s.At(s.Retired).Status)
	}
	s.Started = s.Posted
}

// flushReceives leaves alone those of an SRQ that no message has taken.
func (q *qp) flushReceives() {
	for w := &q.queues; w.HasCurrent || w.Recv.Take(&w.Current); {
		q.retireReceive(&cqe{Completion: verbs.Completion{Status: w.Current.Status}}, false)
	}
}
