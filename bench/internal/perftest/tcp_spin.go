package perftest

import (
	"context"
	"io"
	"net"

	"github.com/goiwarp/iwarp/internal/sock"
)

// A spinner is a socket that its one user retries, and never waits for.
type spinner struct {
	ctx context.Context
	fd  sock.FD
}

// spinOn takes the socket from conn, and so from Go's poller.
func spinOn(ctx context.Context, conn *net.TCPConn) (io.ReadWriteCloser, error) {
	fd, err := sock.Dup(conn)
	if err != nil {
		return nil, err
	}
	conn.Close()
	return &spinner{ctx, fd}, nil
}

func (s *spinner) Close() error {
	s.fd.Close(false)
	return nil
}

func (s *spinner) Read(p []byte) (n int, err error) {
	for turn := 1; n == 0 && err == nil; turn++ {
		if n, err = s.fd.Recv(p); n == 0 && err == nil {
			err = s.idle(turn)
		}
	}
	return n, err
}

func (s *spinner) Write(p []byte) (written int, err error) {
	for turn := 1; written < len(p) && err == nil; turn++ {
		var n int
		if n, err = s.fd.Send(p[written:]); n == 0 && err == nil {
			err = s.idle(turn)
		}
		written += n
	}
	return written, err
}

func (s *spinner) idle(turn int) error {
	if turn%128 == 0 { // the peer may be waiting for this processor
		sock.Yield()
	}
	return idle(s.ctx, turn)
}
