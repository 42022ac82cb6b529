//go:build unix

package sock

import (
	"errors"
	"net"
	"syscall"
)

type handle = int

// control runs f on the descriptor of c.
func control(c net.Conn, f func(fd uintptr) error) error {
	sc, ok := c.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return err
	}
	return run(raw, f)
}

// Errno makes err match the usual error numbers of package syscall.
func Errno(err error) error { return err }

// MSS is the size of the segments that TCP sends on c, or 0 if it does not say.
func MSS(c net.Conn) (mss int) {
	if control(c, func(fd uintptr) (err error) {
		mss, err = syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG)
		return err
	}) != nil {
		return 0
	}
	return mss
}

// TryWriter returns a function that writes to c what fits without blocking, or
// nil if c has no such way. It is for one goroutine at a time.
func TryWriter(c net.Conn) func([]byte) (int, error) {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	var (
		buf    []byte
		n      int
		failed error
	)
	write := func(fd uintptr) bool {
		n, failed = syscall.Write(int(fd), buf)
		return true
	}
	return func(b []byte) (int, error) {
		buf = b
		err := raw.Write(write)
		buf = nil
		if errno, _ := failed.(syscall.Errno); err != nil || errno == syscall.EAGAIN || errno == syscall.EINTR { //nolint:errorlint // never wrapped
			return 0, err
		}
		return max(n, 0), failed
	}
}
