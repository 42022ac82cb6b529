//go:build libiwarp && linux

package main

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// reserve holds an address with a socket of its own, because the emulator takes one
// only to listen or connect, and the program must learn now if it is to be had.
func (id *cmID) reserve(source netip.AddrPort) (port uint16, err error) {
	family, sa := socketAddress(source)
	if id.reserved, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, err
	}
	if err = markSocket(uintptr(id.reserved)); err != nil {
		return 0, err
	}
	if err = claimPort(id.reserved, sa, id.reuse); err == nil {
		sa, err = unix.Getsockname(id.reserved)
	}
	// Linux's rdma_cm has another errno for this case than its sockets have.
	if errors.Is(err, unix.EADDRINUSE) && (source.Addr().IsUnspecified() || wildcardHolds(source)) {
		return 0, fmt.Errorf("port %d is taken, which rdma_cm reports like this if either address is a wildcard: %w",
			source.Port(), unix.EADDRNOTAVAIL)
	}
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		port = uint16(sa.Port)
	case *unix.SockaddrInet6:
		port = uint16(sa.Port)
	}
	return port, err
}

func socketAddress(ap netip.AddrPort) (family int, sa unix.Sockaddr) {
	addr := ap.Addr()
	if addr.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: int(ap.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: addr.As16(), Port: int(ap.Port()), ZoneId: scope(addr)}
}

// wildcardHolds reports whether the port of taken is held for every address. Only
// then is it taken on an address that no host has (RFC 5737, RFC 3849).
func wildcardHolds(taken netip.AddrPort) bool {
	unused := "2001:db8::ffff"
	if taken.Addr().Is4() {
		unused = "203.0.113.255"
	}
	family, sa := socketAddress(netip.AddrPortFrom(netip.MustParseAddr(unused), taken.Port()))
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1) == nil && errors.Is(unix.Bind(fd, sa), unix.EADDRINUSE)
}

// claimPort binds so that connections that have ended do not stand in the way,
// but other ids do, unless all of them share. SO_REUSEADDR is the last resort,
// because Linux remembers it with the port even after it is turned off.
func claimPort(fd int, sa unix.Sockaddr, share bool) error {
	if !share {
		if err := unix.Bind(fd, sa); !errors.Is(err, unix.EADDRINUSE) {
			return err
		}
	}
	err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	if err == nil {
		err = unix.Bind(fd, sa)
	}
	if err == nil && !share {
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
	}
	return err
}

func (id *cmID) unreserve() {
	if id.reserved >= 0 {
		_ = unix.Close(id.reserved) // it holds no data
		id.reserved = -1
	}
	if id.inherited != nil {
		_ = id.inherited.Close() // nothing keeps a listener busy
		id.inherited = nil
	}
}
