package ddp

import (
	"encoding/binary"
	"errors"
)

// The headers (RFC 5041 §4.2, §4.3):
//
//	tagged:    control(1) RsvdULP(1) STag(4) TO(8)
//	untagged:  control(1) RsvdULP(5) QN(4) MSN(4) MO(4)
const (
	TaggedHeaderLen   = 14
	UntaggedHeaderLen = 18

	// Version is the only DDP version that RFC 5041 defines.
	Version = 1

	flagTagged  = 0x80
	flagLast    = 0x40
	versionMask = 0x03
)

type (
	// An STag (steering tag) names a tagged buffer.
	STag uint32
	// A TO (tagged offset) is an address within the range of an STag.
	TO uint64
	// A QN numbers an untagged queue.
	QN uint32
	// An MSN numbers the messages of a queue, from 1.
	MSN uint32
	// An MO is an offset within an untagged message.
	MO uint32
)

// ErrShort means a segment that ends within its header.
var ErrShort = errors.New("a DDP segment was shorter than its header")

// A Header is the header of a segment of either model.
type Header struct {
	Tagged  bool
	Last    bool
	Version uint8
	ULP     uint8 // the first byte of RsvdULP

	STag STag // tagged
	TO   TO   // tagged

	ULPData uint32 // untagged: the rest of RsvdULP
	QN      QN     // untagged
	MSN     MSN    // untagged
	MO      MO     // untagged
}

// Len is the header's length on the wire.
func (h *Header) Len() int {
	if h.Tagged {
		return TaggedHeaderLen
	}
	return UntaggedHeaderLen
}

// Append appends the header to b.
func (h *Header) Append(b []byte) []byte {
	control := h.Version & versionMask
	if h.Last {
		control |= flagLast
	}
	if h.Tagged {
		b = append(b, control|flagTagged, h.ULP)
		b = binary.BigEndian.AppendUint32(b, uint32(h.STag))
		return binary.BigEndian.AppendUint64(b, uint64(h.TO))
	}
	b = append(b, control, h.ULP)
	b = binary.BigEndian.AppendUint64(b, uint64(h.ULPData)<<32|uint64(h.QN))
	return binary.BigEndian.AppendUint64(b, uint64(h.MSN)<<32|uint64(h.MO))
}

// Parse sets h from the start of a segment and returns the payload. The only
// error is [ErrShort].
func (h *Header) Parse(segment []byte) (payload []byte, err error) {
	if len(segment) < TaggedHeaderLen {
		return nil, ErrShort
	}
	control := segment[0]
	*h = Header{Tagged: control&flagTagged != 0, Last: control&flagLast != 0, Version: control & versionMask, ULP: segment[1]}
	if h.Tagged {
		h.STag = STag(binary.BigEndian.Uint32(segment[2:]))
		h.TO = TO(binary.BigEndian.Uint64(segment[6:]))
		return segment[TaggedHeaderLen:], nil
	}
	if len(segment) < UntaggedHeaderLen {
		return nil, ErrShort
	}
	h.ULPData = binary.BigEndian.Uint32(segment[2:])
	h.QN = QN(binary.BigEndian.Uint32(segment[6:]))
	h.MSN = MSN(binary.BigEndian.Uint32(segment[10:]))
	h.MO = MO(binary.BigEndian.Uint32(segment[14:]))
	return segment[UntaggedHeaderLen:], nil
}
