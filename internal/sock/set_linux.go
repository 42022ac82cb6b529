package sock

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Set is a level-triggered epoll set.
type Set int32

// NewSet makes an empty set.
func NewSet() (Set, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return Set(fd), os.NewSyscallError("epoll_create1", err)
}

// Watch changes what the set watches fd for. No events means not at all.
func (s Set) Watch(fd FD, was, now Events) error {
	op := unix.EPOLL_CTL_MOD
	switch {
	case was == now:
		return nil
	case was == 0:
		op = unix.EPOLL_CTL_ADD
	case now == 0:
		op = unix.EPOLL_CTL_DEL
	}
	ev := unix.EpollEvent{Fd: int32(fd)}
	if now&Readable != 0 {
		ev.Events |= unix.EPOLLIN
	}
	if now&Writable != 0 {
		ev.Events |= unix.EPOLLOUT
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(s), op, int(fd), &ev))
}

// Ready returns, in fds, descriptors that are ready now.
func (s Set) Ready(fds *[MaxReady]FD) []FD {
	var events [MaxReady]unix.EpollEvent
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(s), uintptr(unsafe.Pointer(&events[0])), MaxReady, 0, 0, 0)
	if errno != 0 {
		return nil
	}
	for i := range n {
		fds[i] = FD(events[i].Fd)
	}
	return fds[:n]
}

// File hands the set to Go's poller, which finds it readable when any of its
// descriptors is ready. Close the file in place of the set.
func (s Set) File() (*os.File, error) {
	if err := unix.SetNonblock(int(s), true); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(s), "epoll"), nil
}

// Close closes the set.
func (s Set) Close() { FD(s).Close(false) }
