package emul

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// An inboxBuffer holds four of the largest FPDUs that a sender may make.
type inboxBuffer [256 << 10]byte

// stallRetry is how often a stalled Send looks for a receive that no post announces.
const stallRetry = time.Millisecond

// A receiver is the receiving half of a connection.
type receiver struct {
	dec mpa.Decoder

	buf      []byte // buf[from:to] has arrived and not been handled
	from, to int
	lent     *inboxBuffer // buf, if that is from the provider's list

	seg     rdmap.Segment
	found   *grant  // what the stream last asked about
	inPlace inPlace // a segment that is being read straight into its region

	recv       receive // for the current message of the Send queue
	hasRecv    bool
	recvStatus verbs.Status // what that is to be flushed with

	stalled []byte // a segment that waits for a receive, under Config.RecvWait
	since   time.Time
	retry   *time.Timer

	parts   [][]byte // scratch
	held    pins
	barrier atomic.Uint32
	traced  [2]uint32 // bytes so far of a Write and of a Read Response
}

func (r *receiver) midFPDU() bool { return r.from < r.to || r.inPlace.open }

// space returns where to read to, in a buffer that any FPDU fits in.
func (q *qp) space() []byte {
	r := &q.rx
	if r.lent == nil {
		r.lent = q.p.inboxes.get()
		r.buf, r.from, r.to = r.lent[:], 0, copy(r.lent[:], r.buf[r.from:r.to])
	}
	if r.from == r.to || len(r.buf)-r.from < mpa.MaxFPDU {
		r.from, r.to = 0, copy(r.buf, r.buf[r.from:r.to])
	}
	return r.buf[r.to:]
}

// trim gives back the buffer if nothing in it is needed.
func (q *qp) trim() {
	if r := &q.rx; r.lent != nil && (q.ended || r.from == r.to && r.stalled == nil) {
		q.p.inboxes.put(r.lent)
		r.lent, r.buf, r.from, r.to, r.stalled = nil, nil, 0, 0, nil
	}
}

// ingest handles n bytes that were read into the buffer.
func (q *qp) ingest(n int, taps *taps) {
	r := &q.rx
	taps.received(r.buf[r.to:][:n])
	r.to += n
	q.counters.Received.WireBytes += uint64(n)
	q.digest()
}

// digest handles the whole FPDUs in the buffer.
func (q *qp) digest() {
	r := &q.rx
	for !q.ended {
		if r.inPlace.open {
			if !q.continueInPlace() {
				return
			}
			continue
		}
		ulpdu := r.stalled
		if ulpdu == nil {
			var n int
			var err error
			if ulpdu, n, err = r.dec.Next(r.buf[r.from:r.to]); n == 0 {
				if !q.beginInPlace() {
					return
				}
				continue
			}
			if err != nil {
				q.refuse(err)
				return
			}
			r.from += n
			r.inPlace.saw(len(ulpdu))
		}
		if !q.handle(ulpdu) {
			return
		}
	}
}

// handle checks, places and delivers one segment. It reports whether to go on.
func (q *qp) handle(ulpdu []byte) bool {
	r := &q.rx
	if !q.opening.heard {
		q.hear()
	}
	if err := q.stream.Check(&r.seg, ulpdu, len(ulpdu)); err != nil {
		q.rejectSegment(ulpdu, err)
		return false
	}
	r.stalled = nil
	payload := ulpdu[r.seg.Header.Len():]
	if r.seg.Place != rdmap.PlaceNone && !q.put(0, payload, r.seg.Header.Last) {
		return false
	}
	q.commit(payload)
	return true
}

// rejectSegment ends the QP for a segment that failed its checks, or lets it
// wait for a receive.
func (q *qp) rejectSegment(ulpdu []byte, err error) {
	r := &q.rx
	switch cause := rdmap.CauseOf(err); {
	case cause == rdmap.CauseOf(ddp.ErrNoBuffer) && r.seg.Header.QN == rdmap.QueueSend:
		if r.stalled == nil {
			q.hazard(HazardNoReceive)
			r.stalled, r.since = ulpdu, time.Now()
		}
		if time.Since(r.since) < q.p.cfg.RecvWait {
			if r.retry == nil {
				r.retry = q.after(stallRetry, q.link.resume)
			}
			r.retry.Reset(stallRetry)
			return
		}
	case cause == rdmap.CauseOf(ddp.ErrTooLong) && r.seg.Op.IsSend():
		r.recvStatus = verbs.StatusLocalLength
	}
	q.rejectResponse(err)
}

// rejectResponse is refuse, but blames the request that a bad response is for.
func (q *qp) rejectResponse(err error) {
	f, ok := errors.AsType[*rdmap.Fault](err)
	if op := q.rx.seg.Op; ok && f.Terminate.HasHeader && (op == rdmap.OpReadResponse || op == rdmap.OpAtomicResponse) &&
		q.stream.Outstanding() > 0 && !q.stream.AwaitsRTR() {
		q.awaited().status = verbs.StatusBadResponse
	}
	q.refuse(err)
}

// commit delivers the segment whose payload is in place.
func (q *qp) commit(payload []byte) {
	r := &q.rx
	seg := &r.seg
	q.counters.Received.count(seg.Op, int(seg.Len), seg.Header.Last)
	if q.trace {
		q.traceSegment(seg)
	}
	ev, err := q.stream.Commit(seg, payload)
	if err != nil {
		q.rejectResponse(err)
		return
	}
	switch ev.Kind {
	case rdmap.EventNone:
	case rdmap.EventReceive:
		wc := verbs.Completion{Op: verbs.OpRecv, Length: ev.Length}
		if seg.Op.Invalidates() {
			wc.Invalidated, wc.InvalidatedKey = true, verbs.RKey(seg.Header.ULPData)
		}
		q.retireReceive(&wc, seg.Op.Solicited())
	case rdmap.EventImmediate:
		q.retireReceive(&verbs.Completion{Op: verbs.OpRecvImm, Length: ev.Length, Imm: ev.Value}, seg.Op.Solicited())
	case rdmap.EventAtomic:
		var word [rdmap.AtomicWordLen]byte
		binary.NativeEndian.PutUint64(word[:], ev.Value)
		seg.Place, seg.Offset = rdmap.PlaceSink, 0
		if !q.put(0, word[:], false) {
			return
		}
		fallthrough
	case rdmap.EventRead:
		q.awaited().awaiting = false
		q.retireSends()
	}
}

// traceSegment logs each message once, at its end, as it began.
func (q *qp) traceSegment(seg *rdmap.Segment) {
	before := uint32(seg.Header.MO)
	if seg.Header.Tagged {
		so := &q.rx.traced[seg.Op/rdmap.OpReadResponse]
		if before, *so = *so, *so+seg.Len; seg.Header.Last {
			*so = 0
		}
	}
	if h := seg.Header; h.Last {
		h.TO -= ddp.TO(before)
		q.traceMessage("receive", &h, before+seg.Len)
	}
}

// failReceive ends the QP because the current receive's memory is unusable.
func (q *qp) failReceive(err error) {
	q.rx.recvStatus = verbs.StatusLocalProtection
	q.failLocally(fmt.Errorf("receive %d failed: %w", q.rx.recv.id, err))
}
