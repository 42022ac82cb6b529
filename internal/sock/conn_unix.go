//go:build unix

package sock

import (
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

type handle = int

// CanDup reports whether Dup works on this system.
const CanDup = true

// Errno makes err match the usual error numbers of package syscall.
func Errno(err error) error { return err }

// Dup returns a descriptor for c's socket. Closing c then takes the socket out
// of Go's poller.
func Dup(c net.Conn) (FD, error) {
	var dup int
	err := control(c, func(fd uintptr) (err error) {
		dup, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		return os.NewSyscallError("dup", err)
	})
	return FD(dup), err
}

// Reserve gets what a Socket for c needs, while failing is still easy. c can be
// used until Detach.
func Reserve(c net.Conn, native bool) (*Socket, error) {
	fd, err := Dup(c)
	if err != nil {
		return nil, err
	}
	return &Socket{FD: fd, native: native, conn: c}, nil
}

// Detach ends the use of the net.Conn.
func (s *Socket) Detach() {
	_ = s.conn.Close() // the socket lives on in FD
	s.conn = nil
}

// Close closes the socket, with a RST if reset is set.
func (s *Socket) Close(reset bool) {
	if s.conn != nil {
		s.Detach()
	}
	s.FD.Close(reset)
}

// Blocking hands the socket back to Go's poller. Close the result in place of s.
func (s *Socket) Blocking() BlockingConn { return os.NewFile(uintptr(s.FD), "tcp") }

// LimitMSS caps the segments of a socket that has yet to connect or listen. It is
// a best effort, as some systems take it only later.
func LimitMSS(raw syscall.RawConn, mss int) {
	_ = run(raw, func(fd uintptr) error { return unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, mss) })
}
