//go:build !unix

package bench

import (
	"context"
	"io"
	"net"
)

// Go's sockets here are tied to a completion port, so the TCP tests always block.
const canSpinOnTCP = false

func spinOn(_ context.Context, conn *net.TCPConn) (io.ReadWriteCloser, error) { return conn, nil }
