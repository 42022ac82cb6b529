//go:build unix && !linux

package bench

import "golang.org/x/sys/unix"

func tryRead(fd int, p []byte) (int, unix.Errno)  { return withErrno(unix.Read(fd, p)) }
func tryWrite(fd int, p []byte) (int, unix.Errno) { return withErrno(unix.Write(fd, p)) }

func withErrno(n int, err error) (int, unix.Errno) {
	errno, _ := err.(unix.Errno) //nolint:errorlint // a system call wraps nothing, and errors.As allocates
	return n, errno
}

// yieldProcessor has no portable system call to make.
func yieldProcessor() {}
