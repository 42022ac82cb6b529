//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// The default partition, with full membership.
const defaultPKey = 0xFFFF

// settleOn ties the id to the device of an endpoint, and shows its GID if it has one.
func (id *cmID) settleOn(ep verbs.Endpoint) (err error) {
	if err = id.setDevice(ep.Device()); err != nil || !id.device.hasFabric() {
		return err
	}
	if id.way, err = emul.RouteOf(ep); err != nil {
		return err
	}
	table, err := id.device.dev.GIDs()
	if err == nil {
		id.gids().sgid, id.gids().pkey = C.union_ibv_gid(table[id.way.GIDIndex].GID), defaultPKey
	}
	return err
}

func (id *cmID) gids() *C.struct_rdma_ib_addr {
	return (*C.struct_rdma_ib_addr)(unsafe.Pointer(&id.c.route.addr.addr))
}

// showPeer gives the id its peer's GID, which on iWARP is zero.
func (id *cmID) showPeer() { id.gids().dgid = C.union_ibv_gid(id.way.GID) }

// showPath gives the id its path record, unless it is on iWARP.
func (id *cmID) showPath() error {
	if !id.device.hasFabric() {
		return nil
	}
	port, err := id.device.dev.Port()
	if err != nil {
		return err
	}
	const exactly, packetLifetime = 2, 16 // a quarter of a second, as Linux assumes for RoCE
	gids, path := id.gids(), &id.whole.path
	*path = C.struct_ibv_sa_path_rec{
		sgid: gids.sgid, dgid: gids.dgid, pkey: defaultPKey, reversible: 1, numb_path: 1, traffic_class: C.uint8_t(id.tos),
		slid: bigEndian(port.LID), dlid: bigEndian(id.way.LID),
		mtu_selector: exactly, mtu: C.uint8_t(mtuCode(port.MTU)), rate_selector: exactly, rate: C.IBV_RATE_100_GBPS,
		packet_life_time_selector: exactly, packet_life_time: packetLifetime,
	}
	if id.way.Global {
		path.hop_limit = C.uint8_t(id.way.HopLimit)
	}
	id.c.route.path_rec, id.c.route.num_paths = path, 1
	return nil
}

func bigEndian(lid verbs.LID) (out C.__be16) {
	*(*[2]byte)(unsafe.Pointer(&out)) = [2]byte{byte(lid >> 8), byte(lid)}
	return out
}

// connectionAttr gives what the setup has made of the id's QP. It is nil on iWARP, and
// until the peer has spoken.
func (id *cmID) connectionAttr() *emul.QPAttr {
	attr, _, err := emul.ConnectionAttr(id.ep)
	if err != nil {
		return nil
	}
	if attr.Route.TrafficClass = id.tos; id.ackTimeout != nil {
		attr.Timeout = *id.ackTimeout
	}
	return &attr
}
