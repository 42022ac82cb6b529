//go:build !linux && !darwin

package sock

// limitUnsent reports that this system cannot tell when TCP has sent everything.
func (FD) limitUnsent(bool) bool { return false }
