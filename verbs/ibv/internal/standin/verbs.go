//go:build ibverbs

package standin

// #include "standin.h"
import "C"

import (
	"math"
	"unsafe"
)

// The most Reads in progress on one QP.
const (
	t6Depth = 32
	e810IRD = 127
	e810ORD = 255
)

//export standinContext
func standinContext() *C.struct_ibv_context {
	defer lock()()
	if current == nil {
		return nil
	}
	return current.context
}

//export ibv_query_device
func ibv_query_device(context *C.struct_ibv_context, attr *C.struct_ibv_device_attr) C.int {
	defer lock()()
	cfg := &current.cfg
	if current.removed {
		return C.EIO
	}
	// Both drivers set this flag, though only irdma has windows.
	*attr = C.struct_ibv_device_attr{phys_port_cnt: 1, device_cap_flags: C.IBV_DEVICE_MEM_WINDOW, max_qp: C.int(cfg.MaxQP)}
	if cfg.Model == E810 {
		attr.vendor_id, attr.vendor_part_id = 0x8086, 0x1592
		attr.max_qp_wr, attr.max_cqe, attr.max_sge, attr.max_sge_rd = 4063, 1048574, 13, 13
		attr.max_qp_rd_atom, attr.max_qp_init_rd_atom = e810IRD, e810ORD
		return 0
	}
	if cfg.Model == T6 {
		attr.vendor_id, attr.vendor_part_id = 0x1425, 0x6401
	}
	attr.max_qp_wr, attr.max_cqe, attr.max_sge, attr.max_sge_rd = 8189, 65518, 4, 1
	attr.max_srq, attr.max_srq_wr, attr.max_srq_sge = 1024, 8189, 4
	attr.max_qp_rd_atom, attr.max_qp_init_rd_atom, attr.max_res_rd_atom = t6Depth, t6Depth, C.int(cfg.IRDPool)
	return 0
}

//export standinQueryPort
func standinQueryPort(attr *C.struct_ibv_port_attr) C.int {
	defer lock()()
	if current.removed {
		return C.EIO
	}
	attr.link_layer, attr.max_msg_sz = C.IBV_LINK_LAYER_ETHERNET, math.MaxUint32
	attr.state, attr.active_mtu = C.IBV_PORT_ACTIVE, C.IBV_MTU_1024
	if current.cfg.Model >= RoCE {
		current.describePort(attr)
	}
	if current.cfg.Model == E810 {
		attr.max_msg_sz = math.MaxInt32
	}
	return 0
}

//export ibv_get_async_event
func ibv_get_async_event(_ *C.struct_ibv_context, event *C.struct_ibv_async_event) C.int {
	defer lock()()
	next, ok := current.async.take()
	if !ok {
		return -1
	}
	C.set_async_event(event, next.kind, next.qp)
	return 0
}

func destroy() C.int {
	defer lock()()
	return current.refusal
}

//export ibv_alloc_pd
func ibv_alloc_pd(context *C.struct_ibv_context) *C.struct_ibv_pd {
	defer lock()()
	pd := allocate[C.struct_ibv_pd]()
	pd.context = context
	return pd
}

//export ibv_dealloc_pd
func ibv_dealloc_pd(*C.struct_ibv_pd) C.int { return destroy() }

//export standinRegMR
func standinRegMR() *C.struct_ibv_mr {
	defer lock()()
	mr := allocate[C.struct_ibv_mr]()
	mr.lkey = current.number() << 8
	mr.rkey = mr.lkey
	return mr
}

//export ibv_dereg_mr
func ibv_dereg_mr(*C.struct_ibv_mr) C.int { return destroy() }

//export standinAllocMW
func standinAllocMW(pd *C.struct_ibv_pd, _ C.enum_ibv_mw_type) *C.struct_ibv_mw {
	defer lock()()
	if current.cfg.Model != E810 {
		return nil
	}
	mw := allocate[C.struct_ibv_mw]()
	mw.context, mw.rkey = pd.context, current.number()<<8
	return mw
}

//export standinDeallocMW
func standinDeallocMW(*C.struct_ibv_mw) C.int { return destroy() }

//export ibv_create_srq
func ibv_create_srq(*C.struct_ibv_pd, *C.struct_ibv_srq_init_attr) *C.struct_ibv_srq {
	defer lock()()
	return allocate[C.struct_ibv_srq]()
}

//export ibv_destroy_srq
func ibv_destroy_srq(*C.struct_ibv_srq) C.int { return destroy() }

//export ibv_create_comp_channel
func ibv_create_comp_channel(*C.struct_ibv_context) *C.struct_ibv_comp_channel {
	defer lock()()
	channel, events := allocate[C.struct_ibv_comp_channel](), newQueue[*C.struct_ibv_cq]()
	channel.fd, current.channels[channel] = events.fd, events
	return channel
}

//export ibv_destroy_comp_channel
func ibv_destroy_comp_channel(channel *C.struct_ibv_comp_channel) C.int {
	defer lock()()
	if channel.refcnt != 0 {
		return C.EBUSY
	}
	current.channels[channel].close()
	delete(current.channels, channel)
	return 0
}

type cq struct {
	c     *C.struct_ibv_cq
	wcs   []C.struct_ibv_wc
	armed bool
}

func (c *cq) add(wc C.struct_ibv_wc) {
	c.wcs = append(c.wcs, wc)
	if c.armed {
		c.armed = false
		current.channels[c.c.channel].put(c.c)
	}
}

//export ibv_create_cq
func ibv_create_cq(context *C.struct_ibv_context, depth C.int, _ unsafe.Pointer, channel *C.struct_ibv_comp_channel, vector C.int) *C.struct_ibv_cq {
	defer lock()()
	c := allocate[C.struct_ibv_cq]()
	c.context, c.cqe, c.channel = context, depth, channel
	if channel != nil {
		channel.refcnt++
	}
	current.cqs[c] = &cq{c: c}
	return c
}

//export ibv_destroy_cq
func ibv_destroy_cq(c *C.struct_ibv_cq) C.int {
	defer lock()()
	if current.refusal == 0 && c.channel != nil {
		c.channel.refcnt--
	}
	return current.refusal
}

//export standinPollCQ
func standinPollCQ(c *C.struct_ibv_cq, room C.int, wcs *C.struct_ibv_wc) C.int {
	defer lock()()
	q := current.cqs[c]
	n := copy(unsafe.Slice(wcs, room), q.wcs)
	q.wcs = q.wcs[n:]
	return C.int(n)
}

//export standinArmCQ
func standinArmCQ(c *C.struct_ibv_cq, _ C.int) C.int {
	defer lock()()
	current.cqs[c].armed = true
	return 0
}

//export ibv_get_cq_event
func ibv_get_cq_event(channel *C.struct_ibv_comp_channel, c **C.struct_ibv_cq, _ *unsafe.Pointer) C.int {
	defer lock()()
	fired, ok := current.channels[channel].take()
	if !ok {
		return -1
	}
	*c = fired
	return 0
}

//export ibv_create_qp
func ibv_create_qp(pd *C.struct_ibv_pd, init *C.struct_ibv_qp_init_attr) *C.struct_ibv_qp {
	defer lock()()
	qp := current.createQP(pd, init)
	if qp != nil {
		c := &Conn{a: current, qp: qp, sent: make(chan Message, 1024)}
		current.qps[qp], current.newest = c, c
	}
	return qp
}

func (a *Adapter) createQP(pd *C.struct_ibv_pd, init *C.struct_ibv_qp_init_attr) *C.struct_ibv_qp {
	if init.cap.max_inline_data > [...]C.uint32_t{T6: 280, E810: 101, Other: 280, RoCE: 280, InfiniBand: 280}[a.cfg.Model] {
		return nil
	}
	qp := allocate[C.struct_ibv_qp]()
	qp.context, qp.qp_num, qp.send_cq, qp.recv_cq = pd.context, a.number(), init.send_cq, init.recv_cq
	return qp
}

//export ibv_destroy_qp
func ibv_destroy_qp(qp *C.struct_ibv_qp) C.int {
	defer lock()()
	if c := current.qps[qp]; c != nil && current.refusal == 0 {
		current.freeIRD += c.pooled
		delete(current.qps, qp)
	}
	return current.refusal
}

//export ibv_modify_qp
func ibv_modify_qp(qp *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, mask C.int) C.int {
	defer lock()()
	if current.removed {
		return C.EIO
	}
	return current.qps[qp].modify(attr, mask)
}

//export ibv_query_qp
func ibv_query_qp(qp *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, mask C.int, init *C.struct_ibv_qp_init_attr) C.int {
	defer lock()()
	if current.removed {
		return C.EIO
	}
	attr.qp_state = current.qps[qp].state
	return 0
}
