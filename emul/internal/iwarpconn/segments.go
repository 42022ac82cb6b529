package iwarpconn

import "github.com/goiwarp/iwarp/mpa"

// With CRCs on, Linux siw takes a TCP segment that ends inside an FPDU's trailer,
// its pad and CRC, for a bad CRC. This file keeps TCP from cutting there, without
// giving up segmentation offload.
//
// A batch is written as records, and TCP starts a new segment with each. Every
// FPDU's length is a multiple of 4. If it has no pad, its trailer is the CRC alone,
// so a cut at a multiple of 4 is never inside it. Where 4 divides the MSS, such
// FPDUs therefore go in records of any length: SACK blocks shorten a segment by a
// multiple of 4 too, and a window that is scaled ends at one. A padded FPDU, which
// only the end of a message needs, goes in a record that fits one segment. Where 4
// does not divide the MSS, every record must.

// sackBytes is the most that SACK blocks take from a segment. TCP's MSS does not
// allow for them.
const sackBytes = 36

// segments is how a sender fits FPDUs to TCP's segments.
type segments struct {
	mss    int // what FPDUs are fitted to
	mulpdu int // the longest ULPDU
	// single is the longest record that TCP will not cut, or 0 if cuts do no harm.
	single    int
	allSingle bool // every record must keep to that
}

// fitSegments sizes FPDUs to the path (RFC 5044 §4.5).
func (c *Conn) fitSegments() {
	t := &c.tx
	s := segments{mss: mpa.MaxFPDU}
	if mss := c.link.MSS(); mss > 0 && !c.stack.Unaligned {
		s.mss = mss
		// siw takes no markers.
		if t.enc.CRC && !t.enc.Markers {
			s.single, s.allSingle = max(mss-sackBytes, mpa.MinMULPDU+8)&^3, mss%4 != 0
		}
		if s.allSingle {
			s.mss = s.single
		}
	}
	if c.stack.MSS > 0 {
		s.mss = min(s.mss, c.stack.MSS)
	}
	s.mulpdu = mpa.MULPDU(s.mss, t.enc.Markers)
	if !t.enc.Markers {
		s.mulpdu = (s.mulpdu+mpa.LengthLen)&^3 - mpa.LengthLen // so that a full FPDU has no pad
	}
	t.segments = s
}

// nextPayload is how much of the current message the next FPDU carries, and how many
// such FPDUs can follow one another. It ends the batch's record if they may not join it.
func (c *Conn) nextPayload(b *batch) (n, fpdus int) {
	t := &c.tx
	header := t.msg.Header.Len()
	// The MSS grows with the peer's window, and can shrink with the path.
	if !b.fitted && int64(b.size)+int64(t.msg.Left) > alwaysFits {
		b.fitted = true
		c.fitSegments()
	}
	n, fpdus = t.msg.Fit(c.room(b)), 1
	if header+n == t.mulpdu && n < directBytes && !t.allSingle {
		fpdus = max(int(min(t.msg.Left/uint32(n), uint32(stageBytes-len(b.stage))/uint32(t.mss+mpa.MinMULPDU))), 1)
	}
	if t.single == 0 {
		return n, fpdus
	}
	size := mpa.LengthLen + header + n + mpa.TrailerLen(header+n)
	// Both kinds of header, with the length field, are a multiple of 4.
	if n%4 != 0 && size > t.single {
		n, size = n&^3, size-4
	}
	single := t.allSingle || n%4 != 0
	if (single || b.single) && b.record+size*fpdus > t.single {
		b.cut()
	}
	b.single = b.single || single
	return n, fpdus
}

// alwaysFits is the MSS that IPv4 paths have at least, less SACK blocks and an FPDU's
// header and trailer. So much data fits a segment whatever has changed, and is not
// worth a system call to ask.
const alwaysFits = 536 - sackBytes - 28

// room is the longest ULPDU to frame next. FPDUs fill each segment exactly where
// that is worth a header, so that the next segment starts with one (RFC 5044 §5.1).
func (c *Conn) room(b *batch) int {
	t := &c.tx
	if c.stack.Unaligned || b.record == 0 {
		return t.mulpdu
	}
	used := b.record
	if used >= t.mss {
		used %= t.mss
	}
	room := mpa.Room(t.mss-used, t.enc.Markers)
	if int64(t.msg.Header.Len())+int64(t.msg.Left) <= int64(room) || room >= max(t.mss/16, mpa.MinMULPDU) {
		return min(room, t.mulpdu)
	}
	return t.mulpdu
}
