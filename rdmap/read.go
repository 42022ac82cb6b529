package rdmap

import (
	"encoding/binary"
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
)

// readRequestLen is the length of a Read Request (RFC 5040 §4.4):
//
//	sink STag(4) sink TO(8) size(4) source STag(4) source TO(8)
const readRequestLen = 28

// A ReadRequest asks for Size bytes of the source to be written to the sink.
type ReadRequest struct {
	SinkSTag   ddp.STag
	SinkTO     ddp.TO
	Size       uint32
	SourceSTag ddp.STag
	SourceTO   ddp.TO
}

// Append appends the request to b.
func (r *ReadRequest) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(r.SinkSTag))
	b = binary.BigEndian.AppendUint64(b, uint64(r.SinkTO))
	b = binary.BigEndian.AppendUint32(b, r.Size)
	b = binary.BigEndian.AppendUint32(b, uint32(r.SourceSTag))
	return binary.BigEndian.AppendUint64(b, uint64(r.SourceTO))
}

// ParseReadRequest parses the payload of a Read Request.
func ParseReadRequest(b []byte) (ReadRequest, error) {
	if len(b) != readRequestLen {
		return ReadRequest{}, errLength(OpReadRequest, b, readRequestLen)
	}
	return ReadRequest{
		SinkSTag:   ddp.STag(binary.BigEndian.Uint32(b)),
		SinkTO:     ddp.TO(binary.BigEndian.Uint64(b[4:])),
		Size:       binary.BigEndian.Uint32(b[12:]),
		SourceSTag: ddp.STag(binary.BigEndian.Uint32(b[16:])),
		SourceTO:   ddp.TO(binary.BigEndian.Uint64(b[20:])),
	}, nil
}

// Advance moves the request past n bytes that have been served.
func (r *ReadRequest) Advance(n uint32) {
	r.SinkTO += ddp.TO(n)
	r.SourceTO += ddp.TO(n)
	r.Size -= n
}

func errLength(op Opcode, b []byte, want int) error {
	return fmt.Errorf("%v of %d bytes, not %d", op, len(b), want)
}
