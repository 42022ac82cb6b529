//go:build unix

package sock

import (
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// CanDup reports whether Dup, and an FD's Recv, Send and Close, work on this system.
const CanDup = true

// Dup returns a descriptor for c's socket. Closing c then takes the socket out
// of Go's poller, where each packet would wake an idle thread.
func Dup(c net.Conn) (FD, error) {
	var dup int
	err := control(c, func(fd uintptr) (err error) {
		dup, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		return os.NewSyscallError("dup", err)
	})
	return FD(dup), err
}

func sent(n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	}
	return 0, errno
}

func (fd FD) received(n uintptr, errno unix.Errno) (int, error) {
	if errno != unix.EAGAIN {
		fd.raceAcquire()
	}
	if errno == 0 && n == 0 {
		return 0, io.EOF
	}
	return sent(n, errno)
}

// Close closes the socket, with a RST if reset is set.
func (fd FD) Close(reset bool) {
	raceRelease()
	if reset {
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // a FIN will do instead
	}
	_ = unix.Close(int(fd)) // the descriptor is gone either way
}
