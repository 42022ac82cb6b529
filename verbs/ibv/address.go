//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/internal/check"
)

// lookup resolves "host:port". An empty host gives no addresses.
func lookup(ctx context.Context, address string) ([]netip.Addr, uint16, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, 0, check.Invalid("%v", err)
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, 0, check.Invalid("the port %q is not a number from 0 to 65535", service)
	}
	if host == "" {
		return nil, uint16(port), nil
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, uint16(port), nil
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, uint16(port), err
}

func anyAddress(like netip.Addr) netip.Addr {
	if like.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func portBytes(port *uint16) []byte { return (*[2]byte)(unsafe.Pointer(port))[:] }

func toSockaddr(ap netip.AddrPort) (*C.struct_sockaddr, error) {
	raw := new(unix.RawSockaddrInet6)
	binary.BigEndian.PutUint16(portBytes(&raw.Port), ap.Port())
	addr := ap.Addr()
	if addr.Is4() {
		raw.Family = unix.AF_INET
		(*unix.RawSockaddrInet4)(unsafe.Pointer(raw)).Addr = addr.As4()
	} else {
		raw.Family, raw.Addr = unix.AF_INET6, addr.As16()
	}
	if zone := addr.Zone(); zone != "" {
		if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
			raw.Scope_id = uint32(index)
		} else if link, err := net.InterfaceByName(zone); err == nil {
			raw.Scope_id = uint32(link.Index)
		} else {
			return nil, check.Invalid("the zone %q is not a network interface", zone)
		}
	}
	return (*C.struct_sockaddr)(unsafe.Pointer(raw)), nil
}

func fromSockaddr(sa *C.struct_sockaddr) netip.AddrPort {
	raw := (*unix.RawSockaddrInet6)(unsafe.Pointer(sa))
	port := binary.BigEndian.Uint16(portBytes(&raw.Port))
	switch raw.Family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(sa)).Addr), port)
	case unix.AF_INET6:
		addr := netip.AddrFrom16(raw.Addr).Unmap()
		if addr.IsLinkLocalUnicast() && raw.Scope_id != 0 {
			addr = addr.WithZone(strconv.FormatUint(uint64(raw.Scope_id), 10))
		}
		return netip.AddrPortFrom(addr, port)
	}
	return netip.AddrPort{}
}
