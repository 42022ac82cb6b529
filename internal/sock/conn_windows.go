package sock

import (
	"errors"
	"net"
	"syscall"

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

// MSS is the size of the segments that TCP sends on c, or 0 if it does not say.
func MSS(net.Conn) int { return 0 }

// TryWriter returns nil, as overlapped sockets have no write that gives up.
func TryWriter(net.Conn) func([]byte) (int, error) { return nil }
