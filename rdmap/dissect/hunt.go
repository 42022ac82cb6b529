package dissect

import (
	"encoding/binary"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// huntLimit is how many bytes after a loss are searched on a connection that has
// shown no iWARP. Any iWARP stream has several FPDUs in so many.
const huntLimit = 4 * mpa.MaxFPDU

// hunt looks for a Request or Reply at the start of a packet, which is where MPA
// takes over from another protocol (RFC 5044 §7.1.3), and for an FPDU anywhere.
// It reports false if it needs more bytes.
func (s *stream) hunt(final bool) bool {
	c := s.conn
	switch {
	case !s.framed && s.startsPacket() && keyed(s.buf[:s.known(keyLen)]):
		s.state = atFrame
		return true
	case s.spans[0].hole, c.session == nil && (!s.lossy || s.hunted > huntLimit):
		s.skip(s.packetRest())
		return true
	}
	i, rest := 0, s.packetRest()
	for ; i < rest; i++ {
		if likely, sure := s.opensFPDU(i); likely || !sure {
			break
		}
	}
	if i > 0 {
		s.hunted += i
		s.skip(i)
		return true
	}
	var found, sure bool
	if f, ok := s.peek(); ok {
		found, sure = s.convincing(&f)
	} else {
		sure = s.overtaken()
	}
	switch {
	case found:
		c.identify(0)
		c.senders[s.side].miss()
		s.state = atFPDU
	case !sure && !final:
		return false
	default:
		s.hunted++
		s.skip(1)
	}
	return true
}

// opensFPDU is a quick test of the two control bytes of an FPDU at buf[i]. It is
// not sure if they have yet to arrive.
func (s *stream) opensFPDU(i int) (likely, sure bool) {
	if !s.aligned(i) {
		return false, true
	}
	if i += s.markersIn(i, wordLen); i+wordLen > len(s.buf) {
		return false, false
	}
	// Both versions, and the reserved bits beside them.
	return s.buf[i+2]&0x3F == ddp.Version && s.buf[i+3]&0xF0 == rdmap.Version<<6, true
}

// overtaken reports whether the latest packet is exactly an FPDU, so that an
// earlier one which would reach across it is false. Waiting for the rest of that
// would hold this direction back behind the other.
func (s *stream) overtaken() bool {
	i := int(s.spans[len(s.spans)-1].start - s.offset)
	if i <= 0 {
		return false
	}
	likely, _ := s.opensFPDU(i)
	dec := s.decoder(i)
	size, _ := dec.Peek(s.buf[i:])
	return likely && i+size == len(s.buf)
}

// convincing judges an FPDU that a hunt has come upon. Random bytes look like a
// tagged header once in 16 KiB, so a header alone is not enough.
func (s *stream) convincing(f *fpdu) (found, sure bool) {
	switch {
	case f.invalid != nil, f.headless, f.badMarker, f.crc == CRCBad:
		return false, true
	case f.crc == CRCGood:
		return true, true
	}
	iwarp := s.conn.session != nil
	starts, ends := s.startsPacket(), s.endsPacket(f.size)
	// An untagged header has a queue number to match, and most senders zero an unused CRC.
	distinct := !f.header.Tagged || f.whole && binary.BigEndian.Uint32(s.buf[f.size-wordLen:]) == 0
	if starts && (ends || iwarp && !f.whole) || iwarp && distinct && ends {
		return true, true
	}
	if !iwarp && !distinct {
		return false, true
	}
	return s.opensFPDU(f.size)
}
