//go:build !linux

package sock

import (
	"errors"
	"net"
	"net/netip"
)

// ListenSharedUDP needs Linux, whose loopback has a broadcast address.
func ListenSharedUDP(netip.AddrPort) (*net.UDPConn, error) { return nil, errors.ErrUnsupported }
