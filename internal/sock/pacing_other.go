//go:build !linux

package sock

import "syscall"

// StopPacing leaves the connection to the system's congestion control.
func StopPacing(syscall.RawConn) {}
