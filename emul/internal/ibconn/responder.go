package ibconn

import (
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// A fault is why a responder does not carry out a request.
type fault struct {
	syndrome ib.Syndrome
	err      error
	// receive, if not 0, is the status for the receive that the message was filling.
	receive verbs.Status
}

func invalid(err error) *fault { return &fault{syndrome: ib.NakInvalidRequest, err: err} }
func denied(err error) *fault  { return &fault{syndrome: ib.NakAccess, err: err} }

var noReceive = &fault{syndrome: ib.RNR, err: errors.New("no receive was posted")}

// onRequest carries out a packet from the QP's peer, or refuses it.
func (q *QP) onRequest(s *stream, e *ib.Envelope, p *ib.Packet) {
	if !q.heard {
		if q.heard = true; q.state == verbs.QPReadyToReceive && q.service != ib.UD {
			q.Owner.Raise(verbs.EventQPEstablished)
		}
	}
	switch q.service {
	case ib.UD:
		q.onDatagram(e, p)
	case ib.UC:
		q.onUnreliable(s, e, p)
	default:
		q.onReliable(s, e, p)
	}
}

func (q *QP) onReliable(s *stream, e *ib.Envelope, p *ib.Packet) {
	r := &q.responder
	if r.Drops(e) || q.nak != nil && q.nak.cause != nil {
		return
	}
	// Each change of stream leaves a turn behind.
	if q.in != s && q.in != nil && s.tx.turns.Len() > maxStaleTurns {
		s.lose(errUnread, true)
		return
	}
	// A NAK that still waits is of an attempt that the peer has given up.
	q.in, q.peerAttempt, q.peerMTU, q.nak = s, e.Attempt, e.MTU, nil
	if p.PSN != r.Expected {
		reason := fmt.Sprintf("the PSNs differ: the peer expects %v, and this side sent %v", r.Expected, p.PSN)
		r.Refuse(e)
		q.answer(s, &nak{psn: p.PSN, refusal: ib.RefusedForGood, reason: reason})
		return
	}
	switch f := q.execute(s, e, p); f {
	case nil:
	case noReceive:
		if r.Refuse(e); e.NoRNRRetry && !q.HasReceive() {
			q.Owner.NoReceive()
		}
		q.answer(s, &nak{psn: r.Start, syndrome: ib.RNR | ib.Syndrome(q.RNRTimer)})
	default:
		q.answer(s, q.fatal(p.PSN, f))
		// Earlier Reads still get their data.
		if q.responses.Len() == 0 {
			q.end(q.nak.cause, q.nak.event)
		}
	}
}

// fatal is the NAK of a fault that ends the QP.
func (q *QP) fatal(psn ib.PSN, f *fault) *nak {
	n := &nak{psn: psn, syndrome: f.syndrome, reason: f.err.Error(), cause: fmt.Errorf("refused the peer's request: %w", f.err)}
	switch {
	case f.receive != 0: // its completion tells the program
		q.Current.Status = f.receive
	case f.syndrome == ib.NakAccess:
		n.event = verbs.EventQPAccessError
	default:
		n.event = verbs.EventQPRequestError
	}
	return n
}

// execute carries out a packet that has the expected PSN.
func (q *QP) execute(s *stream, e *ib.Envelope, p *ib.Packet) (f *fault) {
	r, t := &q.responder, p.Opcode.Traits()
	if err := r.Check(p, q.MTU, e.MTU); err != nil {
		return invalid(err)
	}
	wc := verbs.Completion{Op: verbs.OpRecv, Length: r.Offset + uint32(len(p.Payload))}
	switch {
	case t.Has(ib.IsSend):
		f = q.takeSend(p, &wc)
	case t.Has(ib.IsWrite):
		f, wc.Op, s.rx.busy = q.takeWrite(p), verbs.OpRecvImm, s.rx.busy || !t.Has(ib.HasImm)
	default:
		f, s.rx.busy, s.tx.urgent = q.takeRead(p), true, true
	}
	if f != nil {
		return f
	}
	r.Accept(p, e.MTU)
	if s.rx.unacked += len(p.Payload); !t.Has(ib.Last) {
		return nil
	}
	completes := t.Has(ib.IsSend | ib.HasImm)
	if q.service == ib.RC {
		q.ackOwed, s.rx.unacked = t.Has(ib.HasData), s.rx.unacked+messageCost
		s.schedule(q, true)
		// The hold must begin before the program can see the message and go to sleep.
		s.rx.held = s.rx.held || completes && s.link.Hold(true)
	}
	if completes {
		q.completeReceive(&wc, p)
	}
	return nil
}

func (q *QP) completeReceive(wc *verbs.Completion, p *ib.Packet) {
	if p.Opcode.Traits().Has(ib.HasImm) {
		wc.HasImm, wc.Imm = true, uint64(p.Imm)
	}
	if q.service != ib.RC {
		q.lastReceive = q.dev.now()
	}
	q.Owner.CompleteReceive(*wc, p.Solicited)
}

func (q *QP) takeReceive() bool { return !q.Owner.Refuses() && q.TakeReceive() }

func (q *QP) takeSend(p *ib.Packet, wc *verbs.Completion) *fault {
	t := p.Opcode.Traits()
	if t.Has(ib.First) && !q.takeReceive() {
		return noReceive
	}
	if f := q.fillReceive(q.responder.Offset, p.Payload); f != nil || !t.Has(ib.HasIETH) {
		return f
	}
	wc.Invalidated, wc.InvalidatedKey = true, verbs.RKey(p.Imm)
	if err := q.Memory.Invalidate(wc.InvalidatedKey, true); err != nil {
		return denied(fmt.Errorf("key %#x cannot be invalidated: %w", p.Imm, err))
	}
	return nil
}

func (q *QP) fillReceive(offset uint32, data []byte) *fault {
	if uint64(offset)+uint64(len(data)) > uint64(q.Current.Size) {
		return &fault{ib.NakInvalidRequest, fmt.Errorf("the message is longer than its receive of %d bytes", q.Current.Size), verbs.StatusLocalLength}
	}
	if err := q.scatter(nil, offset, data); err != nil {
		return &fault{ib.NakOperation, fmt.Errorf("its receive cannot be used: %w", err), verbs.StatusLocalProtection}
	}
	return nil
}

func (q *QP) allows(need verbs.Access) *fault {
	if q.Access&need == 0 {
		return invalid(fmt.Errorf("the QP's access flags do not allow %v", need))
	}
	return nil
}

func (q *QP) takeWrite(p *ib.Packet) *fault {
	t := p.Opcode.Traits()
	if t.Has(ib.First) {
		if f := q.allows(verbs.RemoteWrite); f != nil {
			return f
		}
		q.write = target{p.Addr, verbs.RKey(p.RKey), p.Length}
	}
	if n := uint32(len(p.Payload)); n > q.write.left || t.Has(ib.Last) != (n == q.write.left) {
		return invalid(errors.New("a Write is not as long as its header says"))
	}
	if t.Has(ib.HasImm) && !q.takeReceive() {
		return noReceive
	}
	if err := q.placeWrite(p.Payload); err != nil {
		return denied(err)
	}
	return nil
}

// takeRead queues the response to a Read, or to an atomic, which it carries out at once.
func (q *QP) takeRead(p *ib.Packet) *fault {
	const word = 8
	r := response{psn: p.PSN, source: target{p.Addr, verbs.RKey(p.RKey), p.Length}, atomic: p.Opcode.Traits().Has(ib.IsAtomic)}
	need := verbs.RemoteRead
	if r.atomic {
		need, r.source.left = verbs.RemoteAtomic, word
	}
	switch f := q.allows(need); {
	case f != nil:
		return f
	case q.responses.Len() >= q.IRD:
		return invalid(fmt.Errorf("more Reads and atomics are in progress than the responder's IRD (max_dest_rd_atomic) of %d", q.IRD))
	case r.atomic && p.Addr%word != 0:
		return invalid(fmt.Errorf("an atomic's address %#x is not a multiple of 8", p.Addr))
	case r.source.left > 0:
		b, err := q.pin(&r.source, need)
		if err != nil {
			return denied(err)
		}
		if r.atomic {
			r.original = q.update(b, p)
		}
		q.unpin()
	}
	*q.responses.Push() = r
	return nil
}

func (q *QP) update(word []byte, p *ib.Packet) uint64 {
	if q.Watched {
		q.Owner.Placing(word)
	}
	return memory.Update(word, func(old uint64) uint64 {
		switch {
		case p.Opcode.Operation() == ib.FetchAdd:
			return old + p.Data
		case old == p.Compare:
			return p.Data
		}
		return old
	})
}
