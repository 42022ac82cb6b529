//go:build ibverbs

package ibv

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/goiwarp/iwarp/verbs"
)

// An epoch is a QP's time from its creation, or a Reset, to the next Reset. News
// of a failure goes to the epoch that it is from, and so cannot end a later one.
type epoch struct {
	q    *qp
	addr verbs.QPAddr

	err         atomic.Pointer[error] // why it ended, if the QP has no endpoint
	fault       atomic.Pointer[error] // the first thing that the device found wrong
	lastReceive atomic.Bool           // the device takes no more from the SRQ
	resetting   atomic.Bool           // flushed work gives no completion
	drained     chan struct{}

	flushedSend, flushedRecv pendingCause
}

// begin starts an epoch. The work queues are locked, or not yet shared.
func (q *qp) begin(addr verbs.QPAddr) {
	e := &epoch{q: q, addr: addr, drained: make(chan struct{})}
	e.flushedSend, e.flushedRecv = pendingCause{epoch: e, send: true}, pendingCause{epoch: e}
	q.epoch.Store(e)
	q.send.state, q.recv.state = unconnected, running
	if q.cfg.Type == verbs.UD {
		q.send.state = running
	}
}

func load(p *atomic.Pointer[error]) error {
	if err := p.Load(); err != nil {
		return *err
	}
	return nil
}

func (e *epoch) Err() error {
	if e.q.ep != nil {
		return e.q.ep.Err()
	}
	return load(&e.err)
}

// end starts to flush the QP. A fault that the device has reported takes the
// place of cause. Once end returns, Err is set.
func (e *epoch) end(cause error) {
	switch q := e.q; {
	case q.ep != nil:
		q.ep.end(cause)
	case e.Err() == nil:
		q.mu.Lock()
		defer q.mu.Unlock()
		if e.Err() == nil {
			cause = cmp.Or(q.stop(), cause)
			q.abort()
			e.err.Store(&cause)
			q.drain()
		}
	}
}

func (e *epoch) blame(err error) { e.fault.CompareAndSwap(nil, &err) }

// fail ends the QP for a cause that the device gave. It does not block.
func (q *qp) fail(err error) {
	e := q.epoch.Load()
	e.blame(err)
	q.p.tasks.Go(func() { e.end(verbs.ErrDisconnected) })
}

var errStopped = errors.New("the device stopped the QP and gave no cause; check the keys and ranges of its work requests")

// stoppedItself ends a QP that has given a failed completion. A peer's
// disconnect does that too, but only on iWARP.
func (e *epoch) stoppedItself() {
	if e.q.dev.attr.Transport == verbs.IWARP {
		e.end(verbs.ErrDisconnected)
	} else {
		e.end(errStopped)
	}
}

// state is the QP's, or QPError once the epoch has ended.
func (e *epoch) state() (verbs.QPState, error) {
	q := e.q
	q.send.mu.Lock()
	defer q.send.mu.Unlock()
	switch {
	case q.send.state == destroyed:
		return 0, verbs.ErrClosed
	case e.Err() != nil:
		return verbs.QPError, nil
	case q.ep == nil:
		return q.query()
	// rdma_cm moves an endpoint's QP, in ways that differ by driver, and siw does not tell.
	case q.send.state == unconnected:
		return verbs.QPInit, nil
	}
	return verbs.QPReadyToSend, nil
}

// A pendingCause stands in a failed completion's Cause until Poll has let go of
// the CQ's lock, under which a QP cannot be ended.
type pendingCause struct {
	epoch  *epoch
	send   bool
	reason error // nil for flushed work
}

func (*pendingCause) Error() string { return "not known yet" }

func (e *epoch) flushed(op verbs.Opcode) *pendingCause {
	if op == verbs.OpRecv {
		return &e.flushedRecv
	}
	return &e.flushedSend
}

func (e *epoch) failed(op verbs.Opcode, reason error) *pendingCause {
	send := op != verbs.OpRecv
	if send || e.q.cfg.Type == verbs.RC {
		e.blame(reason)
	}
	return &pendingCause{e, send, reason}
}

// settle ends the QP unless it has outlived the failure, and gives the completion's Cause.
func (p *pendingCause) settle() error {
	e := p.epoch
	if e.q.cfg.Type != verbs.RC {
		switch state, err := e.state(); {
		case err != nil:
		case p.send && state == verbs.QPSendError:
			return cmp.Or(load(&e.fault), errStopped)
		case !p.send && p.reason != nil && state != verbs.QPError:
			return p.reason
		}
	}
	if p.reason != nil {
		e.blame(p.reason)
	}
	if e.stoppedItself(); e.q.ep != nil {
		return nil
	}
	return cmp.Or(p.reason, e.Err())
}

// usualCauses is what can be added to a status for which a device gives no detail.
func (q *qp) usualCauses(status verbs.Status) string {
	switch {
	case status == verbs.StatusRNRRetryExceeded:
		return "; the peer had no receive posted"
	case status != verbs.StatusRetryExceeded:
		return ""
	case q.ep != nil:
		return "; usually the peer has gone, or the network drops its packets"
	}
	return "; usually the peer's QP number, GID, LID or PSN is wrong, or the peer has not connected to this QP, " +
		"has failed or has gone, or the network drops packets of this MTU"
}
