package sock

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An Alarm makes a set ready at a chosen time. Go's own timers fire about a
// millisecond late, and arming one can wake a thread.
//
// It alternates between two timer descriptors. Moving the kernel's earliest timer
// programs the hardware twice, which takes microseconds each time in a virtual
// machine; starting a later one and then stopping it does so once.
type Alarm struct {
	timers  [2]FD
	current int
	running bool
}

// NewAlarm adds an alarm that is off to a set. Close it even if that fails.
func NewAlarm(s Set) (*Alarm, error) {
	a := &Alarm{timers: [2]FD{-1, -1}}
	for i := range a.timers {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
		if err != nil {
			return a, os.NewSyscallError("timerfd_create", err)
		}
		a.timers[i] = FD(fd)
		if err := s.Watch(a.timers[i], 0, Readable); err != nil {
			return a, err
		}
	}
	return a, nil
}

// Owns reports whether a ready descriptor stands for the alarm.
func (a *Alarm) Owns(fd FD) bool { return fd == a.timers[0] || fd == a.timers[1] }

// Set silences the alarm until d has passed, or for good if d is 0.
func (a *Alarm) Set(d time.Duration) {
	old := a.timers[a.current]
	if a.current ^= 1; d > 0 {
		setTimer(a.timers[a.current], d)
	}
	if a.running {
		setTimer(old, 0)
	}
	a.running = d > 0
}

func setTimer(fd FD, d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	_ = unix.TimerfdSettime(int(fd), 0, &spec, nil) // fails only on a bad argument
}

// Close closes the alarm.
func (a *Alarm) Close() {
	for _, fd := range a.timers {
		fd.Close(false)
	}
}
