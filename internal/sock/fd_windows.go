package sock

import (
	"errors"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	winsock     = windows.NewLazySystemDLL("ws2_32.dll")
	recvProc    = winsock.NewProc("recv")
	sendProc    = winsock.NewProc("send")
	pollProc    = winsock.NewProc("WSAPoll")
	ioctlsocket = winsock.NewProc("ioctlsocket")
)

func (fd FD) setNonblocking() error {
	const fionbio = 0x8004667e
	on := uint32(1)
	if r, _, errno := syscall.SyscallN(ioctlsocket.Addr(), uintptr(fd), fionbio, uintptr(unsafe.Pointer(&on))); int32(r) != 0 {
		return os.NewSyscallError("ioctlsocket", errno)
	}
	return nil
}

// transfer returns -1 if the call would block.
func (fd FD) transfer(proc *windows.LazyProc, b []byte) (int, error) {
	r, _, errno := syscall.SyscallN(proc.Addr(), uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), 0)
	if n := int(int32(r)); n >= 0 || errno == windows.WSAEWOULDBLOCK {
		return n, nil
	}
	return 0, Errno(errno)
}

func (fd FD) read(b []byte) (int, error) {
	n, err := fd.transfer(recvProc, b)
	if n == 0 && err == nil {
		// Under Wine a poll takes the error of a reset, and leaves reads a plain end.
		fds := []pollFD{newPollFD(fd, pollIn)}
		if poll(fds, 0); fds[0].Revents&pollErr != 0 {
			return 0, Errno(windows.WSAECONNRESET)
		}
		return 0, io.EOF
	}
	return max(n, 0), err
}

func (fd FD) write(b []byte) (int, error) {
	n, err := fd.transfer(sendProc, b)
	return max(n, 0), err
}

// MSS is the size of the segments that TCP sends now, or 0 if it does not say.
func (FD) MSS() int { return 0 }

// CloseWrite sends a FIN behind what has been written.
func (fd FD) CloseWrite() error { return Errno(windows.Shutdown(windows.Handle(fd), windows.SHUT_WR)) }

// Close closes a socket that package net does not own.
func (fd FD) Close(bool) { _ = windows.Closesocket(windows.Handle(fd)) } // the handle is gone either way

// pollFD is WSAPOLLFD.
type pollFD struct {
	Fd              windows.Handle
	Events, Revents int16
}

const pollIn, pollOut, pollErr = 0x0100, 0x0010, 0x0001 // POLLRDNORM, POLLWRNORM, POLLERR

func newPollFD(fd FD, events int16) pollFD { return pollFD{Fd: windows.Handle(fd), Events: events} }

// poll waits for up to the given milliseconds, or for ever if that is negative.
func poll(fds []pollFD, timeout int) int {
	r, _, _ := syscall.SyscallN(pollProc.Addr(), uintptr(unsafe.Pointer(unsafe.SliceData(fds))), uintptr(len(fds)), uintptr(timeout))
	return max(int(int32(r)), 0) // it fails if a socket has just been closed, and the caller looks again
}

// newPair returns two connected sockets. Winsock has no socketpair, so they are
// UDP sockets on loopback, each of which hears only the other.
func newPair() (in, out FD, err error) {
	// Go starts Winsock only when package net first needs it. The count is never given back.
	if err := windows.WSAStartup(0x202, new(windows.WSAData)); err != nil {
		return 0, 0, os.NewSyscallError("WSAStartup", err)
	}
	var fds [2]FD
	var addrs [2]windows.Sockaddr
	var errs []error
	for i := range fds {
		h, err := windows.WSASocket(windows.AF_INET, windows.SOCK_DGRAM, 0, nil, 0, windows.WSA_FLAG_NO_HANDLE_INHERIT)
		fds[i] = FD(h)
		errs = append(errs, err, windows.Bind(h, &windows.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), fds[i].setNonblocking())
		addrs[i], err = windows.Getsockname(h)
		errs = append(errs, err)
	}
	for i := 0; i < len(fds) && errors.Join(errs...) == nil; i++ {
		errs = append(errs, windows.Connect(windows.Handle(fds[i]), addrs[1-i]))
	}
	if err := errors.Join(errs...); err != nil {
		fds[0].Close(false)
		fds[1].Close(false)
		return 0, 0, os.NewSyscallError("socket pair", err)
	}
	return fds[0], fds[1], nil
}
