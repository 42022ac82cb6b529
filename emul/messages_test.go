package emul_test

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

func TestMessagesOnTheWire(t *testing.T) {
	const ones = math.MaxUint64
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		data := noise(1, 200003)
		g, sink := s.region(data), s.blank(8)
		for _, c := range []struct {
			wr   verbs.SendWR
			want [][]byte
		}{
			{verbs.SendWR{}, [][]byte{wire.Send(1, nil)}},
			{verbs.SendWR{SGL: g.whole()}, [][]byte{wire.Send(2, data)}},
			{verbs.SendWR{SGL: g.sgl(0, 1), Flags: verbs.Solicited}, [][]byte{wire.Untagged(wire.OpSendSE, 0, 0, 3, 0, data[:1])}},
			{verbs.SendWR{Op: verbs.OpSendInvalidate, SGL: g.whole(), Invalidate: 9}, [][]byte{wire.Untagged(wire.OpSendInvalidate, 9, 0, 4, 0, data)}},
			{verbs.SendWR{Op: verbs.OpSendInvalidate, Flags: verbs.Solicited, Invalidate: 9}, [][]byte{wire.Untagged(wire.OpSendSEInvalidate, 9, 0, 5, 0, nil)}},
			{verbs.SendWR{Op: verbs.OpWrite}, [][]byte{wire.Write(elsewhere, nil)}},
			{verbs.SendWR{Op: verbs.OpWrite, SGL: g.whole()}, [][]byte{wire.Write(elsewhere, data)}},
			{verbs.SendWR{Op: verbs.OpWriteImm, SGL: g.sgl(0, 2), Imm: 0x0102030405060708},
				[][]byte{wire.Write(elsewhere, data[:2]), wire.Untagged(wire.OpImmediate, 0, 0, 6, 0, wire.Hex("05060708 01020304"))}},
			{verbs.SendWR{Op: verbs.OpWriteImm, Flags: verbs.Solicited},
				[][]byte{wire.Write(elsewhere, nil), wire.Untagged(wire.OpImmediateSE, 0, 0, 7, 0, make([]byte, 8))}},
		} {
			c.wr.Remote = remoteElsewhere
			s.post(c.wr)
			for _, message := range c.want {
				require.LessOrEqual(t, p.expectMessage(message), 64768, "RFC 5044 §3")
			}
			s.expect(s.scq, 0, verbs.StatusOK)
		}

		operands := verbs.Atomic{Add: 1, AddMask: 2, Compare: 3, CompareMask: 4, Swap: 5, SwapMask: 6}
		for i, op := range []verbs.Opcode{verbs.OpFetchAdd, verbs.OpMaskedFetchAdd, verbs.OpCmpSwap, verbs.OpMaskedCmpSwap} {
			s.post(verbs.SendWR{Op: op, SGL: sink.whole(), Remote: remoteElsewhere, Atomic: operands})
			got := p.recv()
			msn, id := uint32(i+1), requestID(got)
			require.Equal(t, [][]byte{
				wire.FetchAdd(msn, id, elsewhere, 1, 0),
				wire.FetchAdd(msn, id, elsewhere, 1, 2),
				wire.CmpSwap(msn, id, elsewhere, 5, ones, 3, ones),
				wire.CmpSwap(msn, id, elsewhere, 5, 6, 3, 4),
			}[i], got)
			p.send(wire.AtomicResponse(msn, id, uint64(42+i)))
			s.expect(s.scq, 0, verbs.StatusOK)
			require.EqualValues(t, 42+i, binary.NativeEndian.Uint64(sink.Bytes()))
		}

		// Reads share the atomics' MSNs.
		s.post(verbs.SendWR{Op: verbs.OpRead, SGL: sink.whole(), Remote: remoteElsewhere})
		p.expect(wire.ReadRequest(5, sink.place(), 8, elsewhere))
		p.send(wire.Split(wire.ReadResponse(sink.place(), eight), 3)...)
		s.expect(s.scq, 0, verbs.StatusOK)
		require.Equal(t, eight, sink.Bytes())
	})
}

// Responses leave in the order of their requests, and see all that came before.
func TestRequestsAreServedInOrder(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		data := noise(1, 1<<20)
		g := s.region(data)
		word, old := g.place().Add(len(data)-8), binary.NativeEndian.Uint64(eight)
		copy(data[len(data)-8:], eight)
		p.send(
			wire.Write(word, eight),
			wire.ReadRequest(1, elsewhere, uint32(len(data)), g.place()),
			wire.FetchAdd(2, 70, word, 5, 0),
			wire.CmpSwap(3, 71, word, 0xAB00, 0xFF00, old+5, math.MaxUint64),
			wire.ReadRequest(4, elsewhere, 8, word))
		p.expectMessage(wire.ReadResponse(elsewhere, data))
		p.expect(
			wire.AtomicResponse(1, 70, old),
			wire.AtomicResponse(2, 71, old+5),
			wire.ReadResponse(elsewhere, binary.NativeEndian.AppendUint64(nil, (old+5)&^0xFF00|0xAB00)))
		s.expectEmpty(s.rcq)
		s.expectEmpty(s.scq)
	})
}

// ORD and fences hold work back, but never a Read Response, and work completes in
// the order posted.
func TestORDAndFenceOnTheWire(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		g := s.blank(8)
		read := verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: g.whole(), Remote: remoteElsewhere}
		s.post(slices.Concat(
			[]verbs.SendWR{read, {ID: 2}},
			slices.Repeat([]verbs.SendWR{read}, scriptedDepth),
			[]verbs.SendWR{{ID: 3, Flags: verbs.Fence}})...)
		asked := func(msn uint32) []byte { return wire.ReadRequest(msn, g.place(), 8, elsewhere) }
		answer := wire.ReadResponse(g.place(), eight)

		p.expect(asked(1), wire.Send(1, nil), asked(2), asked(3), asked(4))
		p.sync(1)
		s.expectEmpty(s.scq)
		p.send(answer)
		p.expect(asked(5))
		s.expect(s.scq, 1, verbs.StatusOK)
		s.expect(s.scq, 2, verbs.StatusOK)
		p.send(answer, answer, answer)
		p.sync(2)
		p.send(answer)
		p.expect(wire.Send(2, nil))
		for range scriptedDepth {
			s.expect(s.scq, 1, verbs.StatusOK)
		}
		s.expect(s.scq, 3, verbs.StatusOK)
	})
}

// All of this is odd and legal.
func TestUnusualSegmentsAreAccepted(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		g := s.blank(math.MaxUint16)
		first, second := s.postRecv(1, 8), s.postRecv(2, 8)
		s.postRecv(3, 1)
		largest := noise(1, math.MaxUint16-wire.EchoTagged)
		halves := wire.Split(wire.Send(2, eight), 4)
		p.send(
			// Zero-length forms, whose STags and offsets must not be checked.
			wire.Write(wire.Place{TO: math.MaxUint64}, nil),
			wire.ReadRequest(1, wire.Place{}, 0, wire.Place{STag: 1, TO: math.MaxUint64}),
			// Reserved bits, and an Invalidate STag that the opcode does not use.
			wire.With(wire.Untagged(wire.OpSend, g.place().STag, 0, 1, 0, eight), 0, 0x7D, 0x73),
			// A Write in the middle of a Send, and an empty last segment.
			halves[0], wire.Write(g.place(), largest), wire.More(halves[1]), wire.Untagged(wire.OpSend, 0, 0, 2, 8, nil),
			// Immediate Data on its own.
			wire.Untagged(wire.OpImmediate, 0, 0, 3, 0, wire.Hex("00000007 00000000")))
		p.expect(wire.ReadResponse(wire.Place{}, nil))
		require.False(t, s.expect(s.rcq, 1, verbs.StatusOK).Invalidated)
		require.EqualValues(t, 8, s.expect(s.rcq, 2, verbs.StatusOK).Length)
		require.EqualValues(t, 7, s.expect(s.rcq, 3, verbs.StatusOK).Imm)
		require.Equal(t, eight, first.Bytes())
		require.Equal(t, eight, second.Bytes())
		sameBytes(t, largest, g.Bytes()[:len(largest)], "the largest Write")
	})
}

func TestSendWithInvalidateRevokes(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		s, p := newRig(t, cfg).scripted()
		window := s.bind(s.blank(8), 0, 8, verbs.RemoteWrite).Remote()
		s.postRecv(1, 8)
		write := wire.Write(placeOf(window), eight)
		halves := wire.Split(sendInvalidate(uint32(window.RKey)), 4)
		// The key holds until the message is complete.
		p.send(halves[0], write, halves[1], write)
		wc := s.expect(s.rcq, 1, verbs.StatusOK)
		require.True(t, wc.Invalidated)
		require.Equal(t, window.RKey, wc.InvalidatedKey)
		terminated(s, p, invalidSTag, write, wire.EchoTagged)
	})
}

func TestFPDUsFitTheMSS(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		for _, c := range []struct {
			mss     int
			markers byte
			mulpdu  int
		}{{1460, 0, 1454}, {1460, wire.M, 1442}, {1399, 0, 1390}} {
			cfg.MSS = c.mss
			s, p, _ := newRig(t, cfg).answer(request(c.markers, 0, 1, 1), verbs.ConnParams{})
			data := noise(1, 20000)
			p.send(wire.ReadRequest(1, elsewhere, uint32(len(data)), s.region(data).place()))
			require.Equal(t, c.mulpdu, p.expectMessage(wire.ReadResponse(elsewhere, data)))
		}
	})
}

func TestAddressRevealsOnlyItsOffsetInAPage(t *testing.T) {
	r := newRig(t, emul.Config{})
	pd, all := r.newPD(), slices.Concat(guard, eight, guard)
	pages := map[verbs.Addr]bool{}
	for range 8 {
		g := r.registerGuarded(pd, all, 0, allAccess)
		require.EqualValues(t, uintptr(unsafe.Pointer(&g.Bytes()[0]))%4096, g.Remote().Addr%4096)
		pages[g.Remote().Addr/4096] = true
	}
	require.Greater(t, len(pages), 6, "addresses given for the same memory")
}

// RFC 5040 §8.1.1, item 8.
func TestSTagsAreUnpredictable(t *testing.T) {
	const count = 512
	var ones [32]int
	steps := map[uint32]bool{}
	var last uint32
	for range 2 {
		r := newRig(t, emul.Config{})
		pd := r.newPD()
		for range count / 2 {
			g := r.register(pd, eight, 0, allAccess)
			stag := g.place().STag
			require.NoError(t, g.Close())
			steps[stag-last], last = true, stag
			for bit := range ones {
				ones[bit] += int(stag >> bit & 1)
			}
		}
	}
	require.Greater(t, len(steps), count-8, "distinct steps from one STag to the next")
	for bit, n := range ones {
		require.InDelta(t, count/2, n, count/4, "how often bit %d is set", bit) // 11 standard deviations
	}
}
