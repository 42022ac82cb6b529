package emul

import (
	"fmt"
	"log/slog"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// directBytes is the payload from which a copy costs more than two more buffers
// in the system call.
const directBytes = 2048

// frame adds the next FPDU of the current message to the batch.
func (q *qp) frame(b *batch) {
	t := &q.tx
	n := t.msg.Fit(q.room(b))
	pinned := len(b.held)
	payload, stable := q.payload(b, n)
	if q.ended {
		return
	}
	start := len(b.stage)
	b.stage = t.msg.AppendHeader(mpa.AppendLength(b.stage, t.msg.Header.Len()+n), n)
	size := 0
	if t.direct && stable && n >= directBytes {
		b.fpdu[0] = b.stage[start:]
		b.flushStage()
		b.allParts = append(b.allParts, payload...)
		b.stage = t.enc.AppendTrailer(b.stage, b.fpdu)
		size = n
		b.bounds = append(b.bounds, bound{b.size, t.msg.Left + uint32(n)}, bound{b.size + n + len(b.stage) - start, t.msg.Left})
		for i := pinned; i < len(b.held); i++ {
			b.held[i].end = b.bounds[len(b.bounds)-1].offset
		}
		if t.source == fromResponse {
			q.noteRead(b, t.framed+uint64(n+len(b.stage)-start))
		}
	} else {
		for _, part := range payload {
			if t.source == fromResponse {
				b.stage = appendRacing(b.stage, part)
			} else {
				b.stage = append(b.stage, part...)
			}
		}
		b.held.dropFrom(pinned)
		b.stage = t.enc.Seal(b.stage, start)
	}
	size += len(b.stage) - start
	b.size += size
	b.fill += size
	t.framed += uint64(size)

	op := rdmap.Opcode(t.msg.Header.ULP & 0x0F)
	q.counters.Sent.count(op, n, t.msg.Header.Last)
	if t.msg.Header.Last {
		q.finish()
	}
}

// noteRead records that the batch needs the source of the current Read Response up to end.
func (q *qp) noteRead(b *batch, end uint64) {
	t := &q.tx
	if n := len(b.reads); n == 0 || b.reads[n-1].start != t.readStart {
		request := *q.stream.Owed()
		request.Read = t.read
		b.reads = append(b.reads, servedRead{request: request, start: t.readStart})
	}
	b.reads[len(b.reads)-1].end = end
}

// room is the longest ULPDU to frame next. It ends the batch's TCP segment if
// the rest of that is not worth filling.
func (q *qp) room(b *batch) int {
	t := &q.tx
	if !t.aligned || b.fill == 0 {
		return t.mulpdu
	}
	room := mpa.Room(t.mss-b.fill, t.enc.Markers)
	if int64(t.msg.Header.Len())+int64(t.msg.Left) <= int64(room) || room >= max(t.mss/16, mpa.MinMULPDU) {
		return room
	}
	b.cut()
	return t.mulpdu
}

// payload finds the next n bytes of the current message, or ends the QP. They
// are b.fpdu[1:], and stable tells whether they can be sent from where they are.
func (q *qp) payload(b *batch, n int) (parts [][]byte, stable bool) {
	t := &q.tx
	b.fpdu = append(b.fpdu[:0], nil)
	switch {
	case n == 0:
	case t.control != nil:
		b.fpdu = append(b.fpdu, t.control)
	case t.source == fromResponse:
		req := q.stream.Owed()
		source := q.target(req, &b.held)
		if source == nil {
			return nil, false
		}
		b.fpdu = append(b.fpdu, source[:n])
		req.Read.Advance(uint32(n))
		// The owner may change these bytes at any time, so a CRC must cover a copy.
		stable = !t.enc.CRC
	default:
		r := q.sq.slot(q.sq.framed)
		offset := uint64(r.length - t.msg.Left)
		if r.Flags&verbs.Inline != 0 {
			b.fpdu = append(b.fpdu, r.SGL[0].Buf[offset:][:n])
			break
		}
		var err error
		if b.fpdu, err = q.span(b.fpdu, &b.held, list{r.SGL, q.pd, 0}, offset, n); err != nil {
			q.failRequest(r, verbs.StatusLocalProtection, err)
			return nil, false
		}
		stable = true
	}
	return b.fpdu[1:], stable
}

// target pins and returns the memory that a request of the peer's has yet to
// read or change. If it may not, the QP ends.
func (q *qp) target(req *rdmap.Request, held *pins) []byte {
	offset, err := q.stream.Locate(req)
	if err == nil && !held.add(q.rx.found) {
		err = req.Fault(rdmap.ErrInvalidSTag)
	}
	if err != nil {
		q.refuse(err)
		return nil
	}
	return q.rx.found.buf[offset:]
}

// finish notes that the current message has been framed to its end.
func (q *qp) finish() {
	t := &q.tx
	switch t.source {
	case fromResponse:
		q.stream.Answered()
	case fromQueue:
		r := q.sq.slot(q.sq.framed)
		if t.immediate = r.Op == verbs.OpWriteImm && !t.immediate; !t.immediate {
			r.end = t.framed
			q.sq.framed++
		}
	}
	t.source, t.control = fromNowhere, nil
}

func (q *qp) traceMessage(what string, h *ddp.Header, length uint32) {
	op, _ := rdmap.Classify(h) // it has been checked, or is our own
	if h.Tagged {
		q.log(slog.LevelDebug, what, "op", op.String(), "bytes", length,
			"stag", fmt.Sprintf("%#x", uint32(h.STag)), "to", fmt.Sprintf("%#x", uint64(h.TO)))
	} else {
		q.log(slog.LevelDebug, what, "op", op.String(), "bytes", length, "msn", uint32(h.MSN))
	}
}
