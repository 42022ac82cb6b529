package emul

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// A source is where an outgoing message comes from.
type source uint8

const (
	fromNowhere  source = iota
	fromQueue           // the request sq.framed
	fromResponse        // the oldest request that the stream owes an answer
	fromSetup           // an RTR or a nudge
)

// begin picks the next message, and reports whether there is one. Responses
// never wait behind requests that a fence or the ORD holds up, or two peers that
// read from each other would deadlock.
func (q *qp) begin(b *batch) bool {
	t := &q.tx
	switch {
	case t.framed == 0 && q.beginRTR():
	case t.immediate:
		r := q.sq.slot(q.sq.framed)
		t.source = fromQueue
		t.msg, t.control = q.stream.Immediate(t.scratch[:0], r.Flags&verbs.Solicited != 0, r.Imm)
	case t.nudge:
		t.nudge, t.source, t.msg = false, fromSetup, q.stream.EmptyWrite()
	case !t.responseLast && q.beginResponse(b):
	case !q.ended && q.beginRequest(b):
	case !q.ended && !b.ending && q.beginResponse(b):
	default:
		return false
	}
	t.responseLast = t.source == fromResponse
	if q.trace {
		q.traceMessage("send", &t.msg.Header, t.msg.Left)
	}
	return true
}

func (q *qp) beginRTR() bool {
	t := &q.tx
	msg, payload, ok := q.stream.RTR(t.scratch[:0])
	if ok {
		t.source, t.msg, t.control = fromSetup, msg, payload
	}
	return ok
}

func (q *qp) beginResponse(b *batch) bool {
	t, req := &q.tx, q.stream.Owed()
	if req == nil {
		return false
	}
	if !req.IsAtomic {
		t.source, t.msg = fromResponse, q.stream.ReadResponse(req)
		t.read, t.readStart = req.Read, t.framed
		return true
	}
	// Earlier Reads must not see the atomic's effect (RFC 7306 §5.4), and their
	// data may still lie in its region.
	if len(b.held) > 0 {
		return false
	}
	word := q.target(req, &b.held)
	if word == nil {
		return false
	}
	q.placing(word[:rdmap.AtomicWordLen])
	original := apply(&req.Atomic, (*uint64)(unsafe.Pointer(&word[0])))
	b.held.dropFrom(0)
	t.source = fromResponse
	t.msg, t.control = q.stream.AtomicResponse(t.scratch[:0], req, original)
	return true
}

// apply is atomic across all QPs (RFC 7306 §5.3), and even against the processor.
func apply(req *rdmap.AtomicRequest, word *uint64) (original uint64) {
	for {
		original = atomic.LoadUint64(word)
		if atomic.CompareAndSwapUint64(word, original, req.Apply(original)) {
			return original
		}
	}
}

// beginRequest runs local requests until it finds one that has a message.
func (q *qp) beginRequest(b *batch) bool {
	for s := &q.sq; s.framed < s.posted; s.framed++ {
		r := s.slot(s.framed)
		if r.Flags&verbs.Fence != 0 && q.stream.Outstanding() > 0 || r.needsResponse() && !q.stream.CanRequest() {
			return false
		}
		local := r.Op == verbs.OpBindMW || r.Op == verbs.OpLocalInvalidate
		if local && b.size > 0 {
			b.ending = true // it may point into what is about to be revoked
			return false
		}
		if status, err := q.prepare(r); err != nil {
			// The requests before it get their chance to succeed first.
			if q.retireSends(); s.retired == s.framed && !q.ended {
				q.failRequest(r, status, err)
			}
			return false
		}
		if !local {
			q.tx.source = fromQueue
			q.beginMessage(r)
			return true
		}
		r.end = q.tx.framed
	}
	return false
}

// prepare checks a request's memory, or runs a local request. A failure changes nothing.
func (q *qp) prepare(r *request) (verbs.Status, error) {
	switch {
	case r.Op == verbs.OpBindMW:
		return verbs.StatusBindError, q.bind(&r.Bind, r.Remote)
	case r.Op == verbs.OpLocalInvalidate:
		return verbs.StatusLocalProtection, q.invalidate(ddp.STag(r.Invalidate), false)
	case r.Flags&verbs.Inline != 0:
		return verbs.StatusOK, nil
	}
	return verbs.StatusLocalProtection, q.checkList(q.listOf(r))
}

func (q *qp) listOf(r *request) list {
	l := list{sgl: r.SGL, in: q.pd}
	if r.needsResponse() {
		l.need = verbs.LocalWrite
	}
	// A Read Response is placed as a Write is.
	if r.Op == verbs.OpRead && !q.p.cfg.Profile.LaxReadSink {
		l.need |= verbs.RemoteWrite
	}
	return l
}

func (q *qp) beginMessage(r *request) {
	t := &q.tx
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
		t.msg = q.stream.Send(op, ddp.STag(r.Invalidate), r.length)
		return
	case verbs.OpWrite, verbs.OpWriteImm:
		t.msg = q.stream.Write(stag, to, r.length)
		return
	case verbs.OpRead:
		read := rdmap.ReadRequest{Size: r.length, SourceSTag: stag, SourceTO: to}
		read.SinkSTag, read.SinkTO = q.sink(r)
		t.msg, t.control = q.stream.Read(t.scratch[:0], read)
	default:
		req := atomicRequest(r.Op, &r.Atomic)
		req.STag, req.TO = stag, to
		t.msg, t.control = q.stream.Atomic(t.scratch[:0], req)
	}
	r.awaiting, r.msn = true, t.msg.Header.MSN
}

// sink names the first byte of a Read's list to the peer.
func (q *qp) sink(r *request) (ddp.STag, ddp.TO) {
	for _, sge := range r.SGL {
		if g, _ := q.lookup(ddp.STag(sge.LKey), q.pd); g != nil && len(sge.Buf) > 0 {
			return g.stag, g.base + ddp.TO(address(sge.Buf)-address(g.buf))
		}
	}
	return 1, 0 // no data will come, and adapters are used to an STag that is not 0
}

// atomicRequest gives the plain forms the masks of RFC 7306 §5.1.
func atomicRequest(op verbs.Opcode, a *verbs.Atomic) rdmap.AtomicRequest {
	const all = math.MaxUint64
	switch op {
	case verbs.OpFetchAdd:
		return rdmap.AtomicRequest{Op: rdmap.FetchAdd, Data: a.Add, CompareMask: all}
	case verbs.OpMaskedFetchAdd:
		return rdmap.AtomicRequest{Op: rdmap.FetchAdd, Data: a.Add, Mask: a.AddMask, CompareMask: all}
	case verbs.OpCmpSwap:
		return rdmap.AtomicRequest{Op: rdmap.CmpSwap, Data: a.Swap, Mask: all, Compare: a.Compare, CompareMask: all}
	}
	return rdmap.AtomicRequest{Op: rdmap.CmpSwap, Data: a.Swap, Mask: a.SwapMask, Compare: a.Compare, CompareMask: a.CompareMask}
}
