package sock

import (
	"context"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// ListenSharedUDP binds a broadcast address that other processes may bind too.
func ListenSharedUDP(addr netip.AddrPort) (*net.UDPConn, error) {
	share := func(_, _ string, raw syscall.RawConn) error {
		return run(raw, func(fd uintptr) error { return unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
	}
	c, err := Marked(share, func(control Control) (net.PacketConn, error) {
		return (&net.ListenConfig{Control: control}).ListenPacket(context.Background(), "udp4", addr.String())
	})
	if err != nil {
		return nil, err
	}
	udp := c.(*net.UDPConn)
	_ = udp.SetReadBuffer(4 << 20) // the system may allow less
	return udp, nil
}
