package iwarpconn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// stallRetry is how often a stalled Send looks for a receive that no post announces.
const stallRetry = time.Millisecond

// A receiver is the receiving half of a connection.
type receiver struct {
	dec mpa.Decoder

	link.Inbox
	written int // bytes placed in tagged buffers in this turn

	seg     rdmap.Segment
	found   *memory.Grant // what the stream last asked about
	inPlace inPlace       // a segment that is being read straight into its region

	stalled []byte // a segment that waits for a receive, under Config.RecvWait
	since   time.Time
	retry   *time.Timer

	parts   [][]byte // scratch
	held    memory.Pins
	barrier atomic.Uint32
	traced  [2]uint32 // bytes so far of a Write and of a Read Response
}

func (r *receiver) midFPDU() bool { return r.From < r.To || r.inPlace.open }

// digest handles the whole FPDUs in the buffer.
func (c *Conn) digest() {
	r := &c.rx
	for !c.ended {
		if r.inPlace.open {
			if !c.continueInPlace() {
				return
			}
			continue
		}
		ulpdu := r.stalled
		if ulpdu == nil {
			var n int
			var err error
			if ulpdu, n, err = r.dec.Next(r.Unread()); n == 0 {
				if !c.beginInPlace() {
					return
				}
				continue
			}
			if err != nil {
				c.refuse(err)
				return
			}
			r.From += n
			r.inPlace.saw(len(ulpdu))
		}
		if !c.handle(ulpdu) {
			return
		}
	}
}

// handle checks, places and delivers one segment. It reports whether to go on.
func (c *Conn) handle(ulpdu []byte) bool {
	r := &c.rx
	if !c.opening.heard {
		c.hear()
	}
	if err := c.stream.Check(&r.seg, ulpdu, len(ulpdu)); err != nil {
		c.rejectSegment(ulpdu, err)
		return false
	}
	r.stalled = nil
	payload := ulpdu[r.seg.Header.Len():]
	if r.seg.Place != rdmap.PlaceNone && !c.put(0, payload, r.seg.Header.Last) {
		return false
	}
	c.commit(payload)
	return true
}

// rejectSegment ends the QP for a segment that failed its checks, or lets it
// wait for a receive.
func (c *Conn) rejectSegment(ulpdu []byte, err error) {
	r := &c.rx
	switch cause := rdmap.CauseOf(err); {
	case cause == rdmap.CauseOf(ddp.ErrNoBuffer) && r.seg.Header.QN == rdmap.QueueSend:
		if r.stalled == nil {
			c.Owner.NoReceive()
			r.stalled, r.since = ulpdu, time.Now()
		}
		if time.Since(r.since) < c.stack.RecvWait {
			if r.retry == nil {
				r.retry = c.after(stallRetry, c.resume)
			}
			r.retry.Reset(stallRetry)
			return
		}
	case cause == rdmap.CauseOf(ddp.ErrTooLong) && r.seg.Op.IsSend():
		c.Current.Status = verbs.StatusLocalLength
	}
	c.rejectResponse(err)
}

// rejectResponse is refuse, but blames the request that a bad response is for.
func (c *Conn) rejectResponse(err error) {
	f, ok := errors.AsType[*rdmap.Fault](err)
	if op := c.rx.seg.Op; ok && f.Terminate.HasHeader && (op == rdmap.OpReadResponse || op == rdmap.OpAtomicResponse) &&
		c.stream.Outstanding() > 0 && !c.stream.AwaitsRTR() {
		c.Send.Awaited().Status = verbs.StatusBadResponse
	}
	c.refuse(err)
}

// commit delivers the segment whose payload is in place.
func (c *Conn) commit(payload []byte) {
	r := &c.rx
	seg := &r.seg
	count(&c.Received, seg.Op, int(seg.Len), seg.Header.Last)
	if c.trace {
		c.traceSegment(seg)
	}
	ev, err := c.stream.Commit(seg, payload)
	if err != nil {
		c.rejectResponse(err)
		return
	}
	switch ev.Kind {
	case rdmap.EventNone:
	case rdmap.EventReceive:
		wc := verbs.Completion{Op: verbs.OpRecv, Length: ev.Length}
		if seg.Op.Invalidates() {
			wc.Invalidated, wc.InvalidatedKey = true, verbs.RKey(seg.Header.ULPData)
		}
		c.Owner.CompleteReceive(wc, seg.Op.Solicited())
	case rdmap.EventImmediate:
		wc := verbs.Completion{Op: verbs.OpRecvImm, Length: ev.Length, HasImm: true, Imm: ev.Value}
		c.Owner.CompleteReceive(wc, seg.Op.Solicited())
	case rdmap.EventAtomic:
		var word [rdmap.AtomicWordLen]byte
		binary.NativeEndian.PutUint64(word[:], ev.Value)
		seg.Place, seg.Offset = rdmap.PlaceSink, 0
		if !c.put(0, word[:], false) {
			return
		}
		fallthrough
	case rdmap.EventRead:
		c.Send.Awaited().Awaiting = false
		c.retireSends()
	}
}

// failReceive ends the QP because the current receive's memory is unusable.
func (c *Conn) failReceive(err error) {
	c.Current.Status = verbs.StatusLocalProtection
	c.Fail(fmt.Errorf("receive %d failed: %w", c.Current.ID, err))
}
