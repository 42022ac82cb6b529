package sock

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Raw reports whether Set, Alarm, Bell and all of FD work on this system.
const Raw = true

// Yield lets another thread that is waiting for this processor run.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// A Vector is scratch space for calls that take many buffers.
type Vector struct {
	iovs []unix.Iovec
}

func (v *Vector) add(b []byte) {
	v.iovs = append(v.iovs, unix.Iovec{Base: unsafe.SliceData(b)})
	v.iovs[len(v.iovs)-1].SetLen(len(b))
}

// Recv reads into b, which must not be empty. With nothing to read it returns
// 0 and no error.
func (fd FD) Recv(b []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	return fd.received(n, errno)
}

// RecvParts is Recv into several buffers.
func (fd FD) RecvParts(v *Vector, parts [][]byte) (int, error) {
	v.iovs = v.iovs[:0]
	for _, p := range parts {
		v.add(p)
	}
	msg := unix.Msghdr{Iov: &v.iovs[0]}
	msg.SetIovlen(len(v.iovs))
	n, _, errno := syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), 0)
	return fd.received(n, errno)
}

// Send writes what it can of b.
func (fd FD) Send(b []byte) (int, error) { return fd.send(b, 0) }

func (fd FD) send(b []byte, flags uintptr) (int, error) {
	raceRelease()
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)),
		flags|unix.MSG_NOSIGNAL, 0, 0)
	return sent(n, errno)
}

// SendRecords writes what it can of parts, as records of the given lengths,
// which add up to that of parts. With sealed set, TCP puts no two records in one
// segment.
//
// Each record has a call of its own. sendmmsg drops the error of any but its first
// message, and a reset that is lost so would pass for an orderly close.
func (fd FD) SendRecords(v *Vector, parts [][]byte, records []int, sealed bool) (total int, err error) {
	var flags uintptr
	if sealed {
		flags = unix.MSG_EOR
	}
	var part []byte
	for _, length := range records {
		v.iovs = v.iovs[:0]
		var piece []byte
		for left := length; left > 0; left -= len(piece) {
			if len(part) == 0 {
				part, parts = parts[0], parts[1:]
			}
			piece = part[:min(left, len(part))]
			part = part[len(piece):]
			v.add(piece)
		}
		var n int
		if len(v.iovs) == 1 {
			n, err = fd.send(piece, flags)
		} else {
			n, err = fd.sendVector(v, flags)
		}
		if total += n; n < length {
			break
		}
	}
	return total, err
}

func (fd FD) sendVector(v *Vector, flags uintptr) (int, error) {
	msg := unix.Msghdr{Iov: &v.iovs[0]}
	msg.SetIovlen(len(v.iovs))
	raceRelease()
	n, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), flags|unix.MSG_NOSIGNAL)
	return sent(n, errno)
}

// MSS is the size of the segments that TCP sends now, or 0 if it does not say.
func (fd FD) MSS() int {
	var mss int32
	size := uint32(unsafe.Sizeof(mss))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG,
		uintptr(unsafe.Pointer(&mss)), uintptr(unsafe.Pointer(&size)), 0)
	return int(mss)
}

// File hands the socket to Go's poller. Close the file in place of fd.
func (fd FD) File() *os.File { return os.NewFile(uintptr(fd), "tcp") }

// CloseWrite sends a FIN behind what has been written.
func (fd FD) CloseWrite() error {
	raceRelease()
	return unix.Shutdown(int(fd), unix.SHUT_WR)
}
