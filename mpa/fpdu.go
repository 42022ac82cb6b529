package mpa

// An FPDU (RFC 5044 §4.1), less any markers:
//
//	length(2) ULPDU pad(0..3) CRC(4)
const (
	// LengthLen is the size of the field before the ULPDU.
	LengthLen = 2
	// MaxULPDU is the longest ULPDU that the length field can describe.
	MaxULPDU = 1<<16 - 1
	// MaxFPDU is the most bytes that one FPDU can take in the stream.
	MaxFPDU = maxUnmarked + (maxUnmarked/markerGap+1)*markerLen

	// MinMULPDU and MaxMULPDU bound the ULPDUs that a sender makes (RFC 5044 §3).
	MinMULPDU = 128
	MaxMULPDU = 64768

	crcLen      = 4
	maxUnmarked = LengthLen + MaxULPDU + 3 + crcLen

	// A marker (RFC 5044 §4.3) is reserved(2) FPDUPTR(2), at each multiple of 512.
	markerLen    = 4
	markerPeriod = 512
	markerGap    = markerPeriod - markerLen
)

// TrailerLen is the size of the pad and CRC after a ULPDU of n bytes.
func TrailerLen(n int) int { return -(LengthLen+n)&3 + crcLen }

// Room is the longest ULPDU whose FPDU is sure to fit in space bytes. It is
// negative if none does.
func Room(space int, markers bool) int {
	n := space&^3 - LengthLen - crcLen
	if markers {
		n -= markerLen * ((space + markerPeriod - 1) / markerPeriod)
	}
	return min(n, MaxMULPDU)
}

// MULPDU is the longest ULPDU to send where TCP's segments hold emss bytes
// (RFC 5044 §4.5).
func MULPDU(emss int, markers bool) int { return max(Room(emss, markers), MinMULPDU) }

// A phase is a stream offset, modulo the period of markers.
type phase uint16

// markers tells, for an FPDU of n unmarked bytes that starts at p, how far in
// its first marker is and how many it has.
func (p phase) markers(n int) (first, count int) {
	first = -int(p) & (markerPeriod - 1)
	if first >= n {
		return first, 0
	}
	return first, (n-first-1)/markerGap + 1
}

func (p *phase) advance(n int) { *p = phase((int(*p) + n) % markerPeriod) }

// fpduptr is the value of the marker at offset at of an FPDU whose first marker
// is at first. It points back to the length field, which a leading marker precedes.
func fpduptr(at, first int) uint16 {
	if first == 0 && at > 0 {
		at -= markerLen
	}
	return uint16(at)
}
