package sock

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// A Bell lets one thread sleep on a socket, and others wake it.
type Bell FD

// NewBell makes a bell that is silent.
func NewBell() (Bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return Bell(fd), os.NewSyscallError("eventfd", err)
}

// Ring ends the present Await, or else the next.
func (b Bell) Ring() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(int(b), one[:]) // fails only if rung 2^64 times
}

// Await blocks until fd is readable, which it reports, or the bell rings.
func (b Bell) Await(fd FD) bool {
	fds := [2]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: int32(b), Events: unix.POLLIN}}
	if _, err := unix.Ppoll(fds[:], nil, nil); err != nil || fds[1].Revents == 0 {
		return err == nil
	}
	var count [8]byte
	_, _ = unix.Read(int(b), count[:]) // it is readable
	return false
}

// Close closes the bell.
func (b Bell) Close() { FD(b).Close(false) }
