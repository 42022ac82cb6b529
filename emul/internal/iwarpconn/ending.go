package iwarpconn

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/workq"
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

// end closes the connection and has the QP flush its work. Only the first call
// counts. The receiver's and the sender's buffers are gone once it returns.
func (c *Conn) end(e ending) {
	if c.ended {
		return
	}
	c.ended = true
	c.stopTimers()
	c.closeLink(e)
	c.trim()
	c.Owner.Ended(e.cause, e.event)
}

// closeLink lets go of the connection, and sees to c.Delivery.
func (c *Conn) closeLink(e ending) {
	t, r := &c.tx, &c.rx
	patient := t.completed > 0 || c.Send.Retired < c.Send.Started || t.source == fromQueue
	c.saveUnsent(e.how == closeGently)
	if e.terminate != nil {
		fpdu := t.enc.Append(nil, e.terminate.AppendSegment(nil))
		t.tail = append(t.tail, fpdu...)
		c.Sent.WireBytes += uint64(len(fpdu))
		count(&c.Sent, rdmap.OpTerminate, 0, true)
	}
	closer := &link.Closer{Tail: t.tail, Broken: t.broken, Written: t.sent}
	t.tail = nil

	switch {
	case e.how != closeGently || e.byPeer: // the peer takes no more, so what it has is known now
		c.Delivery.Err = c.undelivered(e.cause)
	case e.terminate != nil:
		c.Delivery.Reported.Store(true) // the program learns of the failure from the QP
		fallthrough
	default:
		closer.Delivery, closer.Completed, closer.Patient = &c.Delivery, t.completed, patient
		if e.terminate == nil && t.completed > 0 {
			closer.Input = &terminateScanner{dec: r.dec, skip: r.restOfFPDU()}
			closer.Input.Scan(r.Unread())
		}
	}
	if e.how != closeGently {
		c.link.Abort(e.how == closeReset)
		return
	}
	c.link.Close(closer)
}

// undelivered tells why completed work may be lost, on a connection that ends at once.
func (c *Conn) undelivered(cause error) error {
	t := &c.tx
	if t.completed == 0 {
		return nil
	}
	if !errors.Is(cause, verbs.ErrDisconnected) {
		return fmt.Errorf("%w: %w", verbs.ErrUndelivered, cause)
	}
	if unacked, known := c.link.Unacked(); known && t.sent-t.completed < uint64(unacked) {
		return link.ClosedFirst(int64(unacked) - int64(t.sent-t.completed))
	}
	return nil
}

// Disconnect ends the connection in good order, after sending what was only held.
func (c *Conn) Disconnect(cause error) {
	if !c.ended {
		c.transmit()
	}
	if !c.ended && c.link.Writing() && c.tx.broken == nil {
		c.frameRest()
	}
	c.end(ending{cause: cause})
}

// Reset ends the connection as a device that has failed does.
func (c *Conn) Reset(cause error) { c.end(ending{cause: cause, how: closeReset}) }

// Fail ends the connection for a fault of this side.
func (c *Conn) Fail(cause error) {
	if c.opening.gated {
		c.end(ending{cause: cause, how: closeReset, event: verbs.EventQPFatal})
		return
	}
	t := &rdmap.Terminate{Cause: rdmap.ErrCatastrophic}
	c.end(ending{cause: localError{cause, terminateError(t.Cause, cause.Error(), false)}, terminate: t, event: verbs.EventQPFatal})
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
func (c *Conn) failRequest(r *workq.Request, status verbs.Status, err error) {
	r.Status = status
	c.Fail(fmt.Errorf("%v %d failed: %w", r.Op, r.ID, err))
}

// refuse ends the QP for an error in what the peer sent, or for its Terminate.
func (c *Conn) refuse(err error) {
	if t, ok := errors.AsType[*rdmap.Terminated](err); ok {
		c.blame(&t.Terminate)
		c.end(ending{cause: receivedTerminate(t), event: verbs.EventQPFatal, byPeer: true})
		return
	}
	if errors.Is(err, rdmap.ErrBadTerminate) {
		c.end(ending{cause: fmt.Errorf("%w: %w", verbs.ErrConnectionLost, err), event: verbs.EventQPFatal, byPeer: true})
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
	c.end(ending{cause: terminateError(cause, f.Reason, false), terminate: &f.Terminate, event: event})
}

// blame gives a status to the Read or atomic that the peer's Terminate names.
// Other requests that reached the peer have succeeded already.
func (c *Conn) blame(t *rdmap.Terminate) {
	if !t.HasHeader || t.Header.Tagged || t.Header.QN != rdmap.QueueRequest {
		return
	}
	named := func(r *workq.Request) bool {
		if !t.SIW {
			return ddp.MSN(r.Number) == t.Header.MSN
		}
		// siw garbles the MSN, but not the rest of a Read Request.
		source := verbs.Remote{Addr: verbs.Addr(t.Request.SourceTO), RKey: verbs.RKey(t.Request.SourceSTag)}
		return t.HasRequest && r.Op == verbs.OpRead && r.Remote == source && r.Length == t.Request.Size
	}
	for seq := c.Send.Retired; seq < c.Send.Started; seq++ {
		if r := c.Send.At(seq); r.Awaiting && named(r) {
			if r.Status = verbs.StatusRemoteInvalidRequest; t.Cause.Protection() {
				r.Status = verbs.StatusRemoteAccess
			}
			return
		}
	}
}

// hungUp ends the QP because reading from the peer gave err.
func (c *Conn) hungUp(err error) {
	err = link.EndOfInput(err, c.tx.broken)
	clean := errors.Is(err, io.EOF)
	switch {
	case !clean:
		err = link.Lost(err)
	case c.rx.midFPDU() || c.stream.MidMessage():
		err = fmt.Errorf("%w: the peer closed in the middle of a message", verbs.ErrConnectionLost)
	default:
		c.end(ending{cause: verbs.ErrDisconnected, how: closeAtOnce})
		return
	}
	c.end(ending{cause: err, how: closeAtOnce, event: verbs.EventQPFatal})
}

// RefuseReply closes a transport with the Terminate by which an initiator refuses a
// Reply (RFC 6581 §8), without waiting for the peer. It returns that as an error.
func RefuseReply(t *link.Transport, terms mpa.Terms, reason error) error {
	enc := mpa.Encoder{CRC: terms.CRC, Markers: terms.SendMarkers}
	terminate := rdmap.Terminate{Cause: rdmap.CauseOf(reason)}
	_ = t.Conn.SetDeadline(time.Time{}) // the write will find any fault
	t.Close(&link.Closer{Tail: enc.Append(nil, terminate.AppendSegment(nil))})
	return terminateError(terminate.Cause, reason.Error(), false)
}
