//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/verbs"
)

// fromSockaddr gives the zero value for NULL and for AF_UNSPEC.
func fromSockaddr(c *C.struct_sockaddr) (netip.AddrPort, error) {
	if c == nil || c.sa_family == unix.AF_UNSPEC {
		return netip.AddrPort{}, nil
	}
	var addr netip.Addr
	switch c.sa_family {
	case unix.AF_INET:
		addr = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(c)).Addr)
	case unix.AF_INET6:
		sa := (*unix.RawSockaddrInet6)(unsafe.Pointer(c))
		if addr = netip.AddrFrom16(sa.Addr).Unmap(); sa.Scope_id != 0 && addr.IsLinkLocalUnicast() {
			addr = addr.WithZone(strconv.FormatUint(uint64(sa.Scope_id), 10))
		}
	default:
		return netip.AddrPort{}, syscall.EAFNOSUPPORT
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(portOf(unsafe.Pointer(c)))), nil
}

// portOf gives the port of a sockaddr, which has one place in both families.
func portOf(sockaddr unsafe.Pointer) []byte {
	return (*[2]byte)(unsafe.Pointer(&(*unix.RawSockaddrInet4)(sockaddr).Port))[:]
}

func scope(addr netip.Addr) uint32 {
	if n, err := strconv.ParseUint(addr.Zone(), 10, 32); err == nil || addr.Zone() == "" {
		return uint32(n)
	}
	if iface, err := net.InterfaceByName(addr.Zone()); err == nil {
		return uint32(iface.Index)
	}
	return 0
}

func toSockaddr(out unsafe.Pointer, a netip.AddrPort) {
	switch addr := a.Addr().Unmap(); {
	case addr.Is4():
		*(*unix.RawSockaddrInet4)(out) = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: addr.As4()}
	case addr.Is6():
		*(*unix.RawSockaddrInet6)(out) = unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: addr.As16(), Scope_id: scope(addr)}
	}
	binary.BigEndian.PutUint16(portOf(out), a.Port())
}

// setAddrs shows the addresses to the program, in the unions that cgo calls anon0
// and anon1.
func (id *cmID) setAddrs(local, remote netip.AddrPort) {
	id.local, id.remote = local, remote
	toSockaddr(unsafe.Pointer(&id.c.route.addr.anon0), local)
	toSockaddr(unsafe.Pointer(&id.c.route.addr.anon1), remote)
}

func (id *cmID) setDevice(dev verbs.Device) error {
	d := devices[slices.IndexFunc(devices, func(d *device) bool { return d.dev == dev })]
	if err := d.share(); err != nil || d == id.device {
		return err
	}
	id.device = d
	id.c.verbs, id.c.pd, id.c.port_num = d.context.c, d.pd.c, onlyPort
	return nil
}

// route ties the id to the device that leads from source to remote, and gives the
// local address. Nothing is sent.
func (id *cmID) route(source, remote netip.Addr) (netip.Addr, error) {
	const anyPort = 1
	cfg := verbs.ResolveConfig{Source: netip.AddrPortFrom(source, 0)}
	ep, err := provider.Resolve(context.Background(), netip.AddrPortFrom(remote, anyPort).String(), cfg)
	if err != nil {
		return netip.Addr{}, err
	}
	defer ep.Close()
	return ep.LocalAddr().Addr(), id.settleOn(ep)
}

// noLoopback leaves an id that is bound to loopback without a device, as Linux
// does. Only then does libfabric look for the host's other addresses.
var noLoopback = slices.Contains([]string{"1", "true"}, os.Getenv("IWARP_NO_LOOPBACK"))

func (id *cmID) bind(source netip.AddrPort) (err error) {
	addr, port := source.Addr(), source.Port()
	if err := refuseIWARPGID(addr); err != nil {
		return err
	}
	if id.inherited = inherit(source); id.inherited == nil {
		port, err = id.reserve(source)
	}
	if err == nil && !addr.IsUnspecified() && (!noLoopback || !addr.IsLoopback()) {
		_, err = id.route(addr, addr)
	}
	if err != nil {
		id.unreserve()
		return err
	}
	id.source, id.chosePort, id.phase = netip.AddrPortFrom(addr, port), source.Port() != 0, bound
	id.setAddrs(id.source, netip.AddrPort{})
	return nil
}

//export goBindAddr
func goBindAddr(c *C.struct_rdma_cm_id, addr *C.struct_sockaddr) C.int {
	return with("rdma_bind_addr", c, func(id *cmID) error {
		source, err := fromSockaddr(addr)
		if err = cmp.Or(err, id.expect(idle)); err != nil {
			return err
		}
		if !source.IsValid() {
			return syscall.EINVAL
		}
		return id.bind(source)
	})
}

//export goResolveAddr
func goResolveAddr(c *C.struct_rdma_cm_id, src, dst *C.struct_sockaddr) C.int {
	return with("rdma_resolve_addr", c, func(id *cmID) error {
		source, errSource := fromSockaddr(src)
		remote, errRemote := fromSockaddr(dst)
		if err := cmp.Or(errSource, errRemote, id.expect(idle, bound)); err != nil {
			return err
		}
		if id.phase == bound {
			source = id.source
		}
		if !remote.IsValid() || source.IsValid() && source.Addr().Is4() != remote.Addr().Is4() {
			return fmt.Errorf("%w: from %v to %v", verbs.ErrInvalid, source, remote)
		}
		if id.phase == idle && source.IsValid() {
			if err := id.bind(source); err != nil {
				return err
			}
		}
		id.emit(id.resolve(remote))
		return nil
	})
}

func (id *cmID) resolve(remote netip.AddrPort) *cmEvent {
	from, to := id.source.Addr(), remote.Addr()
	if from.IsUnspecified() {
		from = netip.Addr{}
	}
	thisHost := netip.IPv6Loopback()
	if to.Is4() {
		thisHost = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if to.IsUnspecified() { // as for a socket
		to = thisHost
	}
	via := to
	if to.IsMulticast() && id.datagrams() { // a group's members are all on this host
		via = cmp.Or(from, thisHost)
	}
	from, err := id.route(from, via)
	if err != nil {
		say("no route to %v: %v", to, err)
		return &cmEvent{kind: C.RDMA_CM_EVENT_ADDR_ERROR, status: -int(errno(err))}
	}
	id.setAddrs(netip.AddrPortFrom(from, id.source.Port()), netip.AddrPortFrom(to, remote.Port()))
	id.showPeer()
	id.phase = addrResolved
	return &cmEvent{kind: C.RDMA_CM_EVENT_ADDR_RESOLVED}
}

//export goResolveRoute
func goResolveRoute(c *C.struct_rdma_cm_id) C.int {
	return with("rdma_resolve_route", c, func(id *cmID) error {
		if err := id.expect(addrResolved); err != nil {
			return err
		}
		if err := id.showPath(); err != nil {
			return err
		}
		id.phase = routeResolved
		id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_ROUTE_RESOLVED})
		return nil
	})
}
