package dissect

import (
	"math/bits"

	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// A request is what a Read Response or an Atomic Response has to match.
type request struct {
	atomic bool
	id     uint32
	read   rdmap.ReadRequest
}

// pair matches requests with their responses, which come in the same order
// (RFC 5040 §5.5).
func (s *sender) pair(m *Message) {
	c := s.conn
	if r := m.AtomicRequest; r != nil && r.Op != rdmap.FetchAdd && r.Op != rdmap.CmpSwap {
		c.violation(m, "the operation is undefined")
	} else if r != nil && r.TO%rdmap.AtomicWordLen != 0 {
		c.violation(m, "its target is not aligned to 8 bytes")
	}
	switch {
	case m.Body == Body{} && !carriesData(m.Opcode):
		c.blind = true
	case c.blind:
	case m.ReadRequest != nil:
		s.ask(m, request{read: *m.ReadRequest})
	case m.AtomicRequest != nil:
		s.ask(m, request{atomic: true, id: m.AtomicRequest.ID})
	case m.Opcode == rdmap.OpReadResponse, m.AtomicResponse != nil:
		c.senders[s.side.Peer()].answered(m)
	}
}

func (s *sender) ask(m *Message, r request) {
	c := s.conn
	*s.awaited.Push() = r
	n := s.awaited.Len()
	if n > int(mpa.NotNegotiated) { // more than any IRD
		c.blind = true
	}
	switch ird, ok := c.ird(s.side.Peer()); {
	case !ok || n <= ird || m.RTR:
	case ird > 0 && n <= 1<<bits.Len(uint(ird-1)):
		c.note(m, NoteRoundedIRD, true)
	default:
		c.violation(m, "%s outstanding, but the peer's IRD is %d", count(n, "request"), ird)
	}
}

func (s *sender) answered(m *Message) {
	c := s.conn
	if s.awaited.Len() == 0 {
		c.violation(m, "it answers no request")
		return
	}
	r := *s.awaited.At(0)
	s.awaited.Pop()
	switch read := r.read; {
	case r.atomic != (m.AtomicResponse != nil):
		c.violation(m, "the oldest request is of the other kind")
	case r.atomic && r.id != m.AtomicResponse.ID:
		c.violation(m, "request %d is due", r.id)
	case !r.atomic && (m.Length != uint64(read.Size) || m.Length > 0 && (m.Header.STag != read.SinkSTag || m.Header.TO != read.SinkTO)):
		c.violation(m, "the request was for %s to %s", count(read.Size, "byte"), place(read.SinkSTag, read.SinkTO))
	}
}
