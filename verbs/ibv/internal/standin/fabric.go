//go:build ibverbs

package standin

// #include "standin.h"
import "C"

import (
	"slices"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/verbs"
)

// LID is that of an InfiniBand port.
const LID = 7

func (a *Adapter) describePort(attr *C.struct_ibv_port_attr) {
	const fourLanes, edr = 2, 32
	attr.gid_tbl_len, attr.active_width, attr.active_speed = 16, fourLanes, edr
	if a.cfg.Model == InfiniBand {
		attr.link_layer, attr.lid, attr.active_mtu = C.IBV_LINK_LAYER_INFINIBAND, LID, C.IBV_MTU_4096
	}
	if a.cfg.NeedsGRH {
		attr.flags = C.IBV_QPF_GRH_REQUIRED
	}
}

//export standinGIDs
func standinGIDs(entries *C.struct_ibv_gid_entry, room C.size_t) C.ssize_t {
	defer lock()()
	table := unsafe.Slice(entries, room)
	if len(table) < len(current.cfg.GIDs) {
		return -C.EINVAL
	}
	for i, e := range current.cfg.GIDs {
		table[i] = C.struct_ibv_gid_entry{
			gid: C.union_ibv_gid(e.GID), gid_index: C.uint32_t(e.Index), port_num: 1,
			gid_type: map[verbs.GIDType]C.uint32_t{verbs.GIDRoCEv1: C.IBV_GID_TYPE_ROCE_V1, verbs.GIDRoCEv2: C.IBV_GID_TYPE_ROCE_V2}[e.Type],
		}
	}
	return C.ssize_t(len(current.cfg.GIDs))
}

// A Path is an ibv_ah_attr.
type Path struct {
	LID, ServiceLevel                   int
	Global                              bool
	GID                                 verbs.GID
	SourceIndex, HopLimit, TrafficClass int
}

func path(attr *C.struct_ibv_ah_attr) Path {
	return Path{
		LID: int(attr.dlid), ServiceLevel: int(attr.sl), Global: attr.is_global != 0, GID: verbs.GID(attr.grh.dgid),
		SourceIndex: int(attr.grh.sgid_index), HopLimit: int(attr.grh.hop_limit), TrafficClass: int(attr.grh.traffic_class),
	}
}

//export ibv_create_ah
func ibv_create_ah(pd *C.struct_ibv_pd, attr *C.struct_ibv_ah_attr) *C.struct_ibv_ah {
	defer lock()()
	current.path = path(attr)
	return allocate[C.struct_ibv_ah]()
}

//export ibv_destroy_ah
func ibv_destroy_ah(*C.struct_ibv_ah) C.int { return destroy() }

// NewestPath is that of the last address handle.
func (a *Adapter) NewestPath() Path {
	defer lock()()
	return a.path
}

// Terms are the attributes that a QP has been given, in the numbers of libibverbs.
type Terms struct {
	Path
	Peer, MTU, RecvPSN, SendPSN, Access                    int
	IRD, ORD, Timeout, RetryCount, RNRRetryCount, RNRTimer int
}

// Terms gives what the masks of ibv_modify_qp have named.
func (c *Conn) Terms() Terms {
	defer lock()()
	return c.terms
}

// RefuseState makes the step to RTR, RTS or RESET fail with errno, or with 0 work again.
func (c *Conn) RefuseState(state verbs.QPState, errno syscall.Errno) {
	defer lock()()
	c.refusedState, c.stateRefusal = C.enum_ibv_qp_state(state), C.int(errno) // both number the states alike
}

func (c *Conn) modify(attr *C.struct_ibv_qp_attr, mask C.int) C.int {
	if attr.qp_state == c.refusedState && c.stateRefusal != 0 {
		return c.stateRefusal
	}
	t := &c.terms
	set := func(bit C.int, field *int, value C.uint32_t) {
		if mask&bit != 0 {
			*field = int(value)
		}
	}
	set(C.IBV_QP_DEST_QPN, &t.Peer, attr.dest_qp_num)
	set(C.IBV_QP_PATH_MTU, &t.MTU, C.uint32_t(attr.path_mtu))
	set(C.IBV_QP_RQ_PSN, &t.RecvPSN, attr.rq_psn)
	set(C.IBV_QP_SQ_PSN, &t.SendPSN, attr.sq_psn)
	set(C.IBV_QP_ACCESS_FLAGS, &t.Access, attr.qp_access_flags)
	set(C.IBV_QP_MAX_DEST_RD_ATOMIC, &t.IRD, C.uint32_t(attr.max_dest_rd_atomic))
	set(C.IBV_QP_MAX_QP_RD_ATOMIC, &t.ORD, C.uint32_t(attr.max_rd_atomic))
	set(C.IBV_QP_TIMEOUT, &t.Timeout, C.uint32_t(attr.timeout))
	set(C.IBV_QP_RETRY_CNT, &t.RetryCount, C.uint32_t(attr.retry_cnt))
	set(C.IBV_QP_RNR_RETRY, &t.RNRRetryCount, C.uint32_t(attr.rnr_retry))
	set(C.IBV_QP_MIN_RNR_TIMER, &t.RNRTimer, C.uint32_t(attr.min_rnr_timer))
	if mask&C.IBV_QP_AV != 0 {
		t.Path = path(&attr.ah_attr)
	}
	switch c.state = attr.qp_state; c.state {
	case C.IBV_QPS_ERR:
		c.flush()
	case C.IBV_QPS_RESET:
		c.sends, c.recvs, c.terms = nil, nil, Terms{}
		for _, cq := range c.a.cqs { // as adapters do, and rxe does not
			cq.wcs = slices.DeleteFunc(cq.wcs, func(wc C.struct_ibv_wc) bool { return wc.qp_num == c.qp.qp_num })
		}
	}
	return 0
}

// FailNextSend gives the next send a length error, which stops only the send queue,
// as it does on a UC or UD QP.
func (c *Conn) FailNextSend() {
	defer lock()()
	c.failNext = true
}

// DeliverTooMuch fails the oldest receive, and leaves the QP running, as a UD QP may.
func (c *Conn) DeliverTooMuch() {
	defer lock()()
	c.complete(c.qp.recv_cq, c.recvs[0], C.IBV_WC_LOC_LEN_ERR, 0)
	c.recvs = c.recvs[1:]
}

// Raise queues an asynchronous event of the QP or of its port.
func (c *Conn) Raise(kind verbs.EventType) {
	defer lock()()
	c.a.async.put(map[verbs.EventType]asyncEvent{
		verbs.EventQPAccessError: {C.IBV_EVENT_QP_ACCESS_ERR, c.qp},
		verbs.EventQPEstablished: {C.IBV_EVENT_COMM_EST, c.qp},
		verbs.EventQPDrained:     {C.IBV_EVENT_SQ_DRAINED, c.qp},
		verbs.EventGIDChange:     {kind: C.IBV_EVENT_GID_CHANGE},
		verbs.EventLIDChange:     {kind: C.IBV_EVENT_LID_CHANGE},
	}[kind])
}
