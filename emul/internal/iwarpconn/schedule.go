package iwarpconn

import (
	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// A source is where an outgoing message comes from.
type source uint8

const (
	fromNowhere  source = iota
	fromQueue           // the request Send.Started
	fromResponse        // the oldest request that the stream owes an answer
	fromSetup           // an RTR or a nudge
)

// begin picks the next message, and reports whether there is one. Responses
// never wait behind requests that a fence or the ORD holds up, or two peers that
// read from each other would deadlock.
func (c *Conn) begin(b *batch) bool {
	t := &c.tx
	switch {
	case t.framed == 0 && c.beginRTR():
	case t.immediate:
		r := c.Send.At(c.Send.Started)
		t.source = fromQueue
		t.msg, t.control = c.stream.Immediate(t.scratch[:0], r.Flags&verbs.Solicited != 0, r.Imm())
	case t.nudge:
		t.nudge, t.source, t.msg = false, fromSetup, c.stream.EmptyWrite()
	case !t.responseLast && c.beginResponse(b):
	case !c.ended && c.beginRequest(b):
	case !c.ended && !b.ending && c.beginResponse(b):
	default:
		return false
	}
	t.responseLast = t.source == fromResponse
	if c.trace {
		c.traceMessage("send", &t.msg.Header, t.msg.Left)
	}
	return true
}

func (c *Conn) beginRTR() bool {
	t := &c.tx
	msg, payload, ok := c.stream.RTR(t.scratch[:0])
	if ok {
		t.source, t.msg, t.control = fromSetup, msg, payload
	}
	return ok
}

func (c *Conn) beginResponse(b *batch) bool {
	t, req := &c.tx, c.stream.Owed()
	if req == nil {
		return false
	}
	if !req.IsAtomic {
		t.source, t.msg = fromResponse, c.stream.ReadResponse(req)
		t.read, t.readStart = req.Read, t.framed
		return true
	}
	// Earlier Reads must not see the atomic's effect (RFC 7306 §5.4), and their
	// data may still lie in its region.
	if len(b.held) > 0 {
		return false
	}
	word := c.target(req, &b.held)
	if word == nil {
		return false
	}
	if c.Watched {
		c.Owner.Placing(word[:rdmap.AtomicWordLen])
	}
	original := memory.Update(word, req.Atomic.Apply)
	b.held.DropFrom(0)
	t.source = fromResponse
	t.msg, t.control = c.stream.AtomicResponse(t.scratch[:0], req, original)
	return true
}

// beginRequest runs local requests until it finds one that has a message.
func (c *Conn) beginRequest(b *batch) bool {
	for s := &c.Send; s.Started < s.Posted; s.Started++ {
		r := s.At(s.Started)
		if r.Flags&verbs.Fence != 0 && c.stream.Outstanding() > 0 || r.Kind.HasResponse() && !c.stream.CanRequest() {
			return false
		}
		local := r.Kind == check.Local
		if local && b.size > 0 {
			b.ending = true // it may point into what is about to be revoked
			return false
		}
		if status, err := c.Prepare(r); err != nil {
			// The requests before it get their chance to succeed first.
			if c.retireSends(); s.Retired == s.Started && !c.ended {
				c.failRequest(r, status, err)
			}
			return false
		}
		if !local {
			c.tx.source = fromQueue
			c.beginMessage(r)
			return true
		}
		r.End = c.tx.framed
	}
	return false
}

func (c *Conn) beginMessage(r *workq.Request) {
	t := &c.tx
	stag, to := ddp.STag(r.Remote.RKey), ddp.TO(r.Remote.Addr)
	switch r.Op {
	case verbs.OpSend, verbs.OpSendInvalidate:
		op := rdmap.OpSend
		if r.Op == verbs.OpSendInvalidate {
			op = rdmap.OpSendInvalidate
		}
		if r.Flags&verbs.Solicited != 0 {
			op += rdmap.OpSendSE - rdmap.OpSend
		}
		c.stream.StartSend(&t.msg, op, ddp.STag(r.Invalidate()), r.Length)
		return
	case verbs.OpWrite, verbs.OpWriteImm:
		c.stream.StartWrite(&t.msg, stag, to, r.Length)
		return
	case verbs.OpRead:
		read := rdmap.ReadRequest{Size: r.Length, SourceSTag: stag, SourceTO: to}
		read.SinkSTag, read.SinkTO = c.sink(r)
		t.msg, t.control = c.stream.Read(t.scratch[:0], read)
	default:
		req := rdmap.AtomicRequest{Op: rdmap.FetchAdd, STag: stag, TO: to}
		var swap bool
		if swap, req.Data, req.Mask, req.Compare, req.CompareMask = r.Atomic(); swap {
			req.Op = rdmap.CmpSwap
		}
		t.msg, t.control = c.stream.Atomic(t.scratch[:0], req)
	}
	r.Awaiting, r.Number = true, uint32(t.msg.Header.MSN)
}

// sink names the first byte of a Read's list to the peer.
func (c *Conn) sink(r *workq.Request) (ddp.STag, ddp.TO) {
	if at, ok := c.Memory.Locate(c.Send.SGL(r)); ok {
		return ddp.STag(at.RKey), ddp.TO(at.Addr)
	}
	return 1, 0 // no data will come, and adapters are used to an STag that is not 0
}
