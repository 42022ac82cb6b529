package emul

import (
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// A closure is a way to close the transport.
type closure uint8

const (
	// closeGently sends what has been framed and a FIN, and reads on for a while,
	// because closing with unread input sends a RST that can destroy them.
	closeGently closure = iota
	closeAtOnce         // the peer has gone
	closeReset
)

// An ending is why and how a QP ends.
type ending struct {
	cause     error
	how       closure
	terminate *rdmap.Terminate // to send last
	event     verbs.EventType  // 0 for none
	byPeer    bool             // it sent a Terminate
}

// end closes the connection and flushes all work. Only the first call counts.
// The receiver's and the sender's buffers are gone once it returns.
func (q *qp) end(e ending) {
	if q.ended {
		return
	}
	q.ended = true
	q.cause.CompareAndSwap(nil, &e.cause)
	cause := q.Err()
	if q.link != nil {
		q.stopTimers()
		q.closeLink(e)
		if errors.Is(cause, verbs.ErrDisconnected) {
			q.log(slog.LevelInfo, "disconnected")
		} else {
			q.log(slog.LevelWarn, "connection failed", "err", cause)
		}
	}
	q.flushSends()
	q.flushReceives()
	q.observed()
	if !q.closed.Load() {
		if e.event != 0 {
			q.dev.raise(verbs.Event{Type: e.event, QP: q, Err: cause}, &q.object)
		}
		if q.srq != nil {
			q.dev.raise(verbs.Event{Type: verbs.EventQPLastWR, QP: q}, &q.object)
		}
	}
	if q.ep != nil {
		q.ep.cancel(cause)
	}
}

// closeLink lets go of the connection, and sees to q.delivery.
func (q *qp) closeLink(e ending) {
	t := &q.tx
	patient := t.completed > 0 || q.sq.retired < q.sq.framed || t.source == fromQueue
	q.saveUnsent(e.how == closeGently)
	if e.terminate != nil {
		t.tail = t.enc.Append(t.tail, e.terminate.AppendSegment(nil))
		q.counters.Sent.count(rdmap.OpTerminate, 0, true)
	}
	tail := t.tail
	t.tail = nil

	// A peer that has ended the connection takes no more, so what it has is known now.
	if e.how != closeGently || e.byPeer {
		q.delivery.err = q.undelivered(e.cause)
	}
	if e.how != closeGently {
		q.link.abort(e.how == closeReset)
		return
	}
	q.counters.Sent.WireBytes += uint64(len(tail))
	c := &closer{tail: tail, broken: t.broken, remote: q.ep.remote, delivery: new(delivery)}
	c.written.Store(t.sent)
	if !e.byPeer {
		c.delivery, c.completed, c.patient = &q.delivery, t.completed, patient
		if e.terminate != nil {
			c.reported.Store(true) // the program learns of the failure from the QP
		}
		c.input = terminateScanner{on: e.terminate == nil && t.completed > 0, dec: q.rx.dec, skip: q.rx.restOfFPDU()}
	}
	q.link.linger(c)
}

// undelivered tells why completed work may be lost, on a connection that ends at once.
func (q *qp) undelivered(cause error) error {
	t := &q.tx
	switch unacked, known := q.link.unacked(); {
	case t.completed == 0:
	case !errors.Is(cause, verbs.ErrDisconnected):
		return fmt.Errorf("%w: %w", verbs.ErrUndelivered, cause)
	case known && q.p.cfg.Network == nil && t.sent-t.completed < uint64(unacked):
		return errClosedFirst(int64(unacked) - int64(t.sent-t.completed))
	}
	return nil
}

// disconnect ends the QP in good order, after sending what was only held.
func (q *qp) disconnect(cause error) {
	q.lock()
	defer q.unlock()
	if q.live() {
		q.transmit()
	}
	if q.live() && q.link.writing() && q.tx.broken == nil {
		q.frameRest()
	}
	q.end(ending{cause: cause})
}

// fail ends the QP for a cause that is found outside it.
func (q *qp) fail(cause error) {
	q.lock()
	defer q.unlock()
	q.failLocally(cause)
}

// failLocally ends the QP for a fault of this side.
func (q *qp) failLocally(cause error) {
	if !q.live() || q.opening.gated {
		q.end(ending{cause: cause, how: closeReset, event: verbs.EventQPFatal})
		return
	}
	t := &rdmap.Terminate{Cause: rdmap.ErrCatastrophic}
	q.end(ending{cause: localError{cause, terminateError(t.Cause, cause.Error(), false)}, terminate: t, event: verbs.EventQPFatal})
}

// A localError is a fault of this side, and the Terminate that told the peer.
type localError struct {
	cause     error
	terminate *verbs.TerminateError
}

func (e localError) Error() string   { return e.terminate.Error() }
func (e localError) Unwrap() []error { return []error{e.cause, e.terminate} }

func terminateError(c rdmap.Cause, reason string, remote bool) *verbs.TerminateError {
	return &verbs.TerminateError{Layer: verbs.TerminateLayer(c.Layer()), Type: c.Type(), Code: c.Code(), Remote: remote, Reason: reason}
}

func receivedTerminate(t *rdmap.Terminated) error {
	reason := "the peer ended the connection: " + t.Error()
	if t.Terminate.Cause == rdmap.CauseOf(mpa.ErrCRC) {
		reason += "; Linux siw reports this falsely when TCP cuts an FPDU's trailer, which --no-crc (CRC: CRCOff) avoids"
	}
	return terminateError(t.Terminate.Cause, reason, true)
}

// failRequest ends the QP because a send request cannot run.
func (q *qp) failRequest(r *request, status verbs.Status, err error) {
	r.status = status
	q.failLocally(fmt.Errorf("%v %d failed: %w", r.Op, r.ID, err))
}

// refuse ends the QP for an error in what the peer sent, or for its Terminate.
func (q *qp) refuse(err error) {
	if t, ok := errors.AsType[*rdmap.Terminated](err); ok {
		q.blame(&t.Terminate)
		q.end(ending{cause: receivedTerminate(t), event: verbs.EventQPFatal, byPeer: true})
		return
	}
	if errors.Is(err, rdmap.ErrBadTerminate) {
		q.end(ending{cause: fmt.Errorf("%w: %w", verbs.ErrConnectionLost, err), event: verbs.EventQPFatal, byPeer: true})
		return
	}
	f, ok := errors.AsType[*rdmap.Fault](err)
	if !ok {
		f = &rdmap.Fault{Terminate: rdmap.Terminate{Cause: rdmap.CauseOf(err)}, Reason: err.Error()}
	}
	event, cause := verbs.EventQPRequestError, f.Terminate.Cause
	if cause.Protection() {
		event = verbs.EventQPAccessError
	} else if cause.Layer() == rdmap.LayerMPA {
		event = verbs.EventQPFatal
	}
	q.end(ending{cause: terminateError(cause, f.Reason, false), terminate: &f.Terminate, event: event})
}

// blame gives a status to the Read or atomic that the peer's Terminate names.
// Other requests that reached the peer have succeeded already.
func (q *qp) blame(t *rdmap.Terminate) {
	if !t.HasHeader || t.Header.Tagged || t.Header.QN != rdmap.QueueRequest {
		return
	}
	named := func(r *request) bool {
		if !t.SIW {
			return r.msn == t.Header.MSN
		}
		// siw garbles the MSN, but not the rest of a Read Request.
		source := verbs.Remote{Addr: verbs.Addr(t.Request.SourceTO), RKey: verbs.RKey(t.Request.SourceSTag)}
		return t.HasRequest && r.Op == verbs.OpRead && r.Remote == source && r.length == t.Request.Size
	}
	for seq := q.sq.retired; seq < q.sq.framed; seq++ {
		if r := q.sq.slot(seq); r.awaiting && named(r) {
			if r.status = verbs.StatusRemoteInvalidRequest; t.Cause.Protection() {
				r.status = verbs.StatusRemoteAccess
			}
			return
		}
	}
}

// hungUp ends the QP because reading from the peer gave err.
func (q *qp) hungUp(err error, taps *taps) {
	err = endOfInput(err, q.tx.broken)
	clean := errors.Is(err, io.EOF)
	taps.peerClosed(err)
	switch {
	case !clean:
		err = lost(err)
	case q.rx.midFPDU() || q.stream.MidMessage():
		err = fmt.Errorf("%w: the peer closed in the middle of a message", verbs.ErrConnectionLost)
	default:
		q.end(ending{cause: verbs.ErrDisconnected, how: closeAtOnce})
		return
	}
	q.end(ending{cause: err, how: closeAtOnce, event: verbs.EventQPFatal})
}

// setupTerminate frames the Terminate with which an initiator refuses a Reply
// (RFC 6581 §8).
func setupTerminate(terms mpa.Terms, err error) []byte {
	enc := mpa.Encoder{CRC: terms.CRC, Markers: terms.SendMarkers}
	t := rdmap.Terminate{Cause: rdmap.CauseOf(err)}
	return enc.Append(nil, t.AppendSegment(nil))
}
