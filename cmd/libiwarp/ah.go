//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// An addressHandle is an ibv_ah.
type addressHandle struct{ ah verbs.AH }

// routeFrom translates all of c but its port.
func routeFrom(c *C.struct_ibv_ah_attr) emul.AHAttr {
	return emul.AHAttr{
		LID: verbs.LID(c.dlid), ServiceLevel: uint8(c.sl), Global: c.is_global != 0,
		GID: verbs.GID(c.grh.dgid), GIDIndex: int(c.grh.sgid_index),
		FlowLabel: uint32(c.grh.flow_label), TrafficClass: uint8(c.grh.traffic_class), HopLimit: uint8(c.grh.hop_limit),
	}
}

// routeToC undoes routeFrom.
func routeToC(a emul.AHAttr) C.struct_ibv_ah_attr {
	c := C.struct_ibv_ah_attr{dlid: C.uint16_t(a.LID), sl: C.uint8_t(a.ServiceLevel), port_num: onlyPort}
	if a.Global {
		c.is_global = 1
		c.grh = C.struct_ibv_global_route{
			dgid: C.union_ibv_gid(a.GID), sgid_index: C.uint8_t(a.GIDIndex),
			flow_label: C.uint32_t(a.FlowLabel), traffic_class: C.uint8_t(a.TrafficClass), hop_limit: C.uint8_t(a.HopLimit),
		}
	}
	return c
}

//export goCreateAH
func goCreateAH(c *C.struct_ibv_pd, attr *C.struct_ibv_ah_attr, out **C.struct_ibv_ah) C.int {
	return with("ibv_create_ah", c, func(d *domain) error {
		if attr == nil {
			return errNull
		}
		if err := checkPort(attr.port_num); err != nil && d.context.device.hasFabric() {
			return err
		}
		ah, err := emul.NewAH(d.pd, routeFrom(attr))
		if err != nil {
			return err
		}
		*out = publish[C.struct_ibv_ah](&addressHandle{ah})
		**out = C.struct_ibv_ah{context: c.context, pd: c}
		return nil
	})
}

//export goDestroyAH
func goDestroyAH(c *C.struct_ibv_ah) C.int {
	return with("ibv_destroy_ah", c, func(h *addressHandle) error { return release(c, h.ah.Close()) })
}

//export goInitAHFromWC
func goInitAHFromWC(c *C.struct_ibv_context, port C.uint8_t, wc *C.struct_ibv_wc, grh *C.struct_ibv_grh, out *C.struct_ibv_ah_attr) C.int {
	return with("ibv_init_ah_from_wc", c, func(ctx *deviceContext) error {
		if wc == nil || out == nil {
			return errNull
		}
		if err := checkPort(port); err != nil {
			return err
		}
		var header []byte
		if grh != nil {
			header = unsafe.Slice((*byte)(unsafe.Pointer(grh)), verbs.GRHLen)
		}
		from := verbs.Source{LID: verbs.LID(wc.slid), ServiceLevel: uint8(wc.sl), HasGRH: wc.wc_flags&C.IBV_WC_GRH != 0}
		route, err := emul.ReplyAttr(ctx.device.dev, from, header)
		if err == nil {
			*out = routeToC(route)
		}
		return err
	})
}

// destination translates the operands of a datagram.
func destination(ah *C.struct_ibv_ah, num, key C.uint32_t) (verbs.Dest, error) {
	h, err := find[addressHandle](ah)
	if err != nil {
		return verbs.Dest{}, err
	}
	const numBits = 1<<24 - 1
	return verbs.Dest{AH: h.ah, Num: uint32(num) & numBits, QKey: verbs.QKey(key)}, nil
}

//export goAttachMulticast
func goAttachMulticast(c *C.struct_ibv_qp, group *C.union_ibv_gid) C.int {
	return changeGroup("ibv_attach_mcast", c, group, emul.JoinMulticast)
}

//export goDetachMulticast
func goDetachMulticast(c *C.struct_ibv_qp, group *C.union_ibv_gid) C.int {
	return changeGroup("ibv_detach_mcast", c, group, emul.LeaveMulticast)
}

func changeGroup(call string, c *C.struct_ibv_qp, group *C.union_ibv_gid, change func(verbs.QP, verbs.GID) error) C.int {
	return with(call, c, func(qp *queuePair) error {
		if group == nil {
			return errNull
		}
		return change(qp.qp, verbs.GID(*group))
	})
}
