//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/verbs"
)

// withPort calls use with port, or if that is 0, until it finds a free one.
//
// Given 0, rdma_cm chooses. But it knows only its own ports, and siw then fails
// on one that TCP holds: about one connection in fifty on a busy host. So where
// there is an iWARP device TCP chooses, and rdma_cm may refuse.
func (p *provider) withPort(port uint16, use func(uint16) error) (err error) {
	if port != 0 {
		return use(port)
	}
	const tries = 16
	for range tries {
		if p.hasIWARP() {
			if port, err = freeTCPPort(); err != nil {
				return fmt.Errorf("find a free port: %w", err)
			}
		}
		if err = use(port); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

func (p *provider) hasIWARP() bool {
	p.scanning.Lock()
	defer p.scanning.Unlock()
	return slices.ContainsFunc(p.devices, func(d *device) bool { return d.attr.Transport == verbs.IWARP })
}

func freeTCPPort() (uint16, error) {
	var wildcard unix.Sockaddr = &unix.SockaddrInet6{}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	} else if fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, os.NewSyscallError("socket", err)
	} else {
		wildcard = &unix.SockaddrInet4{}
	}
	defer unix.Close(fd)
	if err == nil {
		err = unix.Bind(fd, wildcard)
	}
	if err != nil {
		return 0, os.NewSyscallError("bind", err)
	}
	switch bound, err := unix.Getsockname(fd); sa := bound.(type) {
	case *unix.SockaddrInet4:
		return uint16(sa.Port), nil
	case *unix.SockaddrInet6:
		return uint16(sa.Port), nil
	default:
		return 0, os.NewSyscallError("getsockname", err)
	}
}

// bindError is the error, if any, of a call that binds to addr. rdma_cm reports a
// taken port as EADDRNOTAVAIL if its holder's address or addr is a wildcard. An
// address of another host gives that too, but fails with every port.
func (m *manager) bindError(call string, addr netip.AddrPort, rc C.int, errno error) error {
	err := code(call, rc, errno)
	if errors.Is(err, syscall.EADDRNOTAVAIL) && addr.Port() != 0 && m.canBind(addr.Addr()) {
		return failure(call, syscall.EADDRINUSE)
	}
	return err
}

func (m *manager) canBind(addr netip.Addr) bool {
	sa, err := toSockaddr(netip.AddrPortFrom(addr, 0))
	if err != nil {
		return false
	}
	id, err := m.createID(nil)
	if err != nil {
		return false
	}
	defer m.destroyID(id)
	return C.rdma_bind_addr(id, sa) == 0
}
