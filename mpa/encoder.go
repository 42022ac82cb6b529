package mpa

import (
	"encoding/binary"
	"slices"

	"github.com/goiwarp/iwarp/mpa/internal/crc32c"
)

// An Encoder frames the ULPDUs of one direction. Set its fields before the
// first. A ULPDU must be no longer than [MaxULPDU], or with markers [MaxMULPDU].
type Encoder struct {
	CRC     bool
	Markers bool

	phase phase
}

// Append appends the FPDU for ulpdu to b.
func (e *Encoder) Append(b, ulpdu []byte) []byte {
	return e.Seal(append(AppendLength(b, len(ulpdu)), ulpdu...), len(b))
}

// AppendLength starts an FPDU for a ULPDU of n bytes. [Encoder.Seal] or
// [Encoder.AppendTrailer] ends it.
func AppendLength(b []byte, n int) []byte { return binary.BigEndian.AppendUint16(b, uint16(n)) }

// Seal turns b[start:], a length field and its ULPDU, into an FPDU.
func (e *Encoder) Seal(b []byte, start int) []byte {
	b = appendPad(b, len(b)-start)
	if e.Markers {
		b = e.mark(b, start)
	}
	var crc uint32
	if e.CRC {
		crc = crc32c.Update(0, b[start:])
	}
	return binary.LittleEndian.AppendUint32(b, crc)
}

// AppendTrailer appends the pad and CRC for an FPDU whose length field and
// ULPDU lie in parts, so that a payload need not be copied. It is for a stream
// without markers.
func (e *Encoder) AppendTrailer(b []byte, parts [][]byte) []byte {
	var n int
	var crc uint32
	for _, p := range parts {
		n += len(p)
		if e.CRC {
			crc = crc32c.Update(crc, p)
		}
	}
	start := len(b)
	if b = appendPad(b, n); e.CRC && len(b) > start {
		crc = crc32c.Update(crc, b[start:])
	}
	return binary.LittleEndian.AppendUint32(b, crc)
}

func appendPad(b []byte, n int) []byte {
	for ; n&3 != 0; n++ {
		b = append(b, 0)
	}
	return b
}

// mark spreads out b[start:], an FPDU that lacks only its CRC, and puts markers
// in the gaps.
func (e *Encoder) mark(b []byte, start int) []byte {
	end := len(b) - start
	first, count := e.phase.markers(end + crcLen)
	e.phase.advance(end + crcLen + count*markerLen)
	b = slices.Grow(b, count*markerLen)[:len(b)+count*markerLen]
	fpdu := b[start:]
	for i := count - 1; i >= 0; i-- {
		from, at := first+i*markerGap, first+i*markerPeriod
		copy(fpdu[at+markerLen:], fpdu[from:end])
		binary.BigEndian.PutUint32(fpdu[at:], uint32(fpduptr(at, first)))
		end = from
	}
	return b
}
