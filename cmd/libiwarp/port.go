//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// mtuCode gives the code of an MTU in bytes, or 0 for none.
func mtuCode(bytes int) C.enum_ibv_mtu { return C.enum_ibv_mtu(bits.Len(uint(bytes / 256))) }

// mtuBytes undoes mtuCode.
func mtuBytes(code C.enum_ibv_mtu) int {
	if code < C.IBV_MTU_256 || code > C.IBV_MTU_4096 {
		return 0
	}
	return 128 << code
}

func checkPort(port C.uint8_t) error {
	if port != onlyPort {
		return check.Invalid("port %d, but the device has only port %d", port, onlyPort)
	}
	return nil
}

//export goQueryPort
func goQueryPort(c *C.struct_ibv_context, port C.uint32_t, out *C.struct_ibv_port_attr) C.int {
	return with("ibv_query_port", c, func(ctx *deviceContext) error {
		if port != onlyPort {
			return syscall.EINVAL
		}
		d := ctx.device
		now, err := d.dev.Port()
		if err != nil {
			return err
		}
		const width4X, speedEDR, disabled, linkUp, subnetTimeout = 2, 32, 3, 5, 18
		*out = C.struct_ibv_port_attr{
			state:          C.IBV_PORT_ACTIVE,
			max_mtu:        C.IBV_MTU_4096,
			active_mtu:     mtuCode(now.MTU),
			gid_tbl_len:    C.int(d.gidTableLen()),
			pkey_tbl_len:   1,
			port_cap_flags: C.IBV_PORT_CM_SUP,
			max_msg_sz:     C.uint32_t(d.attr.Limits.MaxMessage),
			lid:            C.uint16_t(now.LID),
			max_vl_num:     1,
			active_width:   width4X,
			active_speed:   speedEDR,
			phys_state:     linkUp,
			link_layer:     C.IBV_LINK_LAYER_ETHERNET,
		}
		switch d.attr.Transport {
		case verbs.IWARP:
			out.active_mtu = C.IBV_MTU_1024 // the largest that fits Ethernet's 1500; TCP decides the real one
			out.active_width = 1
		case verbs.RoCE:
			out.port_cap_flags |= C.IBV_PORT_IP_BASED_GIDS
			out.flags = C.IBV_QPF_GRH_REQUIRED
		case verbs.InfiniBand:
			out.link_layer, out.sm_lid, out.subnet_timeout = C.IBV_LINK_LAYER_INFINIBAND, 1, subnetTimeout
		}
		if now.State != verbs.PortActive {
			out.state, out.phys_state = C.IBV_PORT_DOWN, disabled
		}
		return nil
	})
}

func (d *device) gidTableLen() int {
	if d.hasFabric() {
		return emul.MaxGIDs
	}
	return 1
}

// gids gives the entries in use, which come first in the table.
func (d *device) gids() ([]verbs.GIDEntry, error) {
	if d.hasFabric() {
		return d.dev.GIDs()
	}
	return []verbs.GIDEntry{{GID: d.iwarpGID(), Type: verbs.GIDInfiniBand}}, nil
}

func (d *device) iwarpGID() (gid verbs.GID) {
	mac := d.mac()
	copy(gid[:], mac[:])
	return gid
}

// refuseIWARPGID is for a program that takes a GID for an IP address.
func refuseIWARPGID(addr netip.Addr) error {
	for _, d := range devices {
		if !d.hasFabric() && addr.As16() == d.iwarpGID() {
			return fmt.Errorf("%w: %v is the GID of %s, which on iWARP is a MAC address; with --fabric roce a GID is an IP address",
				syscall.EADDRNOTAVAIL, addr, d.attr.Name)
		}
	}
	return nil
}

var gidTypes = [...]C.uint32_t{
	verbs.GIDInfiniBand: C.IBV_GID_TYPE_IB,
	verbs.GIDRoCEv1:     C.IBV_GID_TYPE_ROCE_V1,
	verbs.GIDRoCEv2:     C.IBV_GID_TYPE_ROCE_V2,
}

func gidEntry(e *verbs.GIDEntry) C.struct_ibv_gid_entry {
	out := C.struct_ibv_gid_entry{
		gid: C.union_ibv_gid(e.GID), gid_index: C.uint32_t(e.Index), port_num: onlyPort, gid_type: gidTypes[e.Type],
	}
	if in, err := net.InterfaceByName(e.Interface); err == nil {
		out.ndev_ifindex = C.uint32_t(in.Index)
	}
	return out
}

// goQueryGID gives ENODATA for an empty entry.
//
//export goQueryGID
func goQueryGID(c *C.struct_ibv_context, port, index C.uint32_t, out *C.struct_ibv_gid_entry) C.int {
	return with("ibv_query_gid", c, func(ctx *deviceContext) error {
		if port != onlyPort || index >= C.uint32_t(ctx.device.gidTableLen()) || out == nil {
			return syscall.EINVAL
		}
		table, err := ctx.device.gids()
		if err != nil {
			return err
		}
		if int(index) >= len(table) {
			return syscall.ENODATA
		}
		*out = gidEntry(&table[index])
		return nil
	})
}

// goQueryGIDTable fills at most room entries, which lie size bytes apart.
//
//export goQueryGIDTable
func goQueryGIDTable(c *C.struct_ibv_context, out *C.struct_ibv_gid_entry, room, size C.size_t, count *C.int) C.int {
	return with("ibv_query_gid_table", c, func(ctx *deviceContext) error {
		table, err := ctx.device.gids()
		if err != nil {
			return err
		}
		if out == nil || room < C.size_t(len(table)) {
			return check.Invalid("room for %d entries at %p, but %d are in use", room, out, len(table))
		}
		for i := range table {
			*(*C.struct_ibv_gid_entry)(unsafe.Add(unsafe.Pointer(out), i*int(size))) = gidEntry(&table[i])
		}
		*count = C.int(len(table))
		return nil
	})
}

//export goQueryPKey
func goQueryPKey(c *C.struct_ibv_context, port C.uint32_t, index C.int, out *C.__be16) C.int {
	return with("ibv_query_pkey", c, func(*deviceContext) error {
		if port != onlyPort || index != 0 || out == nil {
			return syscall.EINVAL
		}
		*out = 0xffff // the default partition, with full membership
		return nil
	})
}
