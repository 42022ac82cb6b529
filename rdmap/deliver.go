package rdmap

import (
	"errors"

	"github.com/goiwarp/iwarp/ddp"
)

// An EventKind says what the arrival of a segment has brought about.
type EventKind uint8

// The kinds.
const (
	EventNone      EventKind = iota
	EventReceive             // a Send has filled the current receive with Length bytes
	EventImmediate           // Value consumes the current receive, behind a Write of Length bytes
	EventRead                // our oldest request, a Read of Length bytes, is complete
	EventAtomic              // our oldest request, an atomic, found Value
)

// An Event is a whole message to tell the application about.
type Event struct {
	Kind   EventKind
	Length uint32
	Value  uint64
}

// A Terminated error is a Terminate from the peer. It gets no answer.
type Terminated struct {
	Terminate Terminate
}

func (t *Terminated) Error() string { return t.Terminate.String() }

// TerminateIn returns the Terminate that a whole segment holds, or nil. It is for
// segments that no Stream will see.
func TerminateIn(segment []byte) *Terminated {
	var h ddp.Header
	payload, err := h.Parse(segment)
	if op, _ := Classify(&h); err != nil || op != OpTerminate {
		return nil
	}
	t, _ := ParseTerminate(payload) // one too short to give a cause still ends the stream
	return &Terminated{t}
}

// ErrBadTerminate is a Terminate too short to have a cause. It gets no answer.
var ErrBadTerminate = errors.New("the peer sent a Terminate too short to give a cause")

// Commit records that seg, from Check, has been placed. It needs the payload
// only if seg.Place is PlaceNone. The error is a [*Fault], a [*Terminated] or
// [ErrBadTerminate].
func (s *Stream) Commit(seg *Segment, payload []byte) (Event, error) {
	first := s.expect
	if first {
		s.expect, s.rtr = false, 0
	}
	h := &seg.Header
	switch seg.Op {
	case OpWrite:
		if !s.writing {
			s.written = 0
		}
		s.written += seg.Len
		s.writing = !h.Last
		return Event{}, nil
	case OpReadResponse:
		return s.commitResponse(seg), nil
	}

	q := &s.queues[h.QN]
	if !seg.Op.IsSend() && (q.Open() || !h.Last) {
		s.pieces[h.QN] = append(s.pieces[h.QN][:h.MO], payload...)
		payload = s.pieces[h.QN]
	}
	q.Advance(h, seg.Len)
	switch {
	case !h.Last:
		s.opened[h.QN] = seg.Op
		return Event{}, nil
	case seg.rtr:
		return Event{}, nil
	case seg.Op.IsSend():
		return s.deliverSend(seg)
	case seg.Op.IsImmediate():
		return s.deliverImmediate(seg, payload)
	case seg.Op == OpAtomicResponse:
		return s.deliverAtomic(seg, payload)
	case seg.Op == OpTerminate:
		t, err := ParseTerminate(payload)
		if err != nil {
			return Event{}, ErrBadTerminate
		}
		return Event{}, &Terminated{t}
	}
	return Event{}, s.queueRequest(seg, payload, first)
}

func (s *Stream) commitResponse(seg *Segment) (ev Event) {
	a := s.awaited.At(0)
	a.done += seg.Len
	a.begun = true
	if seg.Header.Last {
		if !a.rtr {
			ev = Event{Kind: EventRead, Length: a.size}
		}
		s.awaited.Pop()
	}
	return ev
}

func (s *Stream) deliverSend(seg *Segment) (Event, error) {
	s.written = 0
	if seg.Op.Invalidates() {
		stag := ddp.STag(seg.Header.ULPData)
		if err := s.mem.Invalidate(stag); err != nil {
			return Event{}, seg.faultf(ErrCannotInvalidate, "cannot revoke STag %#x: %v", stag, err)
		}
	}
	return Event{Kind: EventReceive, Length: uint32(seg.Header.MO) + seg.Len}, nil
}

func (seg *Segment) malformed(err error) error {
	return seg.Fault(ErrStream, "the peer sent "+err.Error())
}

func (s *Stream) deliverImmediate(seg *Segment, payload []byte) (Event, error) {
	v, err := ParseImmediate(payload)
	if err != nil {
		return Event{}, seg.malformed(err)
	}
	ev := Event{Kind: EventImmediate, Length: s.written, Value: v}
	s.written = 0
	return ev, nil
}

func (s *Stream) deliverAtomic(seg *Segment, payload []byte) (Event, error) {
	resp, err := ParseAtomicResponse(payload)
	if err != nil {
		return Event{}, seg.malformed(err)
	}
	if want := s.awaited.At(0).id; resp.ID != want {
		return Event{}, seg.faultf(ErrStream, "is for request %d, but %d is due", resp.ID, want)
	}
	s.awaited.Pop()
	return Event{Kind: EventAtomic, Value: resp.Original}, nil
}

func (s *Stream) queueRequest(seg *Segment, payload []byte, first bool) (err error) {
	r := Request{IsAtomic: seg.Op == OpAtomicRequest, msn: seg.Header.MSN}
	if r.IsAtomic {
		r.Atomic, err = ParseAtomicRequest(payload)
	} else {
		r.Read, err = ParseReadRequest(payload)
	}
	if err != nil {
		return seg.malformed(err)
	}
	if _, _, n := r.Target(); first && n > 0 && s.ird == 0 {
		return seg.faultf(ddp.ErrNoBuffer, "is one more than the IRD of 0 allows")
	}
	if r.IsAtomic && r.Atomic.Op != FetchAdd && r.Atomic.Op != CmpSwap {
		return seg.faultf(ErrOpcode, "is for the undefined %v", r.Atomic.Op)
	}
	if _, err := s.Locate(&r); err != nil {
		return err
	}
	*s.owed.Push() = r
	return nil
}
