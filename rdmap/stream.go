package rdmap

import (
	"math/bits"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/mpa"
)

// Rights is a set of things that a peer may do to a tagged buffer.
type Rights uint8

// The rights.
const (
	RightWrite Rights = 1 << iota
	RightRead
	RightAtomic
)

// Memory is what a Stream asks about its owner's buffers.
type Memory interface {
	// Tagged describes the buffer of a valid STag.
	Tagged(stag ddp.STag) (buf ddp.Buffer, rights Rights, ok bool)
	// Receive gives the size of the buffer for the current message of QueueSend.
	// It is asked for each segment, and moves on once the message is delivered.
	Receive() (size uint32, ok bool)
	// Invalidate revokes an STag at the peer's request, or says why not.
	Invalidate(stag ddp.STag) error
}

// A Stream is the RDMAP state of one end of a connection. It is not safe for
// concurrent use, and is of no more use after an error.
//
// To send, get a message from [Stream.Send] or its like, and transmit all of it
// before the next. To receive, give each segment to [Stream.Check], place its
// payload if that says so, and call [Stream.Commit].
type Stream struct {
	mem      Memory
	ird, ord int
	rtr      mpa.RTR // still to be sent, or to arrive
	expect   bool    // this is the responder, and nothing has arrived yet

	sent    [numQueues]ddp.MSN
	awaited ring.Queue[awaited] // our requests, oldest first
	owed    ring.Queue[Request] // the peer's

	queues  [numQueues]ddp.Queue
	opened  [numQueues]Opcode // of the message in progress
	pieces  [numQueues][]byte // a control message that comes in several segments
	writing bool              // a Write is in progress
	written uint32            // the length of that Write, or of one that has just ended
}

// awaited is one of our requests that has no whole response yet.
type awaited struct {
	atomic, rtr, begun bool

	id         uint32
	stag       ddp.STag
	to         ddp.TO
	size, done uint32
}

// Init readies a zero Stream for the terms that MPA agreed.
func (s *Stream) Init(t mpa.Terms, mem Memory) {
	*s = Stream{mem: mem, ord: int(t.ORD), rtr: t.RTR, expect: !t.Initiator}
	// Linux siw rounds the IRD that it is told up to a power of two.
	if t.IRD > 0 {
		s.ird = 1 << bits.Len(uint(t.IRD-1))
	}
}

// Outstanding is how many Reads and atomics await their responses, an RTR aside.
func (s *Stream) Outstanding() int {
	if s.AwaitsRTR() {
		return s.awaited.Len() - 1
	}
	return s.awaited.Len()
}

// AwaitsRTR reports whether our Read RTR is still unanswered.
func (s *Stream) AwaitsRTR() bool { return s.awaited.Len() > 0 && s.awaited.At(0).rtr }

// CanRequest reports whether the ORD allows another Read or atomic (RFC 5040 §6.1).
func (s *Stream) CanRequest() bool { return s.awaited.Len() < s.ord }

// MidMessage reports whether a message has begun to arrive and not ended. A
// close at such a point is not orderly.
func (s *Stream) MidMessage() bool {
	for i := range s.queues {
		if s.queues[i].Open() {
			return true
		}
	}
	return s.writing || s.awaited.Len() > 0 && s.awaited.At(0).begun
}
