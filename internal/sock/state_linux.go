package sock

import (
	"time"

	"golang.org/x/sys/unix"
)

// Unacked is how many bytes, a FIN included, have been written and not yet
// acknowledged. It reports whether the system tells.
func (fd FD) Unacked() (int, bool) {
	n, err := unix.IoctlGetUint32(int(fd), unix.SIOCOUTQ)
	return int(n), err == nil
}

// Unanswered is how long the peer's TCP has been silent though it owes an answer.
func (fd FD) Unanswered() time.Duration {
	// Probes of a closed window can be minutes apart, and one may get lost.
	const lostProbes = 3
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err == nil && (info.Probes >= lostProbes || info.Unacked > 0 && info.Last_data_sent < info.Last_ack_recv) {
		return time.Duration(info.Last_ack_recv) * time.Millisecond
	}
	return 0
}
