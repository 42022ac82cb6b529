package sock

import (
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

type handle = syscall.Handle

var usual = map[syscall.Errno]syscall.Errno{
	windows.WSAEACCES:                syscall.EACCES,
	windows.WSAEADDRINUSE:            syscall.EADDRINUSE,
	windows.WSAEADDRNOTAVAIL:         syscall.EADDRNOTAVAIL,
	windows.WSAEAFNOSUPPORT:          syscall.EAFNOSUPPORT,
	windows.WSAECONNABORTED:          syscall.ECONNRESET,
	windows.WSAECONNREFUSED:          syscall.ECONNREFUSED,
	windows.WSAECONNRESET:            syscall.ECONNRESET,
	windows.WSAEHOSTUNREACH:          syscall.EHOSTUNREACH,
	windows.WSAEMFILE:                syscall.EMFILE,
	windows.WSAENETUNREACH:           syscall.ENETUNREACH,
	windows.WSAETIMEDOUT:             syscall.ETIMEDOUT,
	windows.ERROR_CONNECTION_REFUSED: syscall.ECONNREFUSED,
	windows.ERROR_NETNAME_DELETED:    syscall.ECONNRESET,
}

type translated struct {
	error
	errno syscall.Errno
}

func (e translated) Unwrap() []error { return []error{e.error, e.errno} }

// Errno makes err match the usual error numbers of package syscall, which are
// not those of Winsock.
func Errno(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && usual[errno] != 0 {
		return translated{err, usual[errno]}
	}
	return err
}

// CanDup reports whether Dup works on this system. Here Go's sockets are tied to
// a completion port.
const CanDup = false

func Dup(net.Conn) (FD, error) { return 0, errors.ErrUnsupported }

// Reserve gets what a Socket for c needs, while failing is still easy. c can be
// used until Detach.
//
// The Socket shares c's handle. Calls that are not overlapped never reach Go's
// completion port, and those that are ignore non-blocking mode.
func Reserve(c net.Conn, _ bool) (*Socket, error) {
	s := &Socket{conn: c}
	err := control(c, func(fd uintptr) error {
		s.FD = FD(fd)
		return s.setNonblocking()
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Detach ends the use of the net.Conn.
func (s *Socket) Detach() { _ = s.conn.SetDeadline(time.Time{}) } // the first read will find any fault

// Close closes the socket, with a RST if reset is set.
func (s *Socket) Close(reset bool) {
	if tcp, ok := s.conn.(*net.TCPConn); ok && reset {
		_ = tcp.SetLinger(0) // a FIN will do instead
	}
	_ = s.conn.Close() // the handle is gone either way
}

// Blocking hands the socket back to Go's poller. Close the result in place of s.
func (s *Socket) Blocking() BlockingConn { return s.conn }

// LimitMSS does nothing, as Windows does not let a program set the MSS.
func LimitMSS(syscall.RawConn, int) {}
