package ibconn

import (
	"errors"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/mpa"
)

const (
	// batchesPerTurn, or as many bytes as one batch can have, bound one call's work, so
	// that a bulk transfer starves no other stream.
	batchesPerTurn = 2
	// stallLimit is how long an unreliable message waits for a peer that takes nothing.
	stallLimit = time.Second
	// maxUnread is the most refusals that wait for a peer which sends and never reads.
	maxUnread = 4 << 20
	// maxStaleTurns is the same for a peer that sends to one QP on two streams.
	maxStaleTurns = 1 << 14
)

var errUnread = errors.New("the peer sends and does not read")

// A sender is the sending half of a stream.
type sender struct {
	enc mpa.Encoder
	// unsent holds rest, which the link has yet to take. box follows it.
	unsent, box *outbox
	rest        []byte
	sent        uint64
	broken      error // a write failed; reading will tell why

	turns   ring.Queue[turn]
	waiting []*QP // to resume once the box has been written and holds no region

	running, closeNext bool
	more               bool // there is work that needs only a turn, or room in the socket
	urgent             bool // more than acknowledgements is due
	unreliable         bool // it has carried messages that nothing acknowledges
	stalled            bool // the peer has taken nothing for stallLimit
	stallTimer         *time.Timer
}

// A turn lets the requester or the responder of a QP frame one packet's worth.
type turn struct {
	q         *QP
	responder bool
}

func (s *stream) newBox() *outbox {
	b := s.dev.outboxes.Get()
	b.reset()
	return b
}

func (s *stream) box() *outbox {
	if s.tx.box == nil {
		s.tx.box = s.newBox()
	}
	return s.tx.box
}

// put stages a packet with the payload that it has.
func (s *stream) put(e *ib.EncodedEnvelope, p *ib.Packet, traffic *workq.Traffic) {
	b := s.box()
	start := b.begin(e, p, len(p.Payload))
	b.stage = memory.AppendRacing(b.stage, p.Payload)
	b.seal(&s.tx.enc, start, len(p.Payload))
	s.note("send", traffic, p, len(p.Payload), len(b.stage)-start)
}

// putData frames n bytes at offset of a request's data. If mayPoint is set, the box
// may point into regions until it is written.
func (s *stream) putData(q *QP, e *ib.EncodedEnvelope, p *ib.Packet, r *workq.Request, n int, mayPoint bool) (err error) {
	b := s.box()
	pinned, before := len(b.held), b.size()
	if b.fpdu, err = q.Gather(append(b.fpdu[:0], nil), &b.held, r, q.offset, n); err != nil {
		b.held.DropFrom(pinned)
		return err
	}
	if start := b.begin(e, p, n); mayPoint && n >= directBytes && s.link.Gathers() {
		b.sealDirect(&s.tx.enc, start, n)
	} else {
		for _, part := range b.fpdu[1:] {
			b.stage = append(b.stage, part...)
		}
		b.seal(&s.tx.enc, start, n)
		b.held.DropFrom(pinned)
	}
	s.note("send", &q.Sent, p, n, b.size()-before)
	return nil
}

// schedule gives one half of a QP a turn, unless it has one to come.
func (s *stream) schedule(q *QP, responder bool) {
	on := &q.requesterTurn
	if responder {
		on = &q.responderTurn
	}
	if *on != s {
		*on, *s.tx.turns.Push() = s, turn{q, responder}
	}
}

// resumeLater has a QP resumed after the next write.
func (s *stream) resumeLater(q *QP) {
	if q.resumeBy != s {
		q.resumeBy, s.tx.waiting = s, append(s.tx.waiting, q)
	}
}

func (s *stream) due() bool {
	t := &s.tx
	return t.turns.Len() > 0 || t.box != nil || t.unsent != nil || len(t.waiting) > 0
}

// transmit frames and writes until it runs out of work, room or its turn.
func (s *stream) transmit() {
	t := &s.tx
	if t.running || s.closed {
		return
	}
	t.running, t.more, t.urgent, s.rx.unacked, s.rx.held = true, false, false, 0, false
	for batches, start := 0, t.sent; !t.more && t.broken == nil && !s.closed && !t.closeNext && s.due(); {
		switch {
		case t.unsent != nil:
			s.writeRest()
		case batches == batchesPerTurn || t.sent-start >= batchBytes:
			t.more = true
		default:
			if s.fill(); t.box != nil {
				s.writeBox()
				batches++
			}
			s.resumeWaiting()
		}
	}
	if t.running = false; t.closeNext {
		s.close()
	}
	s.watch()
}

// fill gives the QPs turns. Long messages go in pieces, so that none waits for another.
func (s *stream) fill() {
	t := &s.tx
	for t.turns.Len() > 0 && (t.box == nil || !t.box.full()) {
		next := *t.turns.At(0)
		*t.turns.At(0) = turn{}
		t.turns.Pop()
		switch q := next.q; {
		case next.responder && q.responderTurn == s:
			if q.responderTurn = nil; q.frameResponse(s) {
				s.schedule(q, true)
			}
		case !next.responder && q.requesterTurn == s:
			if q.requesterTurn = nil; q.frameRequests(s) {
				s.schedule(q, false)
			}
		}
	}
}

func (s *stream) write(b *outbox, parts [][]byte, size int) int {
	t := &s.tx
	b.record[0].Len = size
	n, err := s.link.Write(&b.vector, parts, b.record[:], false)
	t.sent, t.broken, t.more = t.sent+uint64(n), err, n < size && err == nil
	t.stalled = t.stalled && n == 0
	return n
}

// writeBox gives the link what it will take, and keeps a copy of the rest.
func (s *stream) writeBox() {
	t, b := &s.tx, s.tx.box
	t.box = nil
	b.flushStage()
	n := 0
	if len(b.parts) > 0 {
		n = s.write(b, b.parts, b.size())
	}
	switch {
	case n == b.size():
	case b.direct == 0:
		t.unsent, t.rest = b, b.stage[n:]
		return
	default:
		t.unsent = s.newBox()
		b.copyRest(t.unsent, n)
		t.rest = t.unsent.stage
	}
	if b.direct > 0 {
		b.held.DropFrom(0)
		clear(b.held[:cap(b.held)])
		clear(b.parts)
	}
	s.dev.outboxes.Put(b)
}

func (s *stream) writeRest() {
	t, b := &s.tx, s.tx.unsent
	b.parts = append(b.parts[:0], t.rest)
	if t.rest = t.rest[s.write(b, b.parts, len(t.rest)):]; len(t.rest) == 0 {
		s.dev.outboxes.Put(b)
		t.unsent, t.rest = nil, nil
	}
}

// resumeWaiting resumes the QPs that were waiting when it was called.
func (s *stream) resumeWaiting() {
	t := &s.tx
	for n := len(t.waiting); n > 0 && len(t.waiting) > 0; n-- {
		q := t.waiting[0]
		last := copy(t.waiting, t.waiting[1:])
		t.waiting[last], t.waiting = nil, t.waiting[:last]
		if q.resumeBy == s {
			q.resumeBy = nil
			q.resume()
		}
	}
}

// hasRoom reports whether an unreliable message can be staged. If not, q is resumed
// when it can, or when the stream has stalled.
func (s *stream) hasRoom(q *QP) bool {
	t := &s.tx
	if t.box == nil || !t.box.full() {
		return true
	}
	s.resumeLater(q)
	if sent := t.sent; t.stallTimer == nil {
		t.stallTimer = s.after(stallLimit, func() {
			t.stallTimer, t.stalled = nil, t.sent == sent
			s.resumeWaiting()
		})
	}
	return false
}

// refuse tells the sender of a request that hardware would drop in silence why it was.
// The rest of its attempt gets no answer.
func (s *stream) refuse(e *ib.Envelope, p *ib.Packet, why ib.Refusal, reason string) {
	refused := refusal{e.SourceQP, p.DestQP, e.Attempt}
	if s.rx.refused == refused || p.Opcode.Service() != ib.RC || p.Opcode.Traits().Has(ib.IsResponse) {
		return
	}
	if s.rx.refused = refused; s.box().size() > maxUnread {
		s.lose(errUnread, true)
		return
	}
	back := *e
	back.Source, back.Dest, back.SourceQP, back.Refusal = e.Dest, e.Source, p.DestQP, why
	encoded := back.Encode()
	s.putRefusal(&encoded, e.SourceQP, p.PSN, reason)
	s.tx.urgent = true
}

// putRefusal stages a packet that hardware does not have, and that no QP counts.
func (s *stream) putRefusal(e *ib.EncodedEnvelope, to ib.QPN, psn ib.PSN, reason string) {
	p := ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), Syndrome: ib.NakSequence, DestQP: to, PSN: psn, Payload: words(reason)}
	s.put(e, &p, new(workq.Traffic))
}

func words(reason string) []byte { return []byte(reason[:min(len(reason), maxReason)]) }
