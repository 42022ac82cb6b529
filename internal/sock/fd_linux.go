package sock

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// HasNative reports whether this system has the native forms.
const HasNative = true

// Yield lets another thread that is waiting for this processor run.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// A Vector is scratch space for calls that take many buffers.
type Vector struct{ iovs []unix.Iovec }

func (v *Vector) reset() { v.iovs = v.iovs[:0] }

func (v *Vector) add(b []byte) {
	v.iovs = append(v.iovs, unix.Iovec{Base: unsafe.SliceData(b)})
	v.iovs[len(v.iovs)-1].SetLen(len(b))
}

func (v *Vector) header() unix.Msghdr {
	msg := unix.Msghdr{Iov: &v.iovs[0]}
	msg.SetIovlen(len(v.iovs))
	return msg
}

// The calls below never block, and so do not tell Go's scheduler.

// Recv reads into b, which must not be empty. With nothing to read it returns
// 0 and no error.
func (fd FD) Recv(b []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	if errno == unix.EAGAIN {
		return 0, nil
	}
	raceAcquire(fd)
	return received(n, errno)
}

// RecvParts is Recv into several buffers.
func (fd FD) RecvParts(v *Vector, parts [][]byte) (int, error) {
	v.reset()
	for _, p := range parts {
		v.add(p)
	}
	msg := v.header()
	n, _, errno := syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), 0)
	if errno != unix.EAGAIN {
		raceAcquire(fd)
	}
	return received(n, errno)
}

// Send writes what it can of b.
func (fd FD) Send(b []byte) (int, error) { return fd.send(b, false) }

func sendFlags(sealed bool) uintptr {
	if sealed {
		return unix.MSG_NOSIGNAL | unix.MSG_EOR
	}
	return unix.MSG_NOSIGNAL
}

func (fd FD) send(b []byte, sealed bool) (int, error) {
	raceRelease()
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)),
		sendFlags(sealed), 0, 0)
	return moved(n, errno)
}

func (fd FD) sendVector(v *Vector, sealed bool) (int, error) {
	msg := v.header()
	raceRelease()
	n, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), sendFlags(sealed))
	return moved(n, errno)
}
