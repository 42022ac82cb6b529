package mpa_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/mpa"
)

// codecsAt returns an encoder and a decoder that have reached a stream offset of
// 0, or of a multiple of 4 from 12 to 512.
func codecsAt(tb testing.TB, offset int, crc, markers bool) (*mpa.Encoder, *mpa.Decoder) {
	e, d := &mpa.Encoder{CRC: crc, Markers: markers}, &mpa.Decoder{CRC: crc, Markers: markers}
	if offset > 0 && markers {
		_, n, err := d.Next(e.Append(nil, make([]byte, offset-10)))
		require.NoError(tb, err)
		require.Equal(tb, offset, n)
	}
	return e, d
}

func counting(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i%251 + 1)
	}
	return b
}

func TestFPDUVectors(t *testing.T) {
	for _, v := range wire.Vectors() {
		t.Run(v.Name, func(t *testing.T) {
			e, d := codecsAt(t, v.Offset, true, v.Markers)
			require.Equal(t, append([]byte("abc"), v.FPDU...), e.Append([]byte("abc"), v.ULPDU))
			if !v.Markers {
				head := mpa.AppendLength(nil, len(v.ULPDU))
				trailer := e.AppendTrailer(nil, [][]byte{head, v.ULPDU[:5], nil, v.ULPDU[5:]})
				require.Len(t, trailer, mpa.TrailerLen(len(v.ULPDU)))
				require.Equal(t, v.FPDU, bytes.Join([][]byte{head, v.ULPDU, trailer}, nil))
			}

			for short := range v.FPDU {
				_, n, err := d.Next(v.FPDU[:short:short])
				require.NoError(t, err)
				require.Zero(t, n, "from %d bytes", short)
			}
			ulpdu, n, err := d.Next(append(bytes.Clone(v.FPDU), "next"...))
			require.NoError(t, err)
			require.Equal(t, len(v.FPDU), n)
			require.Equal(t, v.ULPDU, ulpdu)
		})
	}
}

func TestCRCCoversEveryByte(t *testing.T) {
	for _, v := range wire.Vectors() {
		_, fresh := codecsAt(t, v.Offset, true, v.Markers)
		for i, b := range v.FPDU {
			d := *fresh
			// A longer length needs more bytes before it can fail.
			_, _, err := d.Next(append(wire.With(v.FPDU, i, b^1), make([]byte, 300)...))
			require.ErrorIs(t, err, mpa.ErrCRC, "%s, byte %d", v.Name, i)
		}
	}
}

// Every position of the markers, against every length near a boundary.
func TestMarkersAtEveryOffset(t *testing.T) {
	data := counting(mpa.MaxMULPDU)
	for offset := 12; offset <= 512; offset += 4 {
		toMarker := 512 - offset
		for _, near := range []int{0, toMarker, toMarker + 508, toMarker + 2*508} {
			for n := max(near-12, 0); n < near+4; n++ {
				checkFraming(t, offset, true, true, data[:n], data[:3])
			}
		}
	}
	checkFraming(t, 0, true, true, data, data, data)
}

// checkFraming holds the encoder and the decoder to the naive framer.
func checkFraming(tb testing.TB, offset int, crc, markers bool, ulpdus ...[]byte) {
	e, d := codecsAt(tb, offset, crc, markers)
	naive := wire.Stream{CRC: crc, Markers: markers, Offset: offset}
	for _, ulpdu := range ulpdus {
		want, got := naive.Frame(ulpdu), e.Append(nil, ulpdu)
		if !crc {
			copy(got[len(got)-4:], want[len(want)-4:])
		}
		if !bytes.Equal(want, got) {
			tb.Fatalf("%d bytes at offset %d: want %x, got %x", len(ulpdu), offset, want, got)
		}
		size, length := d.Peek(want[:6])
		back, n, err := d.Next(want)
		if err != nil || n != len(want) || size != n || length != len(ulpdu) || !bytes.Equal(back, ulpdu) {
			tb.Fatalf("%d bytes at offset %d: took %d of %d bytes, gave %x: %v", len(ulpdu), offset, n, len(want), back, err)
		}
	}
}

// With CRC off, neither the CRC field, the pad nor a marker's reserved bits count.
func TestDecoderIgnoresWhatItMust(t *testing.T) {
	ulpdu := counting(601)
	fpdu := (&wire.Stream{Markers: true}).Frame(ulpdu)
	for _, c := range []struct {
		at   int
		flip byte
		want error
	}{
		{len(fpdu) - 1, 0xFF, nil},
		{len(fpdu) - 5, 0xFF, nil},
		{512, 0xFF, nil},
		{515, 0x03, nil},
		{515, 0x04, mpa.ErrMarker},
		{3, 0x04, mpa.ErrMarker},
	} {
		d := mpa.Decoder{Markers: true}
		got, _, err := d.Next(wire.With(fpdu, c.at, fpdu[c.at]^c.flip))
		require.Equal(t, c.want, err, "byte %d", c.at)
		require.Equal(t, ulpdu, got)
	}
}

func TestMULPDU(t *testing.T) {
	require.Equal(t, 1454, mpa.MULPDU(1460, false))
	require.Equal(t, 1442, mpa.MULPDU(1460, true))
	for emss := range 70000 {
		plain := emss - (6 + emss%4) // RFC 5044 §4.5
		marked := plain - 4*((emss+511)/512)
		if mpa.MULPDU(emss, false) != min(max(plain, 128), 64768) || mpa.MULPDU(emss, true) != min(max(marked, 128), 64768) {
			t.Fatalf("EMSS %d gives %d, and %d with markers", emss, mpa.MULPDU(emss, false), mpa.MULPDU(emss, true))
		}
	}
}

func TestFPDUSizeBounds(t *testing.T) {
	data := make([]byte, mpa.MaxULPDU)
	for offset := 12; offset <= 512; offset += 4 {
		for _, space := range []int{12, 511, 512, 513, 1024, 1399, 1460} {
			e, _ := codecsAt(t, offset, false, true)
			require.LessOrEqual(t, len(e.Append(nil, data[:mpa.Room(space, true)])), space)
		}
		_, d := codecsAt(t, offset, false, true)
		n, _ := d.Peek(bytes.Repeat([]byte{0xFF}, 6))
		require.LessOrEqual(t, n, mpa.MaxFPDU)
	}
	require.Negative(t, mpa.Room(7, false))
}

func TestCapturedFPDUs(t *testing.T) {
	for _, c := range wire.Captures(t) {
		count := 0
		for _, rest := range c.Rest {
			e, d := codecsAt(t, 0, c.CRC, false)
			for ; len(rest) > 0; count++ {
				ulpdu, n, err := d.Next(rest)
				require.NoError(t, err, c.Name)
				require.Equal(t, rest[:n], e.Append(nil, ulpdu), c.Name)
				rest = rest[n:]
			}
		}
		require.Equal(t, c.FPDUs, count, c.Name)
	}
}

func TestCodecsDoNotAllocate(t *testing.T) {
	ulpdu, buf := counting(2001), make([]byte, 0, 4096)
	parts := [][]byte{ulpdu}
	request := wire.Hex(wire.RequestVector)
	for _, markers := range []bool{false, true} {
		e, d := codecsAt(t, 0, true, markers)
		require.Zero(t, testing.AllocsPerRun(20, func() {
			_, _, err := d.Next(e.Append(buf, ulpdu))
			e.AppendTrailer(buf, parts)
			f, _, parseErr := mpa.ParseFrame(request)
			if _, appendErr := f.Append(buf); err != nil || parseErr != nil || appendErr != nil {
				t.Fatal(err, parseErr, appendErr)
			}
		}))
	}
}

func TestErrorCodes(t *testing.T) {
	texts := map[string]bool{}
	for i, e := range []mpa.Error{mpa.ErrClosed, mpa.ErrCRC, mpa.ErrMarker, mpa.ErrSetup, mpa.ErrCatastrophic, mpa.ErrIRD, mpa.ErrRTR} {
		require.EqualValues(t, i+1, e)
		texts[e.Error()] = true
	}
	require.Len(t, texts, 7)
	require.EqualError(t, mpa.Error(8), "MPA error 8")
}

func FuzzDecoder(f *testing.F) {
	for _, v := range wire.Vectors() {
		f.Add(v.FPDU, uint8(v.Offset/4), true, v.Markers)
		f.Add(v.FPDU, uint8(v.Offset/4), false, v.Markers)
	}
	f.Fuzz(func(t *testing.T, stream []byte, words uint8, crc, markers bool) {
		offset := 4 * int(words)
		if offset < 12 || offset > 512 {
			offset = 0
		}
		_, d := codecsAt(t, offset, crc, markers)
		naive := wire.Stream{CRC: crc, Markers: markers, Offset: offset}
		for {
			r := bytes.NewReader(stream)
			want, strictErr := naive.Read(r)
			got, n, err := d.Next(bytes.Clone(stream))
			if strictErr == nil && (err != nil || n == 0 || !bytes.Equal(want, got)) {
				t.Fatalf("a valid FPDU of %x gave %x: %v", want, got, err)
			}
			if n == 0 {
				return
			}
			require.Equal(t, len(stream)-r.Len(), n)
			if err != nil {
				return
			}
			if !markers {
				require.Equal(t, stream[2:][:len(got)], got)
			}
			stream = stream[n:]
		}
	})
}

func FuzzEncoder(f *testing.F) {
	f.Add(uint16(502), uint16(18), uint16(1018), true, true)
	f.Add(uint16(0), uint16(64768), uint16(1), false, false)
	data := counting(mpa.MaxMULPDU)
	f.Fuzz(func(t *testing.T, a, b, c uint16, crc, markers bool) {
		checkFraming(t, 0, crc, markers, data[:a%2048], data[:min(b, mpa.MaxMULPDU)], data[:c%2048])
	})
}
