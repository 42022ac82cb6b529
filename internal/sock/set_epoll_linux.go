package sock

import (
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An epollSet is the native Set. It joins Go's poller only in Run, so a packet for
// a set that is merely polled wakes nobody.
type epollSet struct {
	fd FD
	// The alarm alternates between two timer descriptors. Go's own timers fire about
	// a millisecond late. Moving the kernel's earliest timer programs the hardware
	// twice, which takes microseconds each time in a virtual machine; starting a
	// later one and then stopping the first does so once.
	timers  [2]FD
	current int
	running bool

	file func() *os.File // owns fd
}

func newEpollSet() (Set, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	s := &epollSet{fd: FD(fd), timers: [2]FD{-1, -1}}
	s.file = sync.OnceValue(func() *os.File {
		_ = unix.SetNonblock(fd, true) // fails only on a bad descriptor
		return os.NewFile(uintptr(fd), "epoll")
	})
	for i := range s.timers {
		timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
		if err = os.NewSyscallError("timerfd_create", err); err == nil {
			s.timers[i] = FD(timer)
			err = s.Watch(s.timers[i], 0, Readable)
		}
		if err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *epollSet) Watch(fd FD, was, now Events) error {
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
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(s.fd), op, int(fd), &ev))
}

func (s *epollSet) Ready() (r Ready) {
	var events [len(r.FDs)]unix.EpollEvent
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(s.fd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return r
	}
	for i := range n {
		if fd := FD(events[i].Fd); fd == s.timers[0] || fd == s.timers[1] {
			r.Alarm = true
		} else {
			r.FDs[r.N] = fd
			r.N++
		}
	}
	return r
}

func (s *epollSet) Cheap() bool { return true }

func (s *epollSet) SetAlarm(d time.Duration) {
	old := s.timers[s.current]
	if s.current ^= 1; d > 0 {
		setTimer(s.timers[s.current], d)
	}
	if s.running {
		setTimer(old, 0)
	}
	s.running = d > 0
}

func setTimer(fd FD, d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	// It never blocks, and fails only on a bad argument.
	_, _, _ = syscall.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(fd), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}

func (s *epollSet) Run(serve func()) {
	if raw, err := s.file().SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { serve(); return false }) // until the deadline
	}
}

func (s *epollSet) Stop() { _ = s.file().SetReadDeadline(time.Unix(1, 0)) } // the file is in the poller

func (s *epollSet) Close() {
	_ = s.file().Close() // nothing was written
	for _, fd := range s.timers {
		fd.Close(false) // -1 closes nothing
	}
}
