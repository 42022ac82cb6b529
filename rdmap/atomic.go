package rdmap

import (
	"encoding/binary"
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
)

// The atomic messages (RFC 7306 §5.2):
//
//	request:   opcode(4) ID(4) STag(4) TO(8) data(8) mask(8) compare(8) compare mask(8)
//	response:  ID(4) original value(8)
const (
	atomicRequestLen  = 52
	atomicResponseLen = 12

	// AtomicWordLen is the size and the alignment of an atomic's target.
	AtomicWordLen = 8
)

// An AtomicOp is an atomic operation.
type AtomicOp uint8

// The operations.
const (
	FetchAdd AtomicOp = 0
	CmpSwap  AtomicOp = 2
)

func (op AtomicOp) String() string {
	switch op {
	case FetchAdd:
		return "FetchAdd"
	case CmpSwap:
		return "CmpSwap"
	}
	return fmt.Sprintf("atomic operation %d", uint8(op))
}

// An AtomicRequest asks for an operation on one 64-bit word. A plain FetchAdd
// has Mask 0, and a plain CmpSwap has both masks all ones.
type AtomicRequest struct {
	Op          AtomicOp
	ID          uint32
	STag        ddp.STag
	TO          ddp.TO
	Data        uint64 // to add, or to swap in
	Mask        uint64
	Compare     uint64
	CompareMask uint64
}

// Append appends the request to b.
func (r *AtomicRequest) Append(b []byte) []byte {
	for _, v := range [...]uint32{uint32(r.Op), r.ID, uint32(r.STag)} {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	for _, v := range [...]uint64{uint64(r.TO), r.Data, r.Mask, r.Compare, r.CompareMask} {
		b = binary.BigEndian.AppendUint64(b, v)
	}
	return b
}

// ParseAtomicRequest parses the payload of an Atomic Request.
func ParseAtomicRequest(b []byte) (AtomicRequest, error) {
	if len(b) != atomicRequestLen {
		return AtomicRequest{}, errLength(OpAtomicRequest, b, atomicRequestLen)
	}
	return AtomicRequest{
		Op:          AtomicOp(b[3] & 0x0F),
		ID:          binary.BigEndian.Uint32(b[4:]),
		STag:        ddp.STag(binary.BigEndian.Uint32(b[8:])),
		TO:          ddp.TO(binary.BigEndian.Uint64(b[12:])),
		Data:        binary.BigEndian.Uint64(b[20:]),
		Mask:        binary.BigEndian.Uint64(b[28:]),
		Compare:     binary.BigEndian.Uint64(b[36:]),
		CompareMask: binary.BigEndian.Uint64(b[44:]),
	}, nil
}

// Apply returns what a word that held old holds afterwards (RFC 7306 §5.1).
func (r *AtomicRequest) Apply(old uint64) uint64 {
	switch {
	case r.Op == FetchAdd:
		// Adding with each field's top bit cleared keeps its carry inside it.
		return (old&^r.Mask + r.Data&^r.Mask) ^ (old^r.Data)&r.Mask
	case r.Op == CmpSwap && (old^r.Compare)&r.CompareMask == 0:
		return old&^r.Mask | r.Data&r.Mask
	}
	return old
}

// An AtomicResponse gives the value that the word had before request ID.
type AtomicResponse struct {
	ID       uint32
	Original uint64
}

// Append appends the response to b.
func (r *AtomicResponse) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, r.ID), r.Original)
}

// ParseAtomicResponse parses the payload of an Atomic Response.
func ParseAtomicResponse(b []byte) (AtomicResponse, error) {
	if len(b) != atomicResponseLen {
		return AtomicResponse{}, errLength(OpAtomicResponse, b, atomicResponseLen)
	}
	return AtomicResponse{ID: binary.BigEndian.Uint32(b), Original: binary.BigEndian.Uint64(b[4:])}, nil
}
