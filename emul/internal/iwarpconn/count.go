package iwarpconn

import (
	"fmt"
	"log/slog"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/rdmap"
)

// count notes one segment with n bytes of payload.
func count(t *workq.Traffic, op rdmap.Opcode, n int, last bool) {
	t.FPDUs++
	if op.IsSend() || op == rdmap.OpWrite || op == rdmap.OpReadResponse {
		t.DataBytes += uint64(n)
	}
	if !last {
		return
	}
	switch op {
	case rdmap.OpWrite:
		t.Writes++
	case rdmap.OpReadRequest:
		t.ReadRequests++
	case rdmap.OpReadResponse:
		t.ReadResponses++
	case rdmap.OpImmediate, rdmap.OpImmediateSE:
		t.Immediates++
	case rdmap.OpAtomicRequest:
		t.AtomicRequests++
	case rdmap.OpAtomicResponse:
		t.AtomicResponses++
	case rdmap.OpTerminate:
		t.Terminates++
	default:
		t.Sends++
	}
}

// traceSegment logs each message once, at its end, as it began.
func (c *Conn) traceSegment(seg *rdmap.Segment) {
	before := uint32(seg.Header.MO)
	if seg.Header.Tagged {
		so := &c.rx.traced[seg.Op/rdmap.OpReadResponse]
		if before, *so = *so, *so+seg.Len; seg.Header.Last {
			*so = 0
		}
	}
	if h := seg.Header; h.Last {
		h.TO -= ddp.TO(before)
		c.traceMessage("receive", &h, before+seg.Len)
	}
}

func (c *Conn) traceMessage(what string, h *ddp.Header, length uint32) {
	op, _ := rdmap.Classify(h) // it has been checked, or is our own
	if h.Tagged {
		c.Owner.Log(slog.LevelDebug, what, "op", op.String(), "bytes", length,
			"stag", fmt.Sprintf("%#x", uint32(h.STag)), "to", fmt.Sprintf("%#x", uint64(h.TO)))
	} else {
		c.Owner.Log(slog.LevelDebug, what, "op", op.String(), "bytes", length, "msn", uint32(h.MSN))
	}
}
