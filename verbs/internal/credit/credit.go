// Package credit counts how far a sender may run ahead of its receiver, in
// messages or in bytes. Counts are totals since the connection began.
package credit

// A Sender is the sending end of a window.
type Sender struct {
	Window uint64 // how much may be sent and not yet returned
	Sent   uint64

	returned uint64
}

// Room is how much may be sent now.
func (s *Sender) Room() uint64 { return s.Window - (s.Sent - s.returned) }

// Returned is the last total that Return took.
func (s *Sender) Returned() uint64 { return s.returned }

// Return takes the total that the receiver has freed. It refuses one that goes
// back, or beyond what was sent.
func (s *Sender) Return(total uint64) bool {
	if total < s.returned || total > s.Sent {
		return false
	}
	s.returned = total
	return true
}

// A Receiver is the receiving end of a window.
type Receiver struct {
	Window uint64
	Freed  uint64

	told uint64
}

// Allows reports whether a sender that keeps to the window can have reached total.
func (r *Receiver) Allows(total uint64) bool { return total <= r.told+r.Window }

// Owes reports whether one part in n of the window is free without the sender
// having been told. A receiver that speaks up only then has at most n such
// updates on their way: each adds that part, and a sender that has read none of
// them cannot have sent more than the window.
func (r *Receiver) Owes(n uint64) bool { return (r.Freed-r.told)*n >= r.Window }

// Tell returns the total to send to the sender.
func (r *Receiver) Tell() uint64 {
	r.told = r.Freed
	return r.told
}
