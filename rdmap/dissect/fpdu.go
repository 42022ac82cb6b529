package dissect

import (
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// The framing of RFC 5044 §4, as far as placing holes and cuts needs it.
const (
	wordLen      = 4 // a marker, a CRC, or the length with the two control bytes
	markerPeriod = 512
)

// An fpdu is one FPDU, with what could be made of it.
type fpdu struct {
	at        tcpflow.Stamp
	size      int  // in the stream
	whole     bool // it has no hole
	crc       CRC
	badMarker bool
	cutInCRC  bool

	headless bool  // a hole hides its header
	invalid  error // why its header is not DDP and RDMAP
	header   ddp.Header
	op       rdmap.Opcode
	length   int    // of the payload
	payload  []byte // as far as the first hole
}

func (s *stream) marked() bool { return s.framed && s.conn.sendsMarkers(s.side) }

// aligned reports whether markers allow an FPDU to start at buf[i].
func (s *stream) aligned(i int) bool {
	return !s.marked() || (s.offset+int64(i)-s.origin)%wordLen == 0
}

// decoder returns a decoder for an FPDU that starts at buf[i].
func (s *stream) decoder(i int) mpa.Decoder {
	dec := mpa.Decoder{CRC: s.conn.mayUseCRC(), Markers: s.marked()}
	dec.Resume(s.offset + int64(i) - s.origin)
	return dec
}

// markersIn is how many of the n bytes from buf[i] on belong to markers.
func (s *stream) markersIn(i, n int) int {
	if !s.marked() {
		return 0
	}
	before := func(end int64) int64 { return end/markerPeriod*wordLen + min(end%markerPeriod, wordLen) }
	start := s.offset + int64(i) - s.origin
	return int(before(start+int64(n)) - before(start))
}

// peek parses the FPDU at the start of the window, if all of it is there.
func (s *stream) peek() (f fpdu, ok bool) {
	dec := s.decoder(0)
	if f.size, _ = dec.Peek(s.buf); f.size == 0 || f.size > len(s.buf) {
		return f, false
	}
	raw := s.buf[:f.size]
	if dec.Markers { // Next removes them in place, and a hunt may need these bytes again
		s.conn.unmarked = append(s.conn.unmarked[:0], raw...)
		raw = s.conn.unmarked
	}
	known := s.known(f.size)
	f.at, f.whole = s.spanOf(f.size-1).at, known == f.size
	checked := dec.CRC
	dec.CRC = checked && f.whole
	ulpdu, _, err := dec.Next(raw)
	switch {
	case !checked:
		f.crc = CRCOff
	case !f.whole:
		f.crc = CRCUnchecked
	case !errors.Is(err, mpa.ErrCRC):
		f.crc = CRCGood
	case s.conn.usesCRC():
		f.crc = CRCBad
	default:
		f.crc = CRCUnchecked
	}
	f.badMarker = f.whole && errors.Is(err, mpa.ErrMarker)
	f.cutInCRC = f.crc == CRCGood && s.cutWithin(f.size-mpa.TrailerLen(len(ulpdu)), f.size)

	seen := ulpdu[:max(0, min(len(ulpdu), known-s.markersIn(0, known)-mpa.LengthLen))]
	if f.payload, err = f.header.Parse(seen); err != nil {
		if f.headless = len(seen) < len(ulpdu); !f.headless {
			f.invalid = fmt.Errorf("a ULPDU of %s is too short for a DDP header", count(len(ulpdu), "byte"))
		}
		return f, true
	}
	f.length = len(ulpdu) - f.header.Len()
	f.op, f.invalid = classify(&f.header)
	return f, true
}

// classify is rdmap.Classify, with errors that say what was found.
func classify(h *ddp.Header) (rdmap.Opcode, error) {
	op, err := rdmap.Classify(h)
	switch want := op.Header(); {
	case h.CheckVersion() != nil:
		return op, fmt.Errorf("a segment has DDP version %d, not %d", h.Version, ddp.Version)
	case err == nil:
		return op, nil
	case errors.Is(err, rdmap.ErrVersion):
		return op, fmt.Errorf("a segment has RDMAP version %d, not %d", h.ULP>>6, rdmap.Version)
	case op > rdmap.OpAtomicResponse:
		return op, fmt.Errorf("a segment has the undefined %v", op)
	case want.Tagged:
		return op, fmt.Errorf("a segment of %v is untagged", op)
	case h.Tagged:
		return op, fmt.Errorf("a segment of %v is tagged", op)
	default:
		return op, fmt.Errorf("a segment of %v is for queue %d, not %d", op, h.QN, want.QN)
	}
}

// fpdu takes the next FPDU, and reports false if it needs more bytes.
func (s *stream) fpdu() bool {
	c := s.conn
	if need := s.markersIn(0, wordLen) + mpa.LengthLen; s.known(need) < min(need, len(s.buf)) || !s.aligned(0) {
		s.lose()
		return true
	}
	f, ok := s.peek()
	if !ok {
		return false
	}
	c.requireSetup(s.side, f.at)
	c.summary.FPDUs[f.crc]++
	c.crcSeen = c.crcSeen || f.crc == CRCGood
	switch {
	case f.crc == CRCBad:
		s.report(f.size, KindBadCRC, "bad CRC %x on an FPDU of %s", s.buf[f.size-wordLen:f.size], count(f.size, "byte"))
	case f.badMarker:
		s.report(f.size, KindBadMarker, "a marker does not point to the start of its FPDU of %s", count(f.size, "byte"))
	case f.invalid != nil:
		s.report(f.size, KindMalformed, "%v", f.invalid)
	}
	switch {
	case f.invalid != nil && f.crc != CRCGood:
		// Nothing vouches for the length either.
		s.lose()
		s.skip(1)
		return true
	case f.invalid != nil || f.headless:
		c.senders[s.side].miss()
	default:
		c.senders[s.side].segment(&f)
	}
	s.drop(f.size)
	return true
}
