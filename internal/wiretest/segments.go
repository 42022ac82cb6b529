package wiretest

import (
	"bytes"
	"encoding/binary"
)

// The RDMAP opcodes (RFC 5040 §4.1, RFC 7306 §4.1).
const (
	OpWrite = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSE
	OpSendSEInvalidate
	OpTerminate
	OpImmediate
	OpImmediateSE
	OpAtomicRequest
	OpAtomicResponse
)

// A Place is an STag and a tagged offset.
type Place struct {
	STag uint32
	TO   uint64
}

// Add returns the place n bytes further on.
func (p Place) Add(n int) Place { return Place{p.STag, p.TO + uint64(n)} }

// Tagged returns the last segment of a tagged message.
func Tagged(op byte, to Place, payload []byte) []byte {
	return pack(byte(0xC1), 0x40|op, to, payload)
}

// Untagged returns the last segment of an untagged message.
func Untagged(op byte, invalidate, qn, msn, mo uint32, payload []byte) []byte {
	return pack(byte(0x41), 0x40|op, invalidate, qn, msn, mo, payload)
}

// More returns a copy of a segment without its Last flag.
func More(segment []byte) []byte { return With(segment, 0, segment[0]&^0x40) }

// With returns a copy of b with the bytes at offset replaced.
func With(b []byte, offset int, replacement ...byte) []byte {
	b = bytes.Clone(b)
	copy(b[offset:], replacement)
	return b
}

// Write returns a Write of one segment.
func Write(to Place, payload []byte) []byte { return Tagged(OpWrite, to, payload) }

// ReadResponse returns a Read Response of one segment.
func ReadResponse(to Place, payload []byte) []byte { return Tagged(OpReadResponse, to, payload) }

// Send returns a Send of one segment.
func Send(msn uint32, payload []byte) []byte { return Untagged(OpSend, 0, 0, msn, 0, payload) }

// ReadRequest returns a Read Request.
func ReadRequest(msn uint32, sink Place, size uint32, source Place) []byte {
	return Untagged(OpReadRequest, 0, 1, msn, 0, pack(sink, size, source))
}

// FetchAdd returns an Atomic Request to add.
func FetchAdd(msn, id uint32, to Place, add, mask uint64) []byte {
	return Untagged(OpAtomicRequest, 0, 1, msn, 0, pack(uint32(0), id, to, add, mask, uint64(0), ^uint64(0)))
}

// CmpSwap returns an Atomic Request to compare and swap.
func CmpSwap(msn, id uint32, to Place, swap, swapMask, compare, compareMask uint64) []byte {
	return Untagged(OpAtomicRequest, 0, 1, msn, 0, pack(uint32(2), id, to, swap, swapMask, compare, compareMask))
}

// AtomicResponse returns an Atomic Response.
func AtomicResponse(msn, id uint32, original uint64) []byte {
	return Untagged(OpAtomicResponse, 0, 3, msn, 0, pack(id, original))
}

// A Code is the layer, type and code of a Terminate.
type Code [3]byte

// The bytes of an offending segment that a Terminate echoes.
const (
	EchoNone     = 0
	EchoTagged   = 14
	EchoUntagged = 18
	EchoRead     = 18 + 28
)

// Terminate returns a Terminate that echoes so much of the offending segment.
func Terminate(code Code, offender []byte, echo int) []byte {
	body := []byte{code[0]<<4 | code[1], code[2], 0, 0}
	if echo > 0 {
		body[2] = 0xC0
		body = pack(body, uint16(len(offender)), offender[:echo])
	}
	if echo == EchoRead {
		body[2] |= 0x20
	}
	return Untagged(OpTerminate, 0, 2, 1, 0, body)
}

// Opcode returns a segment's opcode.
func Opcode(segment []byte) byte { return segment[1] & 0x0F }

// IsLast reports whether a segment has the Last flag.
func IsLast(segment []byte) bool { return segment[0]&0x40 != 0 }

// HeaderLen returns the length of a segment's DDP header.
func HeaderLen(segment []byte) int {
	if segment[0]&0x80 != 0 {
		return EchoTagged
	}
	return EchoUntagged
}

// Payload returns what follows a segment's DDP header.
func Payload(segment []byte) []byte { return segment[HeaderLen(segment):] }

// PlaceAt reads the STag and tagged offset at the start of b.
func PlaceAt(b []byte) Place {
	return Place{binary.BigEndian.Uint32(b), binary.BigEndian.Uint64(b[4:])}
}

// Advance adds n to a segment's TO or MO, in place.
func Advance(segment []byte, n int) []byte {
	if HeaderLen(segment) == EchoTagged {
		binary.BigEndian.PutUint64(segment[6:], binary.BigEndian.Uint64(segment[6:])+uint64(n))
	} else {
		binary.BigEndian.PutUint32(segment[14:], binary.BigEndian.Uint32(segment[14:])+uint32(n))
	}
	return segment
}

// Split cuts a message of one segment into segments of at most size bytes of
// payload.
func Split(message []byte, size int) [][]byte {
	n := HeaderLen(message)
	var segments [][]byte
	for done, rest := 0, message[n:]; ; done, rest = done+size, rest[size:] {
		segment := Advance(pack(message[:n], rest[:min(size, len(rest))]), done)
		if len(rest) <= size {
			return append(segments, segment)
		}
		segments = append(segments, More(segment))
	}
}

// MaskedAdd is FetchAdd worked a bit at a time, as RFC 7306 §5.1.1 defines it.
func MaskedAdd(old, add, mask uint64) (sum uint64) {
	var carry uint64
	for bit := range 64 {
		column := old>>bit&1 + add>>bit&1 + carry
		sum |= column & 1 << bit
		carry = column >> 1 &^ (mask >> bit)
	}
	return sum
}

// MaskedSwap is CmpSwap as RFC 7306 §5.1.2 defines it.
func MaskedSwap(old, swap, swapMask, compare, compareMask uint64) uint64 {
	if old&compareMask != compare&compareMask {
		return old
	}
	return old ^ (old^swap)&swapMask
}

// Script packs segments of under 256 bytes into one input for a fuzz target.
func Script(segments ...[]byte) (script []byte) {
	for _, segment := range segments {
		script = pack(script, byte(len(segment)), segment)
	}
	return script
}

// Segments is the reverse of Script, for any input. The segments are copies.
func Segments(script []byte) (segments [][]byte) {
	for len(script) > 0 {
		end := min(1+int(script[0]), len(script))
		segments, script = append(segments, bytes.Clone(script[1:end])), script[end:]
	}
	return segments
}
