package sock

import (
	"errors"
	"net"
)

// CanDup reports whether Dup, and an FD's Recv, Send and Close, work on this system.
// Here Go's sockets are tied to a completion port.
const CanDup = false

func Dup(net.Conn) (FD, error)      { return 0, errors.ErrUnsupported }
func (FD) Recv([]byte) (int, error) { return 0, errors.ErrUnsupported }
func (FD) Send([]byte) (int, error) { return 0, errors.ErrUnsupported }
func (FD) Close(bool)               {}
