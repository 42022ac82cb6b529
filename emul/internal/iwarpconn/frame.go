package iwarpconn

import (
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// directBytes is the payload from which a copy costs more than two more buffers
// in the system call.
const directBytes = 2048

// frame adds the next FPDU of the current message to the batch.
func (c *Conn) frame(b *batch) {
	t := &c.tx
	n := c.nextPayload(b)
	pinned := len(b.held)
	payload, stable := c.payload(b, n)
	if c.ended {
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
			b.held[i].End = b.bounds[len(b.bounds)-1].offset
		}
		if t.source == fromResponse {
			c.noteRead(b, t.framed+uint64(n+len(b.stage)-start))
		}
	} else {
		for _, part := range payload {
			if t.source == fromResponse {
				b.stage = memory.AppendRacing(b.stage, part)
			} else {
				b.stage = append(b.stage, part...)
			}
		}
		b.held.DropFrom(pinned)
		b.stage = t.enc.Seal(b.stage, start)
	}
	size += len(b.stage) - start
	b.size += size
	b.record += size
	t.framed += uint64(size)
	c.Sent.WireBytes += uint64(size)

	op := rdmap.Opcode(t.msg.Header.ULP & 0x0F)
	count(&c.Sent, op, n, t.msg.Header.Last)
	if t.msg.Header.Last {
		c.finish()
	}
}

// noteRead records that the batch needs the source of the current Read Response up to end.
func (c *Conn) noteRead(b *batch, end uint64) {
	t := &c.tx
	if n := len(b.reads); n == 0 || b.reads[n-1].start != t.readStart {
		request := *c.stream.Owed()
		request.Read = t.read
		b.reads = append(b.reads, servedRead{request: request, start: t.readStart})
	}
	b.reads[len(b.reads)-1].end = end
}

// payload finds the next n bytes of the current message, or ends the QP. They
// are b.fpdu[1:], and stable tells whether they can be sent from where they are.
func (c *Conn) payload(b *batch, n int) (parts [][]byte, stable bool) {
	t := &c.tx
	b.fpdu = append(b.fpdu[:0], nil)
	switch {
	case n == 0:
	case t.control != nil:
		b.fpdu = append(b.fpdu, t.control)
	case t.source == fromResponse:
		req := c.stream.Owed()
		source := c.target(req, &b.held)
		if source == nil {
			return nil, false
		}
		b.fpdu = append(b.fpdu, source[:n])
		req.Read.Advance(uint32(n))
		// The owner may change these bytes at any time, so a CRC must cover a copy.
		stable = !t.enc.CRC
	default:
		r := c.Send.At(c.Send.Started)
		var err error
		if b.fpdu, err = c.Gather(b.fpdu, &b.held, r, r.Length-t.msg.Left, n); err != nil {
			c.failRequest(r, verbs.StatusLocalProtection, err)
			return nil, false
		}
		stable = r.Flags&verbs.Inline == 0
	}
	return b.fpdu[1:], stable
}

// target pins and returns the memory that a request of the peer's has yet to
// read or change. If it may not, the QP ends.
func (c *Conn) target(req *rdmap.Request, held *memory.Pins) []byte {
	offset, err := c.stream.Locate(req)
	if err == nil && !held.Add(c.rx.found) {
		err = req.Fault(rdmap.ErrInvalidSTag)
	}
	if err != nil {
		c.refuse(err)
		return nil
	}
	return c.rx.found.Buf[offset:]
}

// finish notes that the current message has been framed to its end.
func (c *Conn) finish() {
	t := &c.tx
	switch t.source {
	case fromResponse:
		c.stream.Answered()
	case fromQueue:
		r := c.Send.At(c.Send.Started)
		if t.immediate = r.Op == verbs.OpWriteImm && !t.immediate; !t.immediate {
			r.End = t.framed
			c.Send.Started++
		}
	}
	t.source, t.control = fromNowhere, nil
}
