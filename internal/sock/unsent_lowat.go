//go:build linux || darwin

package sock

import "golang.org/x/sys/unix"

// limitUnsent makes the socket writable only while TCP has sent all that it was
// given, or undoes that. It reports whether the system can.
func (fd FD) limitUnsent(on bool) bool {
	limit := 1<<31 - 1
	if on {
		limit = 1
	}
	return unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, limit) == nil
}
