package iwarpconn

import (
	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

const (
	// inPlaceBytes is the missing payload from which a system call of its own
	// costs less than a copy.
	inPlaceBytes = 8 << 10
	// inPlaceTail is the end of a payload, which goes through the buffer so that
	// its last byte can be placed last.
	inPlaceTail = 8
	// bulkAhead is how far to read beyond a payload while large ones are coming.
	bulkAhead = 2 << 10
	// bulkMemory is how many small FPDUs end that.
	bulkMemory = 4
)

// inPlace is the state of reading payloads straight into their regions, which
// needs a stream with no CRC to verify first (RFC 5044 §6) and no markers.
type inPlace struct {
	allowed bool
	bulk    uint8 // not 0 if a large FPDU came lately

	open   bool // rx.seg has been checked, and its header taken from the buffer
	header [ddp.UntaggedHeaderLen]byte
	length int // of the ULPDU
	placed int
}

func (p *inPlace) saw(ulpdu int) {
	if ulpdu >= inPlaceBytes && p.allowed {
		p.bulk = bulkMemory
	} else if p.bulk > 0 {
		p.bulk--
	}
}

// beginInPlace opens the partial FPDU in the buffer, if that is worth it. One
// that fails its checks is left to arrive whole, and to be refused then.
func (c *Conn) beginInPlace() bool {
	r := &c.rx
	p, have := &r.inPlace, r.Unread()
	if !p.allowed || len(have) < mpa.LengthLen+len(p.header) || !c.opening.heard {
		return false
	}
	_, p.length = r.dec.Peek(have)
	if p.length-len(have) < inPlaceBytes {
		return false
	}
	copy(p.header[:], have[mpa.LengthLen:])
	if c.stream.Check(&r.seg, p.header[:], p.length) != nil || r.seg.Place == rdmap.PlaceNone {
		return false
	}
	r.From += mpa.LengthLen + r.seg.Header.Len()
	p.open, p.placed, p.bulk = true, 0, bulkMemory
	return true
}

// recheck makes sure that the open segment's STag still stands, or ends the QP.
func (c *Conn) recheck() bool {
	r := &c.rx
	if err := c.stream.Check(&r.seg, r.inPlace.header[:], r.inPlace.length); err != nil {
		c.refuse(err)
		return false
	}
	return true
}

// unplaced is how much of the open segment can still be read in place.
func (r *receiver) unplaced() int { return int(r.seg.Len) - inPlaceTail - r.inPlace.placed }

// restOfFPDU is how many bytes of the open segment's FPDU are still to be handled.
func (r *receiver) restOfFPDU() int {
	if !r.inPlace.open {
		return 0
	}
	return r.unplaced() + inPlaceTail + mpa.TrailerLen(r.inPlace.length)
}

// continueInPlace places what the buffer has of the open segment, and reports
// whether that completes it.
func (c *Conn) continueInPlace() bool {
	r := &c.rx
	p := &r.inPlace
	if n := min(r.unplaced(), r.To-r.From); n > 0 {
		if !c.recheck() || !c.put(p.placed, r.Buf[r.From:][:n], false) {
			return false
		}
		p.placed += n
		r.From += n
	}
	rest := inPlaceTail + mpa.TrailerLen(p.length)
	if r.unplaced() > 0 || r.To-r.From < rest {
		return false
	}
	if !c.recheck() || !c.put(p.placed, r.Buf[r.From:][:inPlaceTail], r.seg.Header.Last) {
		return false
	}
	r.From += rest
	p.open = false
	c.commit(nil)
	return true
}
