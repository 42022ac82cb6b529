package sock

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Raw reports whether Set, Alarm, Bell and all of FD work on this system.
const Raw = true

// SetUserTimeout ends a connection whose data goes unacknowledged for d.
// Keep-alive probes cover only an idle one.
func SetUserTimeout(c net.Conn, d time.Duration) error {
	return control(c, func(fd uintptr) error {
		return unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(d.Milliseconds(), 1<<31-1)))
	})
}

// Yield lets another thread that is waiting for this processor run.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// A Vector is scratch space for calls that take many buffers.
type Vector struct {
	iovs []unix.Iovec
	msgs []mmsghdr
}

type mmsghdr struct {
	hdr unix.Msghdr
	n   uint32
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
func (fd FD) SendRecords(v *Vector, parts [][]byte, records []int, sealed bool) (int, error) {
	var flags uintptr
	if sealed {
		flags = unix.MSG_EOR
	}
	if len(parts) == 1 && len(records) == 1 {
		return fd.send(parts[0], flags)
	}
	v.layOut(parts, records)
	raceRelease()
	r, _, errno := syscall.RawSyscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&v.msgs[0])), uintptr(len(v.msgs)),
		flags|unix.MSG_NOSIGNAL, 0, 0)
	count, err := sent(r, errno)
	total := 0
	for i := range count {
		total += int(v.msgs[i].n)
		// Linux stops at a short write. An emulation of it may not.
		if int(v.msgs[i].n) < records[i] && i < count-1 {
			return total, errors.New("sendmmsg went on after a short write")
		}
	}
	return total, err
}

func (v *Vector) layOut(parts [][]byte, records []int) {
	// The headers point into iovs, so it must not move while they are made.
	if need := len(parts) + len(records); cap(v.iovs) < need {
		v.iovs = make([]unix.Iovec, 0, 2*need)
	}
	v.iovs, v.msgs = v.iovs[:0], v.msgs[:0]
	var part []byte
	for _, left := range records {
		first := len(v.iovs)
		for left > 0 {
			if len(part) == 0 {
				part, parts = parts[0], parts[1:]
			}
			n := min(left, len(part))
			v.add(part[:n])
			part, left = part[n:], left-n
		}
		v.msgs = append(v.msgs, mmsghdr{hdr: unix.Msghdr{Iov: &v.iovs[first]}})
		v.msgs[len(v.msgs)-1].hdr.SetIovlen(len(v.iovs) - first)
	}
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
