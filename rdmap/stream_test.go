package rdmap_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/ddp"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// The STags of an end's memory. Each covers size bytes from base.
const (
	open = iota + 1
	readOnly
	writeOnly
	foreign

	base, size = 0x1000, 64
)

func at(stag uint32, offset int) wire.Place { return wire.Place{STag: stag, TO: base}.Add(offset) }

// An end is a Stream and its owner.
type end struct {
	rdmap.Stream
	receives int
	revoked  bool // the STag open
	anything bool // all STags and offsets are good
}

func newEnd(terms mpa.Terms) *end {
	e := &end{receives: 2}
	e.Init(terms, e)
	return e
}

func (e *end) Tagged(stag ddp.STag) (ddp.Buffer, rdmap.Rights, bool) {
	const all = rdmap.RightRead | rdmap.RightWrite | rdmap.RightAtomic
	buf := ddp.Buffer{Base: base, Len: size, Foreign: stag == foreign}
	switch {
	case e.anything:
		return ddp.Buffer{Len: math.MaxUint64}, all, true
	case stag == readOnly:
		return buf, rdmap.RightRead, true
	case stag == writeOnly:
		return buf, rdmap.RightWrite, true
	}
	return buf, all, stag == open && !e.revoked || stag == foreign
}

func (e *end) Receive() (uint32, bool) {
	if e.anything {
		return math.MaxUint32, true
	}
	return size, e.receives > 0
}

func (e *end) Invalidate(stag ddp.STag) error {
	if stag != open || e.revoked {
		return errors.New("no such STag")
	}
	e.revoked = true
	return nil
}

// arrive gives the stream a segment.
func (e *end) arrive(b []byte) (seg rdmap.Segment, ev rdmap.Event, err error) {
	if err = e.Check(&seg, b[:min(len(b), ddp.UntaggedHeaderLen)], len(b)); err != nil {
		return seg, ev, err
	}
	ev, err = e.Commit(&seg, wire.Payload(b))
	if ev.Kind == rdmap.EventReceive || ev.Kind == rdmap.EventImmediate {
		e.receives--
	}
	return seg, ev, err
}

// take requires the segments to be accepted, and returns the last one's event.
func (e *end) take(t *testing.T, segments ...[]byte) (ev rdmap.Event) {
	t.Helper()
	for _, b := range segments {
		require.Zero(t, ev)
		var err error
		_, ev, err = e.arrive(b)
		require.NoError(t, err)
	}
	return ev
}

// whole returns a message as one segment.
func whole(m ddp.Message, payload []byte) []byte {
	return append(m.AppendHeader(nil, len(payload)), payload...)
}

func (e *end) read(sink wire.Place, n uint32) []byte {
	return whole(e.Read(nil, rdmap.ReadRequest{SinkSTag: ddp.STag(sink.STag), SinkTO: ddp.TO(sink.TO), Size: n}))
}

var (
	depths = mpa.Terms{IRD: 2, ORD: 2}
	eight  = []byte("8 bytes.")
)

func TestStreamSendsVectors(t *testing.T) {
	e := newEnd(mpa.Terms{Initiator: true, RTR: mpa.RTRRead, IRD: 2, ORD: 2})
	m, payload, ok := e.RTR(nil)
	require.True(t, ok)
	require.Equal(t, wire.ULPDU("Read RTR"), whole(m, payload))
	require.Equal(t, wire.ULPDU("siw Write RTR"), whole(e.EmptyWrite(), nil))
	require.Equal(t, wire.ULPDU("Send"), whole(e.Send(rdmap.OpSend, 9, 5), []byte("hello")))
	require.Equal(t, wire.ULPDU("Immediate Data"), whole(e.Immediate(nil, false, 0x05060708_01020304)))
	require.Equal(t, wire.With(wire.ULPDU("FetchAdd"), 25, 2), // the ID is ours to choose
		whole(e.Atomic(nil, rdmap.AtomicRequest{STag: 0x100, TO: 0x1000, Data: 5, CompareMask: math.MaxUint64})))
	require.Equal(t, wire.Untagged(wire.OpSendSEInvalidate, 9, 0, 3, 0, nil), whole(e.Send(rdmap.OpSendSEInvalidate, 9, 0), nil))

	e = newEnd(depths)
	e.anything = true
	e.take(t, wire.ULPDU("Read RTR"), wire.ULPDU("FetchAdd"))
	require.Equal(t, wire.ULPDU("siw Read Response"), whole(e.ReadResponse(e.Owed()), nil))
	e.Answered()
	require.Equal(t, wire.ULPDU("Atomic Response"), whole(e.AtomicResponse(nil, e.Owed(), 42)))
	e.Answered()
	require.Nil(t, e.Owed())
}

// Each side of each capture is replayed into a Stream, which must also make the
// same requests.
func TestCapturedStreams(t *testing.T) {
	for _, c := range wire.Captures(t) {
		var counts [wire.OpTerminate + 1]int
		for side := range 2 {
			e := newEnd(mpa.Terms{Initiator: side == 1, IRD: 4, ORD: 4})
			e.anything = true
			for _, sent := range c.ULPDUs(t, 1-side) {
				switch wire.Opcode(sent) {
				case wire.OpReadRequest:
					r, err := rdmap.ParseReadRequest(wire.Payload(sent))
					require.NoError(t, err)
					require.Equal(t, sent, whole(e.Read(nil, r)))
				case wire.OpSend:
					require.Equal(t, sent, whole(e.Send(rdmap.OpSend, 0, uint32(len(wire.Payload(sent)))), wire.Payload(sent)))
				}
			}
			for _, b := range c.ULPDUs(t, side) {
				seg, _, err := e.arrive(b)
				if term, ok := errors.AsType[*rdmap.Terminated](err); ok {
					require.Equal(t, wire.Code{1, 2, 2}, codeOf(term.Terminate.Cause))
				} else {
					require.NoError(t, err, c.Name)
				}
				if seg.Header.Last {
					counts[seg.Op]++
				}
			}
			require.False(t, e.MidMessage(), c.Name)
			require.Zero(t, e.Outstanding(), c.Name)
		}
		require.Equal(t, c.Counts, counts, c.Name)
	}
}

func TestRTRIsHidden(t *testing.T) {
	for _, kind := range []mpa.RTR{mpa.RTRSend, mpa.RTRWrite, mpa.RTRRead} {
		a, b := newEnd(mpa.Terms{Initiator: true, RTR: kind, ORD: 1}), newEnd(mpa.Terms{RTR: kind, IRD: 1})
		_, _, ok := b.RTR(nil)
		require.False(t, ok, "the responder sends none")
		m, payload, ok := a.RTR(nil)
		require.True(t, ok)
		_, _, ok = a.RTR(nil)
		require.False(t, ok, "there is only one")

		b.receives = 0
		require.Zero(t, b.take(t, whole(m, payload)))
		require.Equal(t, kind == mpa.RTRRead, a.AwaitsRTR())
		require.Equal(t, kind != mpa.RTRRead, a.CanRequest())
		require.Zero(t, a.Outstanding())
		if a.AwaitsRTR() {
			require.Zero(t, a.take(t, whole(b.ReadResponse(b.Owed()), nil)))
			require.True(t, a.CanRequest())
		}
		b.receives = 1
		require.Equal(t, rdmap.Event{Kind: rdmap.EventReceive}, b.take(t, whole(a.Send(rdmap.OpSend, 0, 0), nil)))
	}
}

// Control messages may be segmented like any other.
func TestMessagesInPieces(t *testing.T) {
	e := newEnd(depths)
	e.read(at(open, 0), 8)
	e.Atomic(nil, rdmap.AtomicRequest{})
	require.False(t, e.CanRequest())
	for _, c := range []struct {
		message []byte
		want    rdmap.Event
	}{
		{wire.Untagged(wire.OpSendInvalidate, open, 0, 1, 0, eight), rdmap.Event{Kind: rdmap.EventReceive, Length: 8}},
		{wire.Write(at(writeOnly, 1), eight), rdmap.Event{}},
		{wire.Untagged(wire.OpImmediate, 0, 0, 2, 0, wire.Hex("00000007 00000000")), rdmap.Event{Kind: rdmap.EventImmediate, Length: 8, Value: 7}},
		{wire.ReadResponse(at(open, 0), eight), rdmap.Event{Kind: rdmap.EventRead, Length: 8}},
		{wire.AtomicResponse(1, 2, 42), rdmap.Event{Kind: rdmap.EventAtomic, Value: 42}},
		{wire.ReadRequest(1, at(9, 0), 8, at(readOnly, 3)), rdmap.Event{}},
	} {
		pieces := wire.Split(c.message, 3)
		e.take(t, pieces[0])
		require.True(t, e.MidMessage())
		require.Equal(t, c.want, e.take(t, pieces[1:]...))
		require.False(t, e.MidMessage())
	}
	require.True(t, e.revoked)
	offset, err := e.Locate(e.Owed())
	require.NoError(t, err)
	require.EqualValues(t, 3, offset)
}

// The faults that depend on the stream's history. The emulator's tests provoke
// every other over a connection.
func TestStreamFaults(t *testing.T) {
	emptyRead := func(msn uint32) []byte { return wire.ReadRequest(msn, wire.Place{}, 0, wire.Place{}) }
	halves := wire.Split(wire.Send(1, eight), 4)
	for name, c := range map[string]struct {
		ird      mpa.Depth
		segments [][]byte
		code     wire.Code
	}{
		"no receive left":      {1, [][]byte{wire.Send(1, nil), wire.Send(2, nil), wire.Send(3, nil)}, wire.Code{1, 2, 2}},
		"MSN repeated":         {1, [][]byte{wire.Send(1, nil), wire.Send(1, nil)}, wire.Code{1, 2, 3}},
		"interleaved Sends":    {1, [][]byte{halves[0], wire.Send(2, nil)}, wire.Code{1, 2, 3}},
		"segment repeated":     {1, [][]byte{halves[0], halves[0]}, wire.Code{1, 2, 4}},
		"opcode changes":       {1, [][]byte{halves[0], wire.With(halves[1], 1, 0x40|wire.OpImmediate)}, wire.Code{0, 2, 6}},
		"beyond IRD":           {2, [][]byte{emptyRead(1), wire.FetchAdd(2, 1, at(open, 0), 1, 0), emptyRead(3)}, wire.Code{1, 2, 2}},
		"beyond IRD 3, so 4":   {3, [][]byte{emptyRead(1), emptyRead(2), emptyRead(3), emptyRead(4), emptyRead(5)}, wire.Code{1, 2, 2}},
		"one free empty Read":  {0, [][]byte{emptyRead(1), emptyRead(2)}, wire.Code{1, 2, 2}},
		"but no free Read":     {0, [][]byte{wire.ReadRequest(1, wire.Place{}, 1, at(open, 0))}, wire.Code{1, 2, 2}},
		"invalidated twice":    {1, [][]byte{wire.Untagged(4, open, 0, 1, 0, nil), wire.Untagged(6, open, 0, 2, 0, nil)}, wire.Code{0, 1, 9}},
		"endless Read Request": {1, wire.Split(append(emptyRead(1), make([]byte, 32)...), 20), wire.Code{1, 2, 5}},
	} {
		e := newEnd(mpa.Terms{IRD: c.ird})
		last := c.segments[len(c.segments)-1]
		for _, b := range c.segments[:len(c.segments)-1] {
			e.take(t, b)
		}
		_, _, err := e.arrive(last)
		var fault *rdmap.Fault
		require.ErrorAs(t, err, &fault, name)
		require.Equal(t, wire.Terminate(c.code, last, wire.EchoUntagged), fault.Terminate.AppendSegment(nil), name)
	}
}

func TestStreamDoesNotAllocate(t *testing.T) {
	a, b := newEnd(depths), newEnd(depths)
	b.anything = true
	buf, scratch := make([]byte, 0, 128), make([]byte, 0, rdmap.MaxControlLen)
	carry := func(to *end) func(ddp.Message, []byte) {
		return func(m ddp.Message, payload []byte) {
			if _, _, err := to.arrive(append(m.AppendHeader(buf, len(payload)), payload...)); err != nil {
				t.Fatal(err)
			}
		}
	}
	toA, toB := carry(a), carry(b)
	require.Zero(t, testing.AllocsPerRun(20, func() {
		toB(a.Send(rdmap.OpSend, 0, 8), eight)
		toB(a.Write(open, base, 8), eight)
		toB(a.Immediate(scratch, true, 1))
		toB(a.Read(scratch, rdmap.ReadRequest{Size: 8}))
		toB(a.Atomic(scratch, rdmap.AtomicRequest{}))
		toA(b.ReadResponse(b.Owed()), eight)
		b.Answered()
		toA(b.AtomicResponse(scratch, b.Owed(), 1))
		b.Answered()
	}))
}

// Whatever arrives, a Stream grants only what its memory allows, holds no more
// requests than its IRD, and ends in an error of the kinds that it documents.
func FuzzStream(f *testing.F) {
	seed := func(segments ...[]byte) { f.Add(wire.Script(segments...), uint8(0)) }
	seed(wire.Split(wire.Send(1, eight), 3)...)
	seed(wire.Write(at(open, 56), eight), wire.Untagged(wire.OpImmediate, 0, 0, 1, 0, eight), wire.Write(at(readOnly, 0), eight))
	seed(wire.ReadRequest(1, at(9, 0), 64, at(readOnly, 0)), wire.FetchAdd(2, 1, at(open, 8), 1, 0), wire.ULPDU("Terminate no buffer"))
	seed(wire.ReadResponse(at(open, 0), eight), wire.AtomicResponse(1, 2, 0), wire.Untagged(wire.OpSendInvalidate, open, 0, 1, 0, nil))
	seed(wire.Split(wire.CmpSwap(1, 1, at(foreign, 0), 0, 0, 0, 0), 20)...)
	f.Fuzz(func(t *testing.T, script []byte, options uint8) {
		terms := mpa.Terms{Initiator: options&1 != 0, RTR: mpa.RTR(1<<(options>>1&3)) >> 1, IRD: 2, ORD: 3}
		e := newEnd(terms)
		e.RTR(nil)
		e.read(at(open, 0), 8)
		e.Atomic(nil, rdmap.AtomicRequest{})
		for _, b := range wire.Segments(script) {
			revoked, receives := e.revoked, e.receives
			seg, _, err := e.arrive(b)
			if fault, ok := errors.AsType[*rdmap.Fault](err); ok {
				back, err := rdmap.ParseTerminate(fault.Terminate.Append(nil))
				require.NoError(t, err)
				require.Equal(t, rdmap.CauseOf(fault), back.Cause)
				require.NotContains(t, back.Cause.Error(), "no RFC")
				return
			} else if err != nil {
				_, terminated := errors.AsType[*rdmap.Terminated](err)
				require.True(t, seg.Op == rdmap.OpTerminate && (terminated || errors.Is(err, rdmap.ErrBadTerminate)))
				return
			}
			limit := uint64(size)
			switch seg.Place {
			case rdmap.PlaceTagged:
				require.True(t, seg.Header.STag == writeOnly || seg.Header.STag == open && !revoked)
				require.EqualValues(t, base+seg.Offset, seg.Header.TO)
			case rdmap.PlaceReceive:
				require.Positive(t, receives)
			case rdmap.PlaceSink:
				limit = 8
			case rdmap.PlaceNone:
				limit = 256
			}
			require.True(t, seg.Offset <= limit && uint64(seg.Len) <= limit-seg.Offset)
			require.Len(t, wire.Payload(b), int(seg.Len))
		}
		for held := 1; e.Owed() != nil; held++ {
			require.LessOrEqual(t, held, int(terms.IRD))
			if stag, to, n := e.Owed().Target(); n > 0 {
				require.True(t, stag == open || stag == readOnly && !e.Owed().IsAtomic)
				require.True(t, to >= base && to < base+size && to+ddp.TO(n) <= base+size)
			}
			e.Answered()
		}
	})
}
