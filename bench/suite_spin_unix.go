//go:build unix

package bench

import (
	"context"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const canSpinOnTCP = true

// A spinner is a socket that its one user retries, and never waits for.
type spinner struct {
	ctx context.Context
	fd  int
}

// spinOn takes the socket from conn, and so from Go's poller, where each packet
// would wake an idle thread and cost microseconds.
func spinOn(ctx context.Context, conn *net.TCPConn) (io.ReadWriteCloser, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &spinner{ctx: ctx}
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	conn.Close()
	return s, nil
}

func (s *spinner) Close() error { return unix.Close(s.fd) }

func (s *spinner) Read(p []byte) (int, error) {
	for turn := 1; ; turn++ {
		n, errno := tryRead(s.fd, p)
		switch {
		case errno == 0 && n == 0:
			return 0, io.EOF
		case errno == 0:
			return n, nil
		}
		if err := s.retry("read", errno, turn); err != nil {
			return 0, err
		}
	}
}

func (s *spinner) Write(p []byte) (written int, err error) {
	for turn := 1; written < len(p) && err == nil; turn++ {
		if n, errno := tryWrite(s.fd, p[written:]); errno == 0 {
			written += n
		} else {
			err = s.retry("write", errno, turn)
		}
	}
	return written, err
}

func (s *spinner) retry(call string, errno unix.Errno, turn int) error {
	if errno != unix.EAGAIN && errno != unix.EINTR {
		return os.NewSyscallError(call, errno)
	}
	if turn%128 == 0 { // the peer may be waiting for this processor
		yieldProcessor()
	}
	return idle(s.ctx, turn)
}
