package sock

import (
	"sync"
	"syscall"
)

// A Control is called for a new socket before it binds or connects, as in net.Dialer.
type Control = func(network, address string, raw syscall.RawConn) error

var (
	mark func(fd uintptr) error
	// unmarked is held for reading while a socket may exist that has no mark yet.
	unmarked sync.RWMutex
)

// MarkWith has f applied to every socket that is opened through Marked. It is for a
// process that forks without exec, whose child must tell our sockets from others.
// Call it before any is opened.
func MarkWith(f func(fd uintptr) error) { mark = f }

// PauseOpening returns once every socket has its mark, and lets no new one be
// opened until ResumeOpening.
func PauseOpening() { unmarked.Lock() }

// ResumeOpening undoes PauseOpening.
func ResumeOpening() { unmarked.Unlock() }

// Marked calls open, which must make one socket with the Control that it is given.
// That marks the socket, and then calls next unless it is nil.
func Marked[T any](next Control, open func(Control) (T, error)) (T, error) {
	if mark == nil {
		return open(next)
	}
	unmarked.RLock()
	done := sync.OnceFunc(unmarked.RUnlock)
	defer done()
	return open(func(network, address string, raw syscall.RawConn) error {
		err := run(raw, mark)
		done()
		if err != nil || next == nil {
			return err
		}
		return next(network, address, raw)
	})
}
