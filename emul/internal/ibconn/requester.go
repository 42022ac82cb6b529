package ibconn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// So many posts of a burst, or bytes, may gather for one system call. The last post
// should still fit the batch, or its end would need a call of its own.
const (
	holdRequests = 128
	holdBytes    = batchBytes - ib.MaxPayload
)

// Posted transmits requests that have just been posted with the given bytes of data:
// now, or in a burst soon.
func (q *QP) Posted(bytes uint64) {
	s := q.advance()
	if q.awaited != nil && q.service == ib.UD {
		q.copyWaiting()
	}
	if s == nil || s.closed {
		return
	}
	q.unframed += bytes
	s.link.Post(q.burstIsDue() || s.tx.box != nil && s.tx.box.full())
}

// burstIsDue reports whether no more posts should gather. A program that signals only
// some requests waits for those, and can post others while their acknowledgement comes.
func (q *QP) burstIsDue() bool {
	s := &q.Send
	waiting := s.Posted - s.Started
	return waiting >= holdRequests || q.unframed >= holdBytes || s.Full() ||
		waiting > 1 && s.At(s.Posted-1).Flags&verbs.Unsignaled == 0 && s.At(s.Posted-2).Flags&verbs.Unsignaled != 0
}

// resume goes on with whatever had to wait.
func (q *QP) resume() {
	if n := q.nak; n != nil && n.sent {
		q.end(n.cause, n.event)
	} else if s := q.advance(); s != nil && !s.closed {
		s.link.Flush()
	}
}

// next is the request to work on, unless there is none or it must wait.
func (q *QP) next() *workq.Request {
	s := &q.Send
	if s.Started == s.Posted || q.retry != nil || q.state != verbs.QPReadyToSend && (q.state != verbs.QPSendDrain || s.Started >= q.drainTo) {
		return nil
	}
	r := s.At(s.Started)
	switch {
	case s.Retired == s.Started:
	case q.stuck: // the requests before it get their chance to succeed first
		return nil
	case q.offset > 0:
	// A local request could revoke what an earlier one needs for a retry.
	case r.Kind == check.Local, q.requester.Probing(), !q.requester.HasRoom(q.packets(r)),
		r.Flags&verbs.Fence != 0 && q.reads > 0, r.Kind.HasResponse() && q.reads >= q.ORD:
		return nil
	}
	return r
}

func (q *QP) packets(r *workq.Request) uint32 { return q.MTU.Packets(r.Length) }

// advance runs the requests that need no turn on a stream, and asks for one for the
// rest. It returns the stream that now has something to write. No region may be pinned.
func (q *QP) advance() *stream {
	if q.service != ib.RC {
		return q.sendUnreliable()
	}
	for r := q.next(); r != nil; r = q.next() {
		if q.stuck || r.Kind == check.Local {
			q.stuck = false
			q.prepare(r)
			continue
		}
		if q.out == nil && !q.findStream() {
			return nil
		}
		s := q.out
		s.serves(q)
		s.schedule(q, false)
		s.tx.urgent = true
		return s
	}
	return nil
}

// prepare checks the memory of the oldest request, or runs it if it is local. It
// reports whether there is a message to send.
func (q *QP) prepare(r *workq.Request) bool {
	if status, err := q.Prepare(r); err != nil {
		q.failRequest(r, status, err)
		return false
	}
	if r.Kind == check.Local {
		q.Send.Started++
		q.Owner.CompleteSend()
	}
	return r.Kind != check.Local
}

func (q *QP) findStream() bool {
	if q.gone != nil {
		q.unanswered(ib.RefusedForGood, q.gone, 0)
		return false
	}
	switch r, err := q.dev.routeTo(&q.Path, q.DestQP); {
	case err != nil:
		q.unanswered(ib.RefusedForGood, err, 0)
	case r.stream == nil:
		r.await(q)
	default:
		q.out = r.stream
	}
	return q.out != nil
}

// unreachable follows a dial that failed after waited.
func (q *QP) unreachable(cause error, waited time.Duration) {
	if q.service == ib.RC {
		q.unanswered(ib.RefusedForGood, cause, waited)
	} else {
		q.dropUnreachable(cause)
	}
}

var operations = [...]ib.Operation{
	verbs.OpSend: ib.SendOnly, verbs.OpSendImm: ib.SendOnlyImm, verbs.OpSendInvalidate: ib.SendOnlyInvalidate,
	verbs.OpWrite: ib.WriteOnly, verbs.OpWriteImm: ib.WriteOnlyImm, verbs.OpRead: ib.ReadRequest,
	verbs.OpFetchAdd: ib.FetchAdd, verbs.OpCmpSwap: ib.CmpSwap,
}

// nextPacket fills in the headers of the next packet of a request, and returns the size
// of its payload.
func (q *QP) nextPacket(p *ib.Packet, r *workq.Request) (n int) {
	p.Opcode, p.DestQP, p.PSN = q.service.Op(operations[r.Op]), q.DestQP, q.requester.Next
	p.Addr, p.RKey, p.Length, p.Imm = uint64(r.Remote.Addr), uint32(r.Remote.RKey), r.Length, uint32(r.Imm())|uint32(r.Invalidate())
	last := true
	switch r.Kind {
	case check.Data:
		n = int(min(r.Length-q.offset, ib.MaxPayload))
		last = q.offset+uint32(n) == r.Length
		p.Opcode = p.Opcode.Part(q.offset == 0, last)
	case check.Atomic:
		_, p.Data, _, p.Compare, _ = r.Atomic()
	}
	p.AckRequest, p.Solicited = last && q.service == ib.RC, last && r.Flags&verbs.Solicited != 0 && check.Op(r.Op).UsesReceive
	return n
}

// framed moves on past a packet with n bytes of payload, and reports whether it was the
// request's last.
func (q *QP) framed(r *workq.Request, n int) bool {
	if r.Kind.HasResponse() {
		q.reads++
		q.requester.Take(q.packets(r))
	} else if q.requester.Take(q.MTU.Packets(uint32(n))); q.offset+uint32(n) < r.Length {
		q.offset += uint32(n)
		return false
	}
	q.offset = 0
	q.Send.Started++
	return true
}

// frameRequests is a turn of the requester. It reports whether it wants another.
func (q *QP) frameRequests(s *stream) bool {
	var p ib.Packet
	q.unframed = 0
	q.envelope.SetAttempt(q.requester.Attempt)
	for r, bytes := q.next(), 0; r != nil; r = q.next() {
		if bytes >= ib.MaxPayload || s.box().full() {
			return true
		}
		n := q.nextPacket(&p, r)
		q.stuck = r.Kind == check.Local
		if !q.stuck && q.offset == 0 && (r.Kind != check.Data || uint32(n) < r.Length) { // else putData checks it all
			_, err := q.Prepare(r)
			q.stuck = err != nil
		}
		// The box may hold regions, so what ends the QP or revokes a key waits for advance.
		if q.stuck = q.stuck || s.putData(q, &q.envelope, &p, r, n, r.Flags&verbs.Inline == 0) != nil; q.stuck {
			s.resumeLater(q)
			return false
		}
		q.framed(r, n)
		bytes += ib.EnvelopeLen + n
	}
	return false
}

// onResponse handles an acknowledgement, a refusal, or the answer to a Read or atomic.
func (q *QP) onResponse(e *ib.Envelope, p *ib.Packet) {
	if q.state < verbs.QPReadyToSend || e.Attempt != q.requester.Attempt || !q.requester.Outstanding(p.PSN) || q.retry != nil || q.gone != nil {
		return
	}
	if e.Refusal != 0 {
		q.unanswered(e.Refusal, errors.New(peerText(p.Payload)), 0)
		return
	}
	t := p.Opcode.Traits()
	plain := !t.Has(ib.IsRead | ib.IsAtomic)
	// Any response acknowledges the packets before it (§9.7.5.1.2).
	acked := p.PSN.Since(q.requester.Oldest)
	if plain && p.Syndrome.IsAck() {
		acked++
	}
	s := &q.Send
	for s.Retired < s.Started && s.At(s.Retired).Kind == check.Data && q.packets(s.At(s.Retired)) <= acked {
		acked -= q.packets(s.At(s.Retired))
		q.complete()
	}
	switch r := s.At(s.Retired); {
	case q.state == verbs.QPError:
	case plain && !p.Syndrome.IsAck():
		q.onNak(r, p)
	case !plain:
		q.onAnswer(r, p, acked)
	case acked > 0 && r.Kind != check.Data:
		q.failRequest(r, verbs.StatusBadResponse, errors.New("the peer acknowledged it without a response"))
	}
	if out := q.advance(); out != nil && !out.rx.digesting && !out.closed {
		out.link.Flush()
	}
}

// complete retires the oldest request.
func (q *QP) complete() {
	q.requester.Complete(q.packets(q.Send.At(q.Send.Retired)))
	q.Owner.CompleteSend()
	q.noteDrained()
}

// onAnswer places a response that is for the packet skipped PSNs into the request.
func (q *QP) onAnswer(r *workq.Request, p *ib.Packet, skipped uint32) {
	t, data := p.Opcode.Traits(), p.Payload
	if t.Has(ib.IsAtomic) {
		data = binary.NativeEndian.AppendUint64(q.scratch.word[:0], p.Data)
	}
	end := uint64(q.answered) + uint64(len(data))
	if !r.Kind.HasResponse() || t.Has(ib.IsAtomic) != (r.Kind == check.Atomic) || t.Has(ib.First) != (q.answered == 0) ||
		uint64(skipped)*uint64(q.MTU.Bytes()) != uint64(q.answered) || end > uint64(r.Length) || t.Has(ib.Last) != (end == uint64(r.Length)) {
		q.failRequest(r, verbs.StatusBadResponse, fmt.Errorf("the peer answered with %v, PSN %v and %d bytes", p.Opcode, p.PSN, len(data)))
		return
	}
	if err := q.scatter(r, q.answered, data); err != nil {
		q.failRequest(r, verbs.StatusLocalProtection, err)
		return
	}
	if q.answered = uint32(end); t.Has(ib.Last) {
		q.answered = 0
		q.reads--
		q.complete()
	}
}

func (q *QP) onNak(r *workq.Request, p *ib.Packet) {
	status := verbs.StatusRemoteOperation
	switch wait, rnr := p.Syndrome.RNRTimer(); {
	case rnr:
		q.rewind()
		if pause, retry := q.requester.NoReceive(q.dev.now(), q.Retries, wait); retry {
			q.pause(pause)
			return
		}
		q.failRequest(r, verbs.StatusRNRRetryExceeded,
			fmt.Errorf("the peer had no receive posted, and the RNR retry count is %d", q.Retries.RNRMax))
		return
	case p.Syndrome == ib.NakInvalidRequest:
		status = verbs.StatusRemoteInvalidRequest
	case p.Syndrome == ib.NakAccess:
		status = verbs.StatusRemoteAccess
	}
	q.failRequest(r, status, fmt.Errorf("the peer refused it: %s", peerText(p.Payload)))
}

// unanswered retries the oldest request, or fails it as hardware does after a silence.
func (q *QP) unanswered(why ib.Refusal, cause error, waited time.Duration) {
	q.rewind()
	if pause, retry := q.requester.Unanswered(q.dev.now(), waited, q.Retries, why); retry {
		q.pause(pause)
		return
	}
	q.failRequest(q.Send.At(q.Send.Retired), verbs.StatusRetryExceeded,
		fmt.Errorf("no answer from QP %v at %s: %w", q.DestQP, q.Path.dest(), cause))
}

func (p *Path) dest() string {
	if p.Global {
		return "GID " + verbs.GID(p.Dest).String()
	}
	return fmt.Sprintf("LID %#x", lidOf(p.Dest))
}

// rewind makes the oldest request the next to be framed.
func (q *QP) rewind() {
	q.Send.Started, q.offset, q.answered, q.reads, q.stuck = q.Send.Retired, 0, 0, 0, false
	if q.retry != nil {
		q.retry.Stop()
		q.retry = nil
	}
}

func (q *QP) pause(d time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.retry == timer {
			q.retry = nil
			q.resume()
		}
	})
	q.retry = timer
}

// failRequest fails the oldest request. That ends an RC QP, and stops the sends of any other.
func (q *QP) failRequest(r *workq.Request, status verbs.Status, err error) {
	r.Status, err = status, fmt.Errorf("%v %d failed: %w", r.Op, r.ID, err)
	if q.service == ib.RC {
		q.end(err, 0)
		return
	}
	q.state = verbs.QPSendError
	q.rewind()
	q.Owner.FailSends(err)
}
