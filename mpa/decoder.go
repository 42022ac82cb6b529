package mpa

import (
	"encoding/binary"

	"github.com/goiwarp/iwarp/mpa/internal/crc32c"
)

// A Decoder takes the ULPDUs out of one direction's stream. Set its fields
// before the first.
type Decoder struct {
	CRC     bool
	Markers bool

	phase phase
}

// Resume makes the next FPDU start offset bytes after the setup frame, a
// multiple of 4. It is for analysers, whose captures can lack part of a stream.
func (d *Decoder) Resume(offset int64) { d.phase = phase(offset % markerPeriod) }

// Peek tells the lengths of the FPDU that b starts with and of its ULPDU. Both
// are 0 if b is too short to tell.
func (d *Decoder) Peek(b []byte) (fpdu, ulpdu int) {
	at := 0
	if d.Markers && d.phase == 0 {
		at = markerLen
	}
	if len(b) < at+LengthLen {
		return 0, 0
	}
	ulpdu = int(binary.BigEndian.Uint16(b[at:]))
	fpdu = LengthLen + ulpdu + TrailerLen(ulpdu)
	if d.Markers {
		_, count := d.phase.markers(fpdu)
		fpdu += count * markerLen
	}
	return fpdu, ulpdu
}

// Next checks the FPDU that b starts with, and returns its ULPDU and the bytes
// that it took. If b does not hold all of it, n is 0. Markers are removed in
// place.
//
// The error is [ErrCRC] or [ErrMarker]. The ULPDU and n come with it for the
// sake of analysers; a receiver must deliver nothing more (RFC 5044 §8).
func (d *Decoder) Next(b []byte) (ulpdu []byte, n int, err error) {
	n, length := d.Peek(b)
	if n == 0 || len(b) < n {
		return nil, 0, nil
	}
	body := b[:n-crcLen]
	if d.CRC && crc32c.Update(0, body) != binary.LittleEndian.Uint32(b[len(body):]) {
		err = ErrCRC
	}
	if d.Markers && !d.unmark(body) && err == nil {
		err = ErrMarker
	}
	return body[LengthLen : LengthLen+length], n, err
}

// unmark closes up the markers in an FPDU that lacks its CRC, and reports
// whether they were right.
func (d *Decoder) unmark(body []byte) bool {
	ok := true
	first, _ := d.phase.markers(0)
	d.phase.advance(len(body) + crcLen)
	for at, to := first, first; at < len(body); at += markerPeriod {
		// The low two bits are reserved (RFC 5044 §4.2).
		ok = ok && binary.BigEndian.Uint16(body[at+2:])&^3 == fpduptr(at, first)
		to += copy(body[to:], body[at+markerLen:min(at+markerPeriod, len(body))])
	}
	return ok
}
