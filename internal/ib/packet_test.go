package ib_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goiwarp/iwarp/internal/ib"
	wt "github.com/goiwarp/iwarp/internal/wiretest"
)

// headerLens has every opcode that is known, by the figures of §9.2 to §9.4.
var headerLens = map[ib.Opcode]int{
	0x00: 12, 0x01: 12, 0x02: 12, 0x03: 16, 0x04: 12, 0x05: 16, 0x06: 28, 0x07: 12, 0x08: 12, 0x09: 16, 0x0A: 28, 0x0B: 32,
	0x0C: 28, 0x0D: 16, 0x0E: 12, 0x0F: 16, 0x10: 16, 0x11: 16, 0x12: 24, 0x13: 40, 0x14: 40, 0x16: 16, 0x17: 16,
	0x20: 12, 0x21: 12, 0x22: 12, 0x23: 16, 0x24: 12, 0x25: 16, 0x26: 28, 0x27: 12, 0x28: 12, 0x29: 16, 0x2A: 28, 0x2B: 32,
	0x64: 20, 0x65: 24,
}

func TestEveryOpcode(t *testing.T) {
	for i := range 256 {
		op := ib.Opcode(i)
		want, known := headerLens[op]
		require.Equal(t, known, op.Traits() != 0, op)
		wire := wt.With(make([]byte, ib.MaxHeaders), 0, byte(op))
		var p ib.Packet
		if !known {
			require.ErrorContains(t, p.Parse(wire), fmt.Sprintf("unknown opcode %#02x", i))
			continue
		}
		require.Equal(t, want, op.HeaderLen(), op)
		require.NoError(t, p.Parse(wire[:want]))
		require.Len(t, p.Append(nil), want)
		for n := range want {
			require.ErrorIs(t, p.Parse(wire[:n]), ib.ErrPacket)
		}
		require.ErrorContains(t, p.Parse(wt.With(wire, 1, 0x10)[:want]), "too few", "a pad with no payload")
		require.ErrorContains(t, p.Parse(wt.With(wire, 1, 0x01)), "version 1")
	}
}

// drawPacket sets only the fields that the opcode has.
func drawPacket(t *rapid.T) ib.Packet {
	u24 := func() uint32 { return rapid.Uint32Max(1<<24-1).Draw(t, "24 bits") }
	u32 := func() uint32 { return rapid.Uint32().Draw(t, "32 bits") }
	u64 := func() uint64 { return rapid.Uint64().Draw(t, "64 bits") }
	p := ib.Packet{
		Opcode:    rapid.SampledFrom(slices.Sorted(maps.Keys(headerLens))).Draw(t, "opcode"),
		Solicited: rapid.Bool().Draw(t, "SE"), AckRequest: rapid.Bool().Draw(t, "A"), DestQP: ib.QPN(u24()), PSN: ib.PSN(u24()),
		Payload: rapid.SliceOfN(rapid.Byte(), 1, 9).Draw(t, "payload"),
	}
	traits := p.Opcode.Traits()
	if traits.Has(ib.HasDETH) {
		p.QKey, p.SourceQP = u32(), ib.QPN(u24())
	}
	if traits.Has(ib.HasRETH) {
		p.Addr, p.RKey, p.Length = u64(), u32(), u32()
	}
	if traits.Has(ib.HasAETH) {
		p.Syndrome, p.MSN = ib.Syndrome(u32()), u24()
	}
	if traits.Has(ib.HasImm | ib.HasIETH) {
		p.Imm = u32()
	}
	if traits.Has(ib.IsAtomic) {
		if p.Data = u64(); !traits.Has(ib.IsResponse) {
			p.Addr, p.RKey, p.Compare = u64(), u32(), u64()
		}
	}
	return p
}

func TestPacketRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawPacket(t)
		wire := want.Append([]byte("kept"))
		require.Equal(t, "kept", string(wire[:4]))
		require.Zero(t, len(wire)%4)
		var got ib.Packet
		require.NoError(t, got.Parse(wire[4:]))
		require.Equal(t, want, got)
	})
}

func TestCut(t *testing.T) {
	for _, c := range []struct {
		op   ib.Opcode
		size int
		want string // each packet's opcode and length
	}{
		{0x04, 0, "04:0"},
		{0x04, 256, "04:256"},
		{0x04, 257, "00:256 02:1"},
		{0x05, 768, "00:256 01:256 03:256"},
		{0x17, 300, "00:256 16:44"},
		{0x00, 512, "00:256 01:256"},
		{0x01, 512, "01:256 01:256"},
		{0x03, 257, "01:256 03:1"},
		{0x16, 5, "16:5"},
		{0x0B, 513, "06:256 07:256 09:1"},
		{0x06, 256, "06:256"},
		{0x08, 300, "07:256 08:44"},
		{0x2A, 300, "26:256 28:44"},
		{0x10, 600, "0d:256 0e:256 0f:88"},
		{0x0D, 512, "0d:256 0e:256"},
		{0x65, 256, "65:256"},
		{0x0C, 0, "0c:0"},
		{0x11, 300, "11:0"}, // a reason in words
	} {
		whole := ib.Packet{Opcode: c.op, PSN: ib.MaxPSN, Solicited: true, AckRequest: true, Length: 9999, Payload: make([]byte, c.size)}
		for i := range whole.Payload {
			whole.Payload[i] = byte(i % 251)
		}
		var words []string
		var joined []byte
		whole.Cut(ib.MTU256, func(p *ib.Packet) {
			last := len(words) == strings.Count(c.want, " ")
			assert.Equal(t, ib.MaxPSN.Add(uint32(len(words))), p.PSN)
			assert.Equal(t, []any{last, last, uint32(9999)}, []any{p.Solicited, p.AckRequest, p.Length}, c.want)
			words, joined = append(words, fmt.Sprintf("%02x:%d", uint8(p.Opcode), len(p.Payload))), append(joined, p.Payload...)
		})
		assert.Equal(t, c.want, strings.Join(words, " "))
		assert.True(t, bytes.HasPrefix(whole.Payload, joined), c.want)
	}
}

func TestCodecDoesNotAllocate(t *testing.T) {
	e, p := ib.Envelope{MTU: ib.MTU4096}, ib.Packet{Opcode: ib.RC.Op(ib.WriteOnlyImm), Payload: []byte("hello")}
	buf := make([]byte, 0, 256)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		header := e.Encode()
		if err := e.Parse(p.Append(append(buf, header[:]...)), &p); err != nil {
			t.Fatal(err)
		}
	}))
}

func FuzzPacket(f *testing.F) {
	for _, c := range rxePackets(f, "rc") {
		f.Add(c.transport)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var p, again ib.Packet
		if err := p.Parse(wire); err != nil {
			require.ErrorIs(t, err, ib.ErrPacket)
			return
		}
		require.NoError(t, again.Parse(p.Append(nil)))
		require.Equal(t, p, again)
	})
}
