package ddp

// A Message is an outgoing message, or what is left of one, to be cut into
// segments (RFC 5041 §5.2). An empty message is one segment.
type Message struct {
	Header Header // of the next segment; Last is set once that has been cut
	Left   uint32 // payload bytes that no segment has carried yet
}

// Fit is how much payload the next segment carries if it may be mulpdu bytes
// long, which must be more than its header.
func (m *Message) Fit(mulpdu int) int {
	return int(min(m.Left, uint32(mulpdu-m.Header.Len())))
}

// AppendHeader appends the header of a segment with the next n bytes, and
// moves past them.
func (m *Message) AppendHeader(b []byte, n int) []byte {
	m.Left -= uint32(n)
	m.Header.Last = m.Left == 0
	b = m.Header.Append(b)
	if m.Header.Tagged {
		m.Header.TO += TO(n)
	} else {
		m.Header.MO += MO(n)
	}
	return b
}
