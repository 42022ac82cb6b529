package ddp_test

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/ddp"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
)

func header(t *testing.T, segment []byte) ddp.Header {
	var h ddp.Header
	payload, err := h.Parse(segment)
	require.NoError(t, err)
	require.Equal(t, wire.Payload(segment), payload)
	return h
}

func TestHeaders(t *testing.T) {
	for hex, want := range map[string]ddp.Header{
		"c142 01020304 05060708090a0b0c":           {Tagged: true, Last: true, Version: 1, ULP: 0x42, STag: 0x01020304, TO: 0x05060708090a0b0c},
		"8140 00000001 0000000000000000":           {Tagged: true, Version: 1, ULP: 0x40, STag: 1},
		"4144 01020304 05060708 090a0b0c 0d0e0f10": {Last: true, Version: 1, ULP: 0x44, ULPData: 0x01020304, QN: 0x05060708, MSN: 0x090a0b0c, MO: 0x0d0e0f10},
		"03ff 00000000 00000000 00000001 00000000": {Version: 3, ULP: 0xff, MSN: 1},
	} {
		b := wire.Hex(hex)
		require.Equal(t, b, want.Append(nil))
		require.Len(t, b, want.Len())
		require.Equal(t, want, header(t, append(b, "payload"...)))
		require.Equal(t, want, header(t, wire.With(b, 0, b[0]|0x3C)), "reserved bits")
		for short := range b {
			_, err := new(ddp.Header).Parse(b[:short])
			require.ErrorIs(t, err, ddp.ErrShort)
		}
	}
}

func TestCheckVersion(t *testing.T) {
	for version := range uint8(4) {
		tagged, untagged := ddp.Header{Tagged: true, Version: version}, ddp.Header{Version: version}
		if version == 1 {
			require.NoError(t, tagged.CheckVersion())
			require.NoError(t, untagged.CheckVersion())
		} else {
			require.Equal(t, ddp.ErrTaggedVersion, tagged.CheckVersion())
			require.Equal(t, ddp.ErrUntaggedVersion, untagged.CheckVersion())
		}
	}
}

// cut returns the segments that a Message makes of a message in one segment.
func cut(t *testing.T, whole []byte, mulpdu int) (segments [][]byte) {
	payload := wire.Payload(whole)
	m := ddp.Message{Header: header(t, whole), Left: uint32(len(payload))}
	for m.Header.Last = false; !m.Header.Last; {
		n := m.Fit(mulpdu)
		segments = append(segments, append(m.AppendHeader(nil, n), payload[:n]...))
		payload = payload[n:]
	}
	return segments
}

func TestSegmentation(t *testing.T) {
	const mulpdu = 128
	for size := range 3 * mulpdu {
		for _, whole := range [][]byte{
			wire.Untagged(wire.OpSendInvalidate, 9, 0, 7, 0, make([]byte, size)),
			wire.Write(wire.Place{STag: 9, TO: math.MaxUint32 - 200}, make([]byte, size)),
		} {
			require.Equal(t, wire.Split(whole, mulpdu-wire.HeaderLen(whole)), cut(t, whole, mulpdu))
		}
	}
	longest := ddp.Message{Left: math.MaxUint32}
	require.Equal(t, 1000-18, longest.Fit(1000))
}

// Our segments of siw's messages are siw's segments.
func TestCapturedSegments(t *testing.T) {
	split := 0
	for _, c := range wire.Captures(t) {
		for side := range 2 {
			var theirs [][]byte
			var whole []byte
			for _, segment := range c.ULPDUs(t, side) {
				if theirs = append(theirs, segment); len(theirs) == 1 {
					whole = wire.With(segment, 0)
				} else {
					whole = append(whole, wire.Payload(segment)...)
					split++
				}
				if wire.IsLast(segment) {
					require.Equal(t, theirs, cut(t, whole, max(len(theirs[0]), 128)), c.Name)
					theirs = nil
				}
			}
		}
	}
	require.Equal(t, 18, split)
}

func TestTaggedPlacement(t *testing.T) {
	low, top := ddp.Buffer{Base: 0x1000, Len: 100}, ddp.Buffer{Base: math.MaxUint64 - 99, Len: 100}
	for name, c := range map[string]struct {
		buf    ddp.Buffer
		to     ddp.TO
		n      uint32
		offset uint64
		err    error
	}{
		"all":              {low, 0x1000, 100, 0, nil},
		"last byte":        {low, 0x1000 + 99, 1, 99, nil},
		"one before":       {low, 0x0FFF, 2, 0, ddp.ErrBounds},
		"one over":         {low, 0x1001, 100, 0, ddp.ErrBounds},
		"just after":       {low, 0x1000 + 100, 1, 0, ddp.ErrBounds},
		"4 GiB after":      {low, 0x1000 + 1<<32, 1, 0, ddp.ErrBounds},
		"4 GiB long":       {low, 0x1001, math.MaxUint32, 0, ddp.ErrBounds},
		"empty buffer":     {ddp.Buffer{Base: 8}, 8, 1, 0, ddp.ErrBounds},
		"the highest byte": {top, math.MaxUint64, 1, 99, nil},
		"wrap":             {top, math.MaxUint64, 2, 0, ddp.ErrTOWrap},
		"already wrapped":  {top, 0, 1, 0, ddp.ErrBounds},
		"another stream's": {ddp.Buffer{Len: 100, Foreign: true}, 0, 1, 0, ddp.ErrForeignSTag},
	} {
		offset, err := c.buf.Locate(c.to, c.n)
		require.Equal(t, c.err, err, name)
		require.Equal(t, c.offset, offset, name)
	}
}

func TestUntaggedPlacement(t *testing.T) {
	var q ddp.Queue
	for i, c := range []struct {
		h   ddp.Header
		n   uint32
		err error
	}{
		{ddp.Header{MSN: 0}, 1, ddp.ErrMSNRange},
		{ddp.Header{MSN: 2}, 1, ddp.ErrMSNRange},
		{ddp.Header{MSN: 1, MO: 1}, 1, ddp.ErrInvalidMO},
		{ddp.Header{MSN: 1}, 101, ddp.ErrTooLong},
		{ddp.Header{MSN: 1}, 60, nil},
		{ddp.Header{MSN: 2}, 1, ddp.ErrMSNRange},
		{ddp.Header{MSN: 1, MO: 59}, 1, ddp.ErrInvalidMO},
		{ddp.Header{MSN: 1, MO: 60}, 41, ddp.ErrTooLong},
		{ddp.Header{MSN: 1, MO: 60}, math.MaxUint32 - 10, ddp.ErrTooLong},
		{ddp.Header{MSN: 1, MO: 60, Last: true}, 40, nil},
		{ddp.Header{MSN: 1}, 1, ddp.ErrMSNRange},
		{ddp.Header{MSN: 2, Last: true}, 0, nil},
	} {
		err := q.CheckMSN(&c.h)
		if err == nil {
			err = q.CheckFit(&c.h, c.n, 100)
		}
		require.Equal(t, c.err, err, "step %d", i)
		if err == nil {
			q.Advance(&c.h, c.n)
			require.Equal(t, !c.h.Last, q.Open())
		}
	}
}

func TestMSNWraps(t *testing.T) {
	var q ddp.Queue
	q.Advance(&ddp.Header{MSN: math.MaxUint32, Last: true}, 0)
	require.NoError(t, q.CheckMSN(&ddp.Header{MSN: 0}))
}

func TestErrorCodes(t *testing.T) {
	want := map[ddp.Error]bool{}
	for typ, codes := range [][]ddp.Error{
		{0: ddp.ErrCatastrophic},
		{ddp.ErrInvalidSTag, ddp.ErrBounds, ddp.ErrForeignSTag, ddp.ErrTOWrap, ddp.ErrTaggedVersion},
		{1: ddp.ErrInvalidQN, ddp.ErrNoBuffer, ddp.ErrMSNRange, ddp.ErrInvalidMO, ddp.ErrTooLong, ddp.ErrUntaggedVersion},
	} {
		for code, e := range codes {
			if want[e] = true; typ != 2 || code != 0 {
				require.EqualValues(t, typ<<8|code, e)
			}
		}
	}
	for e := range ddp.Error(0x400) {
		require.Equal(t, want[e], e.Defined(), e.Error())
	}
	require.EqualError(t, ddp.Error(0x307), "DDP error of type 3, code 7")
}

func TestCodecsDoNotAllocate(t *testing.T) {
	buf := make([]byte, 0, ddp.UntaggedHeaderLen)
	require.Zero(t, testing.AllocsPerRun(20, func() {
		for _, tagged := range []bool{false, true} {
			m := ddp.Message{Header: ddp.Header{Tagged: tagged}, Left: 500}
			var h ddp.Header
			if _, err := h.Parse(m.AppendHeader(buf, m.Fit(128))); err != nil {
				t.Fatal(err)
			}
		}
	}))
}

func FuzzHeader(f *testing.F) {
	for _, v := range wire.Vectors() {
		f.Add(v.ULPDU[:min(len(v.ULPDU), 32)], uint64(1), uint64(100))
	}
	f.Add(wire.Write(wire.Place{TO: math.MaxUint64}, []byte{1, 2}), uint64(math.MaxUint64-9), uint64(10))
	f.Fuzz(func(t *testing.T, segment []byte, base, size uint64) {
		var h ddp.Header
		payload, err := h.Parse(segment)
		if err != nil {
			require.True(t, len(segment) == 0 || len(segment) < wire.HeaderLen(segment))
			return
		}
		require.Equal(t, wire.With(segment, 0, segment[0]&^0x3C), append(h.Append(nil), payload...))
		if !h.Tagged || len(payload) == 0 {
			return
		}
		// The bounds again, in numbers that cannot wrap.
		sum := func(a, b uint64) *big.Int {
			return new(big.Int).Add(new(big.Int).SetUint64(a), new(big.Int).SetUint64(b))
		}
		end := sum(uint64(h.TO), uint64(len(payload)))
		inside := uint64(h.TO) >= base && end.Cmp(sum(base, size)) <= 0 && end.Cmp(sum(math.MaxUint64, 1)) <= 0
		offset, err := ddp.Buffer{Base: ddp.TO(base), Len: size}.Locate(h.TO, uint32(len(payload)))
		require.Equal(t, inside, err == nil)
		require.True(t, !inside || offset == uint64(h.TO)-base)
	})
}
