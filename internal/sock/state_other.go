//go:build !linux

package sock

import "time"

// Unacked is how many bytes have been written and not yet acknowledged. It
// reports whether the system tells.
func (FD) Unacked() (int, bool) { return 0, false }

// Unanswered is 0, which leaves a silent peer to the system's own time-out.
func (FD) Unanswered() time.Duration { return 0 }
