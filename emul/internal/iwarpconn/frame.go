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

// frame adds the next FPDU of the current message to the batch. Where the MSS is
// small it adds a run of them, for which the keys are checked once.
func (c *Conn) frame(b *batch) {
	t := &c.tx
	n, fpdus := c.nextPayload(b)
	pinned, before := len(b.held), b.size
	payload, stable := c.payload(b, n*fpdus)
	switch {
	case c.ended:
		return
	case t.direct && stable && n >= directBytes:
		c.frameDirect(b, n, pinned)
	default:
		start := len(b.stage)
		for range fpdus {
			payload = c.stage(b, n, payload)
		}
		b.size += len(b.stage) - start
		b.held.DropFrom(pinned)
	}
	c.framed(b, b.size-before)
	c.Sent.FPDUs += uint64(fpdus - 1)
	count(&c.Sent, rdmap.Opcode(t.msg.Header.ULP&0x0F), n*fpdus, t.msg.Header.Last)
	if t.msg.Header.Last {
		c.finish()
	}
}

// framed accounts for FPDUs of the given size that have joined the batch.
func (c *Conn) framed(b *batch, size int) {
	b.record += size
	c.tx.framed += uint64(size)
	c.Sent.WireBytes += uint64(size)
}

// stage copies an FPDU with the first n bytes of payload into the batch, and
// returns the rest of payload.
func (c *Conn) stage(b *batch, n int, payload [][]byte) [][]byte {
	t := &c.tx
	start := len(b.stage)
	stage := t.msg.AppendHeader(mpa.AppendLength(b.stage, t.msg.Header.Len()+n), n)
	for n > 0 {
		part := payload[0][:min(n, len(payload[0]))]
		if t.source == fromResponse {
			stage = memory.AppendRacing(stage, part)
		} else {
			stage = append(stage, part...)
		}
		if payload[0], n = payload[0][len(part):], n-len(part); len(payload[0]) == 0 {
			payload = payload[1:]
		}
	}
	b.stage = t.enc.Seal(stage, start)
	return payload
}

// frameDirect adds an FPDU whose n bytes of payload, b.fpdu[1:], stay in their
// regions. Their pins are b.held[pinned:].
func (c *Conn) frameDirect(b *batch, n, pinned int) {
	t := &c.tx
	start := len(b.stage)
	b.stage = t.msg.AppendHeader(mpa.AppendLength(b.stage, t.msg.Header.Len()+n), n)
	b.fpdu[0] = b.stage[start:]
	b.flushStage()
	b.allParts = append(b.allParts, b.fpdu[1:]...)
	b.stage = t.enc.AppendTrailer(b.stage, b.fpdu)
	size := n + len(b.stage) - start
	b.bounds = append(b.bounds, bound{b.size, t.msg.Left + uint32(n)}, bound{b.size + size, t.msg.Left})
	b.size += size
	for i := pinned; i < len(b.held); i++ {
		b.held[i].End = b.size
	}
	if t.source == fromResponse {
		c.noteRead(b, t.framed+uint64(size))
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
