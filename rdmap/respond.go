package rdmap

import (
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
)

// A Request is a Read or Atomic Request of the peer's that we have yet to
// answer. Responses leave in the order of the requests (RFC 5040 §5.5).
type Request struct {
	IsAtomic bool
	Read     ReadRequest // Advance it as it is served
	Atomic   AtomicRequest

	msn ddp.MSN
}

// Owed returns the oldest unanswered request, or nil. It is valid until the
// next call of Commit or Answered.
func (s *Stream) Owed() *Request {
	if s.owed.Len() == 0 {
		return nil
	}
	return s.owed.At(0)
}

// Answered drops the request that Owed gave, once all its response has been framed.
func (s *Stream) Answered() { s.owed.Pop() }

// ReadResponse starts the answer to a Read Request.
func (s *Stream) ReadResponse(r *Request) ddp.Message {
	return tagged(OpReadResponse, r.Read.SinkSTag, r.Read.SinkTO, r.Read.Size)
}

// AtomicResponse starts the answer to an Atomic Request, and appends its payload to b.
func (s *Stream) AtomicResponse(b []byte, r *Request, original uint64) (ddp.Message, []byte) {
	resp := AtomicResponse{ID: r.Atomic.ID, Original: original}
	return s.untagged(OpAtomicResponse, atomicResponseLen), resp.Append(b)
}

// Target gives the bytes that the request is still to read or change.
func (r *Request) Target() (stag ddp.STag, to ddp.TO, n uint32) {
	if r.IsAtomic {
		return r.Atomic.STag, r.Atomic.TO, AtomicWordLen
	}
	return r.Read.SourceSTag, r.Read.SourceTO, r.Read.Size
}

// Locate checks the request's target and returns its offset in its buffer
// (RFC 5040 §7.2, RFC 7306 §8.2). Commit has done so once, but an STag can be
// revoked at any time, so do it again before each access. The error is a [*Fault].
func (s *Stream) Locate(r *Request) (offset uint64, err error) {
	stag, to, n := r.Target()
	if n == 0 {
		return 0, nil // RFC 5040 §5.2.1
	}
	need := RightRead
	if r.IsAtomic {
		need = RightAtomic
	}
	buf, rights, ok := s.mem.Tagged(stag)
	if !ok {
		return 0, r.Fault(ErrInvalidSTag)
	}
	offset, err = buf.Locate(to, n)
	switch {
	case buf.Foreign:
		return 0, r.Fault(ErrForeignSTag)
	case rights&need == 0:
		return 0, r.Fault(ErrAccess)
	case err == nil && r.IsAtomic && to%AtomicWordLen != 0:
		return 0, r.Fault(ErrStream)
	case err == nil:
		return offset, nil
	case CauseOf(err) == CauseOf(ddp.ErrTOWrap):
		return 0, r.Fault(ErrTOWrap)
	}
	return 0, r.Fault(ErrBounds)
}

// Fault returns the fault that refuses the request for the given cause.
func (r *Request) Fault(cause Cause) *Fault {
	op, length, name := OpReadRequest, readRequestLen, "Read"
	if r.IsAtomic {
		op, length, name = OpAtomicRequest, atomicRequestLen, r.Atomic.Op.String()
	}
	seg := Segment{Header: op.Header(), Op: op, Len: uint32(length)}
	seg.Header.Last, seg.Header.MSN = true, r.msn
	stag, to, n := r.Target()
	f := seg.Fault(cause, fmt.Sprintf("the peer's %s of %d bytes at %#x, STag %#x, %s", name, n, to, stag, refusal(cause)))
	// An atomic is never echoed (RFC 7306 §8.1).
	if !r.IsAtomic {
		f.Terminate.HasRequest, f.Terminate.Request = true, r.Read
	}
	return f
}

// refusal ends a sentence about an access that was not allowed.
func refusal(cause Cause) string {
	switch cause {
	case ErrInvalidSTag, CauseOf(ddp.ErrInvalidSTag):
		return "named an invalid STag"
	case ErrForeignSTag, CauseOf(ddp.ErrForeignSTag):
		return "named an STag of another protection domain or QP"
	case ErrAccess:
		return "is not allowed by the buffer's access rights"
	case ErrTOWrap, CauseOf(ddp.ErrTOWrap):
		return "wraps around the address space"
	case ErrStream:
		return "is not aligned to 8 bytes"
	}
	return "is outside the buffer's bounds"
}
