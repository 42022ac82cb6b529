//go:build unix && !linux

package sock

import "golang.org/x/sys/unix"

// Recv reads into b, which must not be empty. With nothing to read it returns
// 0 and no error.
func (fd FD) Recv(b []byte) (int, error) { return fd.received(raw(unix.Read(int(fd), b))) }

// Send writes what it can of b.
func (fd FD) Send(b []byte) (int, error) { return sent(raw(unix.Write(int(fd), b))) }

func raw(n int, err error) (uintptr, unix.Errno) {
	errno, _ := err.(unix.Errno) //nolint:errorlint // a system call wraps nothing, and errors.As allocates
	return uintptr(n), errno
}

// The race detector sees Read and Write for itself.
func raceRelease()      {}
func (FD) raceAcquire() {}
