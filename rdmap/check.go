package rdmap

import (
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
)

// A Place is where the payload of a segment belongs.
type Place uint8

// The places.
const (
	PlaceNone    Place = iota // nowhere: give the payload to Commit
	PlaceTagged               // the buffer of Header.STag
	PlaceReceive              // the current receive
	PlaceSink                 // the sink of our oldest Read
)

// A Segment is an arriving segment that Check has looked at.
type Segment struct {
	Header ddp.Header
	Op     Opcode
	Len    uint32 // of the payload
	Place  Place
	Offset uint64 // of the payload within that place

	rtr bool
}

// Fault returns the fault that refuses the segment. An error that is not of
// this package, ddp or mpa counts as a local catastrophic one.
func (seg *Segment) Fault(err error, reason string) *Fault {
	f := &Fault{Terminate: Terminate{Cause: CauseOf(err)}, Reason: reason}
	// Local errors echo nothing (RFC 5040 figure 10).
	if t := &f.Terminate; t.Cause.Type() != 0 {
		t.HasHeader, t.Header = true, seg.Header
		t.HasLength, t.Length = true, uint16(seg.Header.Len()+int(seg.Len))
	}
	return f
}

func (seg *Segment) faultf(err error, format string, args ...any) error {
	return seg.Fault(err, fmt.Sprintf("the peer's %v ", seg.Op)+fmt.Sprintf(format, args...))
}

// Check makes every check that comes before placement (RFC 5041 §7.1, RFC 5040
// §7.2) on a segment of length bytes, of which head is at least the header, and
// fills in seg. It changes nothing, so after [ddp.ErrNoBuffer] it can be tried
// again. The error is a [*Fault].
func (s *Stream) Check(seg *Segment, head []byte, length int) error {
	h := &seg.Header
	if _, err := h.Parse(head); err != nil {
		return &Fault{Terminate{Cause: ErrStream}, fmt.Sprintf("the peer sent a ULPDU of %d bytes, too short for a DDP header", length)}
	}
	op, opErr := Classify(h)
	seg.Op, seg.Len, seg.Place, seg.Offset, seg.rtr = op, uint32(length-h.Len()), PlaceNone, 0, false
	if err := h.CheckVersion(); err != nil {
		return seg.faultf(err, "has DDP version %d, not %d", h.Version, ddp.Version)
	}
	switch {
	case !h.Tagged && h.QN >= numQueues:
		return seg.faultf(ddp.ErrInvalidQN, "is for queue %d, which does not exist", h.QN)
	case opErr != nil && CauseOf(opErr) == ErrVersion:
		return seg.faultf(opErr, "has RDMAP version %d, not %d", h.ULP>>6, Version)
	case opErr != nil:
		return seg.faultf(opErr, "is an undefined message, or came in the wrong DDP model or queue")
	case op == OpWrite:
		return s.checkWrite(seg)
	case op == OpReadResponse:
		return s.checkResponse(seg)
	}
	return s.checkUntagged(seg)
}

func (s *Stream) checkWrite(seg *Segment) (err error) {
	if seg.Len == 0 {
		return nil // RFC 5041 §5.2
	}
	buf, rights, ok := s.mem.Tagged(seg.Header.STag)
	if !ok {
		return seg.Refuse(ddp.ErrInvalidSTag)
	}
	// DDP has no code of its own for a missing right (RFC 5041 §7.1).
	if !buf.Foreign && rights&RightWrite == 0 {
		return seg.Fault(ddp.ErrInvalidSTag, seg.Refuse(ErrAccess).Error())
	}
	if seg.Offset, err = buf.Locate(seg.Header.TO, seg.Len); err != nil {
		return seg.Refuse(err)
	}
	seg.Place = PlaceTagged
	return nil
}

// Refuse returns the [*Fault] for a tagged segment whose STag does not allow it.
func (seg *Segment) Refuse(err error) error {
	return seg.faultf(err, "of %d bytes at %#x, STag %#x, %s", seg.Len, seg.Header.TO, seg.Header.STag, refusal(CauseOf(err)))
}

// checkResponse holds a Read Response to its request (RFC 5040 §5.2.2).
func (s *Stream) checkResponse(seg *Segment) error {
	if s.awaited.Len() == 0 || s.awaited.At(0).atomic {
		return seg.faultf(ErrOpcode, "answers no Read")
	}
	a, h := s.awaited.At(0), &seg.Header
	if seg.Len > 0 {
		switch {
		case h.STag != a.stag:
			return seg.Refuse(ddp.ErrInvalidSTag)
		case h.TO != a.to+ddp.TO(a.done) || seg.Len > a.size-a.done:
			return seg.Refuse(ddp.ErrBounds)
		}
		seg.Place, seg.Offset = PlaceSink, uint64(a.done)
	}
	if h.Last && a.done+seg.Len != a.size {
		return seg.faultf(ErrStream, "ends after %d of %d bytes", a.done+seg.Len, a.size)
	}
	return nil
}

func (s *Stream) checkUntagged(seg *Segment) error {
	h := &seg.Header
	q := &s.queues[h.QN]
	if err := q.CheckMSN(h); err != nil {
		return seg.faultf(err, "has MSN %d, but %d is due", h.MSN, q.MSN())
	}
	if q.Open() && seg.Op != s.opened[h.QN] {
		return seg.faultf(ErrOpcode, "continues a %v", s.opened[h.QN])
	}
	size, err := s.buffer(seg)
	if err != nil {
		return err
	}
	if err := q.CheckFit(h, seg.Len, size); err != nil {
		if CauseOf(err) == CauseOf(ddp.ErrTooLong) {
			return seg.faultf(err, "has at least %d bytes, too long for a receive of %d", uint64(h.MO)+uint64(seg.Len), size)
		}
		return seg.faultf(err, "has a segment at offset %d, which leaves a gap or overlaps", h.MO)
	}
	if seg.Op.IsSend() && seg.Len > 0 {
		seg.Place, seg.Offset = PlaceReceive, uint64(h.MO)
	}
	return nil
}

// buffer finds the size of the buffer for an untagged segment.
func (s *Stream) buffer(seg *Segment) (uint32, error) {
	switch seg.Header.QN {
	case QueueSend:
		if seg.rtr = s.expect && s.rtr == mpa.RTRSend && seg.Op == OpSend && seg.Len == 0 && seg.Header.Last; seg.rtr {
			return 0, nil
		}
		size, ok := s.mem.Receive()
		if !ok {
			return 0, seg.faultf(ddp.ErrNoBuffer, "found no receive posted")
		}
		if seg.Op.IsImmediate() {
			size = MaxControlLen // Commit checks the exact length
		}
		return size, nil
	case QueueRequest:
		// Adapters open with an empty Read even where nothing negotiated one.
		if s.owed.Len() >= s.ird && !s.expect {
			return 0, seg.faultf(ddp.ErrNoBuffer, "is one more than the IRD of %d allows", s.ird)
		}
		return MaxControlLen, nil
	case QueueAtomicResponse:
		if s.awaited.Len() == 0 || !s.awaited.At(0).atomic {
			return 0, seg.faultf(ErrOpcode, "answers no atomic")
		}
		return MaxControlLen, nil
	}
	return maxTerminateLen, nil
}
