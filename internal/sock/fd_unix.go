//go:build unix

package sock

import (
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// read and write use package syscall, whose calls the race detector puts in order.
func (fd FD) read(b []byte) (int, error) {
	n, err := syscall.Read(int(fd), b)
	return received(uintptr(n), errnoOf(err))
}

func (fd FD) write(b []byte) (int, error) {
	n, err := syscall.Write(int(fd), b)
	return moved(uintptr(n), errnoOf(err))
}

func errnoOf(err error) unix.Errno {
	errno, _ := err.(unix.Errno) //nolint:errorlint // a system call wraps nothing, and errors.As allocates
	return errno
}

func moved(n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	}
	return 0, errno
}

func received(n uintptr, errno unix.Errno) (int, error) {
	if errno == 0 && n == 0 {
		return 0, io.EOF
	}
	return moved(n, errno)
}

// MSS is the size of the segments that TCP sends now, or 0 if it does not say.
func (fd FD) MSS() int {
	mss, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	if err != nil {
		return 0
	}
	return mss
}

// CloseWrite sends a FIN behind what has been written.
func (fd FD) CloseWrite() error {
	raceRelease()
	return unix.Shutdown(int(fd), unix.SHUT_WR)
}

// Close closes the socket, with a RST if reset is set.
func (fd FD) Close(reset bool) {
	raceRelease()
	if reset {
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // a FIN will do instead
	}
	_ = unix.Close(int(fd)) // the descriptor is gone either way
}

type pollFD = unix.PollFd

const pollIn, pollOut = unix.POLLIN, unix.POLLOUT

func newPollFD(fd FD, events int16) pollFD { return pollFD{Fd: int32(fd), Events: events} }

// poll waits for up to the given milliseconds, or for ever if that is negative.
func poll(fds []pollFD, timeout int) int {
	n, _ := unix.Poll(fds, timeout) // after a signal the caller looks again
	return max(n, 0)
}

// newPair returns two connected sockets.
func newPair() (in, out FD, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return 0, 0, os.NewSyscallError("socketpair", err)
	}
	for _, fd := range fds {
		unix.CloseOnExec(fd)
		_ = unix.SetNonblock(fd, true) // fails only on a bad descriptor
	}
	return FD(fds[0]), FD(fds[1]), nil
}
