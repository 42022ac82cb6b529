package pcapfile

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A builder writes records field by field, in one byte order.
type builder struct{ binary.ByteOrder }

var little, big = builder{binary.LittleEndian}, builder{binary.BigEndian}

func (b builder) fields(values ...any) (out []byte) {
	for _, v := range values {
		switch x := v.(type) {
		case int:
			v = int32(x)
		case string:
			v = []byte(x)
		}
		var err error
		if out, err = binary.Append(out, b.ByteOrder, v); err != nil {
			panic(err)
		}
	}
	return out
}

func (b builder) block(kind int, values ...any) []byte {
	body := b.fields(values...)
	body = append(body, make([]byte, -len(body)&3)...)
	return b.fields(kind, len(body)+12, body, len(body)+12)
}

func (b builder) section() []byte {
	return b.block(blockSection, 0x1A2B3C4D, uint16(1), uint16(0), int64(-1))
}

func (b builder) iface(link uint16, options ...any) []byte {
	return b.block(blockInterface, link, uint16(0), 0, b.fields(options...))
}

func (b builder) classic(magic uint32, fraction int) [][]byte {
	// The snap length of 2 is a lie, and the link type's top bits describe a checksum.
	return [][]byte{
		b.fields(magic, uint16(2), uint16(4), 0, 0, 2, 0x24000000|276),
		b.fields(7, fraction, 5, 5, "hello"),
		b.fields(7, fraction, 2, 9, "cu"),
	}
}

func (b builder) ng() [][]byte {
	return [][]byte{
		b.section(),
		b.iface(1, uint16(2), uint16(3), "lo0\x00", uint16(optionResolution), uint16(1), "\x81\x00\x00\x00", uint16(optionOffset), uint16(8), int64(5)),
		b.iface(276),
		b.block(0xBAD, "custom"),
		b.block(blockEnhanced, 1, 0, 7_500_000, 5, 5, "hello"),
		b.block(blockObsolete, uint16(0), uint16(3), 0, 5, 2, 9, "cu"),
		b.block(blockSimple, 3, "abc"),
	}
}

func zipped(b []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(b)
	_ = w.Close()
	return out.Bytes()
}

// readAll returns a nil error for a file that ends well.
func readAll(in io.Reader) (packets []Packet, _ error) {
	r, err := NewReader(in)
	for err == nil {
		var p Packet
		if p, err = r.Next(); errors.Is(err, io.EOF) {
			return packets, nil
		} else if err == nil {
			p.Data = bytes.Clone(p.Data)
			packets = append(packets, p)
		}
	}
	return packets, err
}

func TestFormats(t *testing.T) {
	when := time.Unix(7, 5e8).UTC()
	classic := []Packet{{when, 276, 5, []byte("hello")}, {when, 276, 9, []byte("cu")}}
	ng := []Packet{classic[0], {when, 1, 9, []byte("cu")}, {time.Unix(0, 0).UTC(), 1, 3, []byte("abc")}}
	for name, c := range map[string]struct {
		records [][]byte
		want    []Packet
	}{
		"pcap":                     {little.classic(0xA1B2C3D4, 5e5), classic},
		"big-endian pcap":          {big.classic(0xA1B2C3D4, 5e5), classic},
		"nanosecond pcap":          {little.classic(0xA1B23C4D, 5e8), classic},
		"big-endian nanosecond":    {big.classic(0xA1B23C4D, 5e8), classic},
		"pcapng":                   {little.ng(), ng},
		"sections of either order": {slices.Concat(big.ng(), little.ng()), slices.Concat(ng, ng)},
	} {
		t.Run(name, func(t *testing.T) {
			file := slices.Concat(c.records...)
			for _, in := range []io.Reader{bytes.NewReader(file), iotest.OneByteReader(bytes.NewReader(zipped(file))), iotest.DataErrReader(bytes.NewReader(file))} {
				got, err := readAll(in)
				require.NoError(t, err)
				require.Equal(t, c.want, got)
			}

			at := 0
			for _, record := range c.records {
				for cut := max(at+1, 4); cut < at+len(record); cut++ {
					_, err := readAll(bytes.NewReader(file[:cut]))
					require.ErrorIs(t, err, ErrTruncated, "cut at %d", cut)
				}
				at += len(record)
				_, err := readAll(bytes.NewReader(file[:at]))
				require.NoError(t, err, "cut between records, at %d", at)
			}

			z := zipped(file)
			got, err := readAll(bytes.NewReader(z[:len(z)-3]))
			assert.ErrorIs(t, err, ErrTruncated)
			assert.Equal(t, c.want, got)
		})
	}
}

var damaged = func() map[string][]byte {
	b := little
	ng := func(blocks ...[]byte) []byte { return slices.Concat(b.section(), slices.Concat(blocks...)) }
	header := b.classic(0xA1B2C3D4, 0)[0]
	return map[string][]byte{
		"a packet claims 4294967295 bytes":      b.fields(header, 0, 0, -1, -1),
		"a block claims 4294967292 bytes":       ng(b.fields(blockEnhanced, -4, 0)),
		"a block claims 0 bytes":                ng(b.fields(9, 0, 0)),
		"starts with length 12 and ends with 8": ng(b.fields(9, 12, 8)),
		"no byte-order mark":                    b.block(blockSection, 0, 0, 0, 0),
		"not of pcapng version 1":               b.block(blockSection, 0x1A2B3C4D, 2, 0, 0),
		"an interface block is too short":       ng(b.block(blockInterface)),
		"timestamp resolution 0x40":             ng(b.iface(1, uint16(optionResolution), uint16(1), "\x40")),
		"a packet block is too short":           ng(b.block(blockEnhanced)),
		"names interface 0 of 0":                ng(b.iface(1), b.section(), b.block(blockEnhanced, 0, 0, 0, 0, 0)),
		"claims 9 bytes in a block of 4":        ng(b.iface(1), b.block(blockEnhanced, 0, 0, 0, 9, 9, "abcd")),
		"has no interface":                      ng(b.block(blockSimple, 0)),
		"gzip: invalid header":                  []byte("\x1f\x8bnot really gzip"),
	}
}()

func TestDamage(t *testing.T) {
	for words, file := range damaged {
		_, err := readAll(bytes.NewReader(file))
		assert.ErrorIs(t, err, ErrDamaged, words)
		assert.ErrorContains(t, err, words)
	}
}

func TestOtherInput(t *testing.T) {
	for file, words := range map[string]string{"": "empty", "\x1b[2Jtext": `"\x1b[2J"`, "\x28\xb5\x2f\xfd": "zstd", string(zipped([]byte("text"))): `"text"`} {
		_, err := NewReader(bytes.NewReader([]byte(file)))
		assert.ErrorIs(t, err, ErrFormat)
		assert.ErrorContains(t, err, words)
	}
}

func TestReadErrorIsNotDamage(t *testing.T) {
	broken := errors.New("broken disk")
	file := slices.Concat(little.ng()...)
	for _, n := range []int{0, 10, 50} {
		_, err := readAll(io.MultiReader(bytes.NewReader(file[:n]), iotest.ErrReader(broken)))
		assert.Equal(t, broken, err)
	}
}

func FuzzReader(f *testing.F) {
	for _, records := range [][][]byte{little.ng(), big.ng(), little.classic(0xA1B2C3D4, 0), big.classic(0xA1B23C4D, 0)} {
		f.Add(slices.Concat(records...))
	}
	f.Add(zipped(slices.Concat(little.ng()...)))
	for _, file := range damaged {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		packets, err := readAll(bytes.NewReader(file))
		if err != nil && !errors.Is(err, ErrFormat) && !errors.Is(err, ErrTruncated) {
			require.ErrorIs(t, err, ErrDamaged)
		}
		for _, p := range packets {
			require.LessOrEqual(t, len(p.Data), min(p.Length, maxRecord))
			_, err := p.Time.MarshalJSON()
			require.NoError(t, err)
		}
	})
}

func TestAWrongOriginalLengthEndsNothing(t *testing.T) {
	for original, want := range map[int]int{0: 5, 4: 5, -1: maxRecord} {
		for _, records := range [][][]byte{
			{big.classic(0xA1B2C3D4, 0)[0], big.fields(7, 0, 5, original, "hello"), big.fields(7, 0, 4, 4, "next")},
			{little.section(), little.iface(1), little.block(blockEnhanced, 0, 0, 0, 5, original, "hello"),
				little.block(blockEnhanced, 0, 0, 0, 4, 4, "next")},
		} {
			r, err := NewReader(bytes.NewReader(slices.Concat(records...)))
			require.NoError(t, err)
			p, err := r.Next()
			require.NoError(t, err)
			assert.Equal(t, "hello", string(p.Data))
			assert.Equal(t, want, p.Length)
			p, err = r.Next()
			require.NoError(t, err)
			assert.Equal(t, "next", string(p.Data))
			_, err = r.Next()
			assert.Equal(t, io.EOF, err)
		}
	}
}
