package ibconn

import (
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// A responder answers in order: the Reads and atomics that it has taken, and then one
// acknowledgement for all else, or a NAK.

// A response is what a Read or atomic is still owed.
type response struct {
	source   target
	original uint64
	psn      ib.PSN
	atomic   bool
	begun    bool
}

// A nak is a negative answer that has yet to be sent.
type nak struct {
	psn      ib.PSN
	syndrome ib.Syndrome
	refusal  ib.Refusal // in place of the syndrome
	reason   string
	// cause, if set, ends the QP once the NAK has been sent.
	cause error
	event verbs.EventType
	sent  bool
}

func (q *QP) answer(s *stream, n *nak) {
	q.nak, s.tx.urgent = n, true
	s.schedule(q, true)
}

// frameResponse is a turn of the responder. It reports whether it wants another.
func (q *QP) frameResponse(s *stream) bool {
	q.envelope.SetAttempt(q.peerAttempt)
	if q.responses.Len() == 0 {
		if q.acknowledge(s); q.nak != nil {
			s.resumeLater(q) // which ends it
		}
		return false
	}
	r := q.responses.At(0)
	p := ib.Packet{Opcode: ib.RC.Op(ib.AtomicAcknowledge), DestQP: q.DestQP, PSN: r.psn, Syndrome: ib.Ack, MSN: q.responder.MSN, Data: r.original}
	if !r.atomic {
		if r.source.left > 0 {
			b, err := q.pin(&r.source, verbs.RemoteRead)
			if err != nil {
				n := q.fatal(r.psn, denied(err))
				q.dropResponses()
				q.nak = n
				return true
			}
			p.Payload = b[:min(len(b), ib.MaxPayload)]
		}
		n := len(p.Payload)
		r.source.advance(n)
		p.Opcode = ib.RC.Op(ib.ReadResponseOnly).Part(!r.begun, r.source.left == 0)
		r.begun, r.psn = true, r.psn.Add(q.peerMTU.Packets(uint32(n)))
	}
	// The owner may change a Read's bytes at any time, so the CRC must cover a copy.
	s.put(&q.envelope, &p, &q.Sent)
	if q.unpin(); r.atomic || r.source.left == 0 {
		q.responses.Pop()
	}
	return q.responses.Len() > 0 || q.ackOwed || q.nak != nil
}

// acknowledge sends what follows the last response. Only a NAK that ends the QP is kept.
func (q *QP) acknowledge(s *stream) {
	if q.ackOwed {
		q.ackOwed = false
		q.putAck(s, q.responder.Start.Previous(), ib.Ack, "")
	}
	switch n := q.nak; {
	case n == nil || n.sent:
		return
	case n.refusal != 0:
		q.notify(s, n.refusal, n.psn, n.reason)
	default:
		q.putAck(s, n.psn, n.syndrome, n.reason)
	}
	if q.nak.sent = true; q.nak.cause == nil {
		q.nak = nil
	}
}

func (q *QP) putAck(s *stream, psn ib.PSN, syndrome ib.Syndrome, reason string) {
	p := ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), DestQP: q.DestQP, PSN: psn, Syndrome: syndrome, MSN: q.responder.MSN}
	if reason != "" {
		p.Payload = words(reason)
	}
	s.put(&q.envelope, &p, &q.Sent)
}

// notify sends a refusal, or a message of rdma_cm.
func (q *QP) notify(s *stream, why ib.Refusal, psn ib.PSN, reason string) {
	e := q.envelopeFor(&q.Path)
	e.Refusal, e.Attempt = why, q.peerAttempt
	encoded := e.Encode()
	s.putRefusal(&encoded, q.DestQP, psn, reason)
}

// answerLast sends what a QP that is ending still can. Without it, a message that has
// been delivered would fail at its sender, and a Read would wait for ever.
func (q *QP) answerLast(s *stream) {
	q.envelope.SetAttempt(q.peerAttempt)
	if q.responses.Len() == 0 {
		q.acknowledge(s)
		return
	}
	r := q.responses.At(0)
	if !r.begun {
		q.putAck(s, r.psn.Previous(), ib.Ack, "")
	}
	q.notify(s, ib.RefusedForGood, r.psn, "the peer's QP was destroyed, reset or failed before it had answered")
}

func (q *QP) dropResponses() {
	for q.responses.Len() > 0 {
		q.responses.Pop()
	}
	q.ackOwed, q.nak, q.responderTurn = false, nil, nil
}
