//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

var (
	portStates = map[C.enum_ibv_port_state]verbs.PortState{
		C.IBV_PORT_NOP: verbs.PortDown, C.IBV_PORT_DOWN: verbs.PortDown, C.IBV_PORT_INIT: verbs.PortInit,
		C.IBV_PORT_ARMED: verbs.PortArmed, C.IBV_PORT_ACTIVE: verbs.PortActive, C.IBV_PORT_ACTIVE_DEFER: verbs.PortActive,
	}
	gidTypes = map[C.uint32_t]verbs.GIDType{
		C.IBV_GID_TYPE_IB: verbs.GIDInfiniBand, C.IBV_GID_TYPE_ROCE_V1: verbs.GIDRoCEv1, C.IBV_GID_TYPE_ROCE_V2: verbs.GIDRoCEv2,
	}
	// A port gives its width and its speed each as one bit.
	lanes    = map[C.uint8_t]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	laneGbps = map[C.uint8_t]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100}
)

func (d *device) Port() (verbs.PortAttr, error) {
	if err := d.p.enter(); err != nil {
		return result("query port", verbs.PortAttr{}, err)
	}
	defer d.p.creating.Done()
	port, _, err := d.queryPort()
	return result("query port", port, err)
}

// queryPort also tells whether every packet of the port needs a global route header.
func (d *device) queryPort() (port verbs.PortAttr, global bool, err error) {
	var attr C.struct_ibv_port_attr
	rc, errno := C.query_port(d.adapter.c, C.uint8_t(d.attr.Port), &attr)
	port = verbs.PortAttr{
		State: portStates[attr.state], LinkLayer: verbs.LinkEthernet, MTU: ib.MTU(attr.active_mtu).Bytes(),
		Gbps: lanes[attr.active_width] * laneGbps[attr.active_speed],
	}
	if d.attr.Transport == verbs.InfiniBand {
		port.LinkLayer, port.LID = verbs.LinkInfiniBand, verbs.LID(attr.lid)
	}
	return port, port.LinkLayer == verbs.LinkEthernet || attr.flags&C.IBV_QPF_GRH_REQUIRED != 0, code("ibv_query_port", rc, errno)
}

func (d *device) GIDs() ([]verbs.GIDEntry, error) {
	table, err := d.gids()
	return result("list GIDs", table, err)
}

func (d *device) gids() (table []verbs.GIDEntry, err error) {
	if err := check.Fabric(&d.attr, "a GID"); err != nil {
		return nil, err
	}
	if err := d.p.enter(); err != nil {
		return nil, err
	}
	defer d.p.creating.Done()
	entries := make([]C.struct_ibv_gid_entry, max(d.gidSlots, 1))
	n, errno := C.ibv_query_gid_table(d.adapter.c, &entries[0], C.size_t(len(entries)), 0)
	if n < 0 {
		return nil, code("ibv_query_gid_table", C.int(n), errno)
	}
	for _, e := range entries[:n] {
		if int(e.port_num) != d.attr.Port {
			continue
		}
		var name [C.IF_NAMESIZE]C.char
		if e.ndev_ifindex != 0 {
			C.if_indextoname(e.ndev_ifindex, &name[0]) // one of another network namespace has none here
		}
		table = append(table, verbs.GIDEntry{
			Index: int(e.gid_index), GID: verbs.GID(e.gid), Type: gidTypes[e.gid_type], Interface: C.GoString(&name[0]),
		})
	}
	return table, nil
}

func (d *device) GIDFor(addr netip.Addr) (verbs.GIDEntry, error) {
	entry, err := d.gidFor(addr.Unmap())
	return result("pick GID", entry, err)
}

func (d *device) gidFor(addr netip.Addr) (verbs.GIDEntry, error) {
	table, err := d.gids()
	if err != nil {
		return verbs.GIDEntry{}, err
	}
	if !addr.IsValid() || addr.IsUnspecified() || d.attr.Transport == verbs.InfiniBand {
		return d.defaultGID(table)
	}
	if entry, ok := check.PickGID(table, addr.As16()); ok {
		return entry, nil
	}
	source, err := sourceFor(addr)
	if err != nil {
		return verbs.GIDEntry{}, fmt.Errorf("find the route to %v: %w", addr, err)
	}
	if entry, ok := check.PickGID(table, source.As16()); ok {
		return entry, nil
	}
	return verbs.GIDEntry{}, check.Invalid("device %s has no GID for %v, which this host reaches from %v; "+
		"use an address on the device's network interface, which \"iwarp devices\" shows", d.attr.Name, addr, source)
}

// sourceFor is the address that this host sends to addr from. Connecting a
// datagram socket sends nothing.
func sourceFor(addr netip.Addr) (netip.Addr, error) {
	const rocePort = 4791
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, rocePort)))
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}

func (d *device) defaultGID(table []verbs.GIDEntry) (verbs.GIDEntry, error) {
	entry, ok := check.PickGID(table, verbs.GID{})
	if !ok {
		return entry, check.Invalid("device %s has no GID; bring its network interface up and give it an address", d.attr.Name)
	}
	return entry, nil
}

// ownGID is the entry of the table that a config asks for, which may give only its index.
func (d *device) ownGID(want verbs.GIDEntry) (verbs.GIDEntry, error) {
	table, err := d.gids()
	switch {
	case err != nil:
		return want, err
	case want == verbs.GIDEntry{}:
		return d.defaultGID(table)
	}
	i := slices.IndexFunc(table, func(e verbs.GIDEntry) bool { return e.Index == want.Index && cmp.Or(want.GID, e.GID) == e.GID })
	if i < 0 {
		return want, check.Invalid("device %s has no GID %v at index %d; take an entry from GIDs or GIDFor", d.attr.Name, want.GID, want.Index)
	}
	return table[i], nil
}
