package ibconn

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/verbs"
)

// Attr is a QP's attributes, which take effect at the next Enter.
type Attr struct {
	Path             Path
	DestQP           ib.QPN
	RecvPSN, SendPSN ib.PSN
	QKey             uint32
	MTU              ib.MTU
	Access           verbs.Access
	Retries          ib.Retries
	RNRTimer         ib.RNRTimer
	NotifyDrained    bool
	IRD, ORD         int
}

// A QP is the transport of one queue pair.
type QP struct {
	*workq.Pair
	Attr
	dev     *Device
	mu      *progress.Mutex
	groups  []*progress.Group
	num     ib.QPN
	service ib.Service
	state   verbs.QPState

	envelope ib.EncodedEnvelope // of a connected QP's packets

	// Requests go out on one stream, and responses on that which brought the request.
	// They differ only between two QPs of one device.
	out, in, dedicated *stream
	// These are the streams that have the QP in a list, if any.
	requesterTurn, responderTurn, resumeBy, joined *stream
	joinedAt                                       uint32
	awaited                                        *route

	requester ib.Requester
	offset    uint32 // framed so far of the request Send.Started
	answered  uint32 // placed so far of the oldest Read's response
	reads     int    // Reads and atomics in progress
	drainTo   uint64 // in QPSendDrain, the first request that may not start
	dialedAt  uint64 // the first request that was posted after the awaited dial began
	copiedTo  uint64 // the first datagram that copyWaiting has not seen
	unframed  uint64 // bytes posted since the last turn
	stuck     bool   // the request Send.Started cannot be framed
	gone      error  // the stream was lost with requests on it
	retry     *time.Timer
	dests     []dest // of a UD QP's requests

	responder   ib.Responder
	peerAttempt uint8
	peerMTU     ib.MTU
	heard       bool
	ackOwed     bool
	write       target // of the Write in progress
	responses   ring.Queue[response]
	nak         *nak
	lastReceive time.Duration // when an unreliable message last took one

	scratch scratch
}

// NewQP returns a QP in QPReset. Share or Isolate must follow.
func (d *Device) NewQP(pair *workq.Pair, service ib.Service, depth int, groups []*progress.Group) *QP {
	q := &QP{Pair: pair, dev: d, groups: groups, service: service}
	q.MTU, q.requester.Attempt = PortMTU, uint8(rand.Uint32())
	if service == ib.UD {
		q.dests = make([]dest, depth)
	}
	return q
}

// Share gives the QP a number that leads to it, and returns its lock.
func (q *QP) Share() (*progress.Mutex, error) {
	q.mu = &q.dev.mu
	return q.mu, q.dev.number(q)
}

// Isolate gives the QP a lock of its own, for use with Dedicate alone.
func (q *QP) Isolate(num ib.QPN, mu *progress.Mutex) { q.num, q.mu = num, mu }

// A Manager hears what the peer of an rdma_cm connection does.
type Manager struct {
	// Ready follows the peer's Confirm.
	Ready func()
	// Left, if set, follows the end of the stream, which then does not end the QP.
	Left func(cause error)
}

// Dedicate has the QP use a transport whose rdma_cm setup has succeeded, and end with it.
func (q *QP) Dedicate(t *link.Transport, crc bool, m Manager) {
	s := q.dev.newStream(t, q.mu, crc)
	s.only, s.manager, q.dedicated, q.out, q.awaited = q, m, s, s, nil
	q.Owner.Log(slog.LevelInfo, "connected", "local", t.Local, "remote", t.Remote, "crc", crc)
	s.serves(q)
	s.watch()
}

// Confirm tells the peer of an rdma_cm connection that the QP is ready.
func (q *QP) Confirm() {
	if s := q.dedicated; s != nil && !s.closed {
		q.notify(s, ib.Ready, 0, "")
		s.link.Flush()
	}
}

// Destroy follows the QP's end.
func (q *QP) Destroy() {
	if d := q.dev; q.mu == &d.mu {
		d.numbers.release(q.num)
		d.multicast.leaveAll(q)
		for _, s := range d.streams {
			for _, g := range q.groups {
				s.leave(g)
			}
		}
	}
}

// Num is the QP's number.
func (q *QP) Num() ib.QPN { return q.num }

// State is the QP's state.
func (q *QP) State() verbs.QPState { return q.state }

// Draining reports whether a QP in QPSendDrain still has requests in progress.
func (q *QP) Draining() bool { return q.state == verbs.QPSendDrain && q.Send.Retired < q.drainTo }

// Enter changes the state by a step that verbs allows, other than to QPError. After a
// reset, the caller drops the work.
func (q *QP) Enter(to verbs.QPState) {
	from := q.state
	if q.state = to; q.service != ib.UD {
		envelope := q.envelopeFor(&q.Path)
		q.envelope = envelope.Encode()
	}
	switch {
	case to == verbs.QPReset:
		q.stop(nil)
		q.Attr, q.heard, q.responder = Attr{MTU: PortMTU}, false, ib.Responder{}
	case to == verbs.QPReadyToReceive:
		q.responder.Expect(q.RecvPSN)
		if q.service != ib.UD && q.dedicated == nil {
			// Now the peer is most likely to be running. A request finds any fault again.
			_, _ = q.dev.routeTo(&q.Path, q.DestQP)
		}
	case to == verbs.QPReadyToSend && from == verbs.QPReadyToReceive:
		q.requester.Start(q.SendPSN)
	case to == verbs.QPReadyToSend:
		q.resume()
	case to == verbs.QPSendDrain && from != to:
		q.drainTo = q.Send.Started + uint64(min(q.offset, 1))
		q.noteDrained()
	}
}

func (q *QP) envelopeFor(path *Path) ib.Envelope {
	return ib.Envelope{
		GRH: path.GRH, Global: path.Global, ServiceLevel: path.ServiceLevel, SourceQP: q.num, MTU: q.MTU,
		NoRNRRetry: q.Retries.RNRMax == 0,
	}
}

func (q *QP) noteDrained() {
	if q.state == verbs.QPSendDrain && q.NotifyDrained && !q.Draining() {
		q.NotifyDrained = false
		q.Owner.Raise(verbs.EventQPDrained)
	}
}

// AllowsReads reports whether the ORD lets any Read or atomic start.
func (q *QP) AllowsReads() bool { return q.ORD > 0 }

// Flush transmits what has been posted, without holding any of it.
func (q *QP) Flush() { q.resume() }

// ReceivePosted lets a message that waits for a receive go on.
func (q *QP) ReceivePosted() {
	if s := q.joined; s != nil && s.rx.paused {
		s.resume()
	}
}

// Peek receives what has come, for a caller that polls memory.
func (q *QP) Peek() {
	if s := q.joined; s != nil && !s.closed {
		s.link.Peek()
	}
}

// Disconnect ends the QP in good order, after sending what was only held.
func (q *QP) Disconnect(cause error) {
	if s := q.out; s != nil && !s.closed {
		s.link.Flush()
	}
	q.finish(cause, 0, nil)
}

// Fail ends the QP for a fault of this side.
func (q *QP) Fail(cause error) { q.end(cause, verbs.EventQPFatal) }

// Reset ends the QP as a device that has failed does.
func (q *QP) Reset(cause error) { q.end(cause, 0) }

// disconnected handles the peer's disconnect request.
func (q *QP) disconnected(reason []byte) {
	cause := verbs.ErrDisconnected
	if len(reason) > 0 {
		cause = fmt.Errorf("%w: the peer's QP failed: %s", verbs.ErrConnectionLost, peerText(reason))
	}
	s := q.dedicated
	s.close()
	q.peerLeft(s, cause, 0)
}

var errPeerLeft = errors.New("the peer has disconnected or gone")

// peerLeft follows the end of the QP's own stream.
func (q *QP) peerLeft(s *stream, cause error, event verbs.EventType) {
	if s.manager.Left == nil || q.dedicated != s {
		q.end(cause, event)
		return
	}
	s.manager.Left(cause)
	q.dedicated, q.gone = nil, errPeerLeft
	q.lost(s, errPeerLeft)
}

// end puts the QP in the error state because of a failure.
func (q *QP) end(cause error, event verbs.EventType) { q.finish(cause, event, cause) }

func (q *QP) finish(cause error, event verbs.EventType, failure error) {
	if q.state != verbs.QPError {
		q.state = verbs.QPError
		q.stop(failure)
		q.Owner.Ended(cause, event)
	}
}

// stop sends the peer what it is owed, and lets go of the streams.
func (q *QP) stop(failure error) {
	in, dedicated := q.in, q.dedicated
	if in != nil && !in.closed {
		q.answerLast(in)
	}
	if dedicated != nil && !dedicated.closed {
		var reason string
		if failure != nil && !errors.Is(failure, verbs.ErrDisconnected) {
			reason = failure.Error()
		}
		q.notify(dedicated, ib.Disconnected, 0, reason)
	}
	q.rewind()
	q.dropResponses()
	q.out, q.in, q.dedicated, q.requesterTurn, q.resumeBy, q.awaited, q.gone = nil, nil, nil, nil, nil, nil, nil
	q.lastReceive = 0
	switch {
	case dedicated != nil:
		dedicated.close()
	case in != nil && !in.closed:
		in.link.Flush()
	}
}

// lost follows the end of a stream. That does not end a QP: as on hardware, its
// next request finds that the peer has gone.
func (q *QP) lost(s *stream, cause error) {
	if q.in == s {
		q.in = nil
		nak := q.nak
		if q.dropResponses(); nak != nil && nak.cause != nil {
			q.end(nak.cause, nak.event)
		}
		q.responder.Expect(q.responder.Start)
	}
	if q.out != s {
		return
	}
	q.out, q.requesterTurn = nil, nil
	// Nothing tells which of the requests on their way were carried out.
	if q.service == ib.RC && (q.Send.Retired < q.Send.Started || q.offset > 0) {
		q.gone = cause
		q.rewind()
	}
	q.resume()
}
