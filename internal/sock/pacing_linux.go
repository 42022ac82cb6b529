package sock

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// StopPacing gives a connection Reno, which every user may choose, and which sets no
// timers to space its packets as BBR does. It is a best effort.
func StopPacing(raw syscall.RawConn) {
	_ = run(raw, func(fd uintptr) error {
		return unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	})
}
