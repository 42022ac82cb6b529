package sock

import (
	"errors"
	"fmt"
	"net"
	"runtime"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// SetTOS sets the type of service, or IPv6's traffic class, if c is on TCP and tos is not zero.
func SetTOS(c net.Conn, tos uint8) (err error) {
	if _, ok := c.(*net.TCPConn); !ok || tos == 0 {
		return nil
	}
	switch {
	case c.LocalAddr().(*net.TCPAddr).IP.To4() != nil:
		err = ipv4.NewConn(c).SetTOS(int(tos))
	case runtime.GOOS == "windows":
		err = fmt.Errorf("%w: Windows has no traffic class for IPv6; leave TOS zero", errors.ErrUnsupported)
	default:
		err = ipv6.NewConn(c).SetTrafficClass(int(tos))
	}
	if err != nil {
		return fmt.Errorf("set TOS: %w", err)
	}
	return nil
}
