//go:build ibverbs

package standin

// #include "standin.h"
import "C"

import "unsafe"

//export rdma_create_event_channel
func rdma_create_event_channel() *C.struct_rdma_event_channel {
	defer lock()()
	channel := allocate[C.struct_rdma_event_channel]()
	current.cm = newQueue[*C.struct_rdma_cm_event]()
	channel.fd = current.cm.fd
	return channel
}

//export rdma_destroy_event_channel
func rdma_destroy_event_channel(*C.struct_rdma_event_channel) {
	defer lock()()
	current.cm.close()
}

func (a *Adapter) event(id *C.struct_rdma_cm_id, kind C.enum_rdma_cm_event_type, status C.int) *C.struct_rdma_cm_event {
	event := allocate[C.struct_rdma_cm_event]()
	event.id, event.event, event.status = id, kind, status
	a.cm.put(event)
	return event
}

// depthEvent queues an event with the driver's two depths, where rdma_cm puts them.
func (a *Adapter) depthEvent(id *C.struct_rdma_cm_id, kind C.enum_rdma_cm_event_type, ird, ord int) *C.struct_rdma_cm_event {
	event := a.event(id, kind, 0)
	C.set_conn_param(event, C.int(ird), C.int(ord))
	return event
}

//export rdma_get_cm_event
func rdma_get_cm_event(_ *C.struct_rdma_event_channel, out **C.struct_rdma_cm_event) C.int {
	defer lock()()
	event, ok := current.cm.take()
	if !ok {
		return -1
	}
	*out = event
	return 0
}

//export rdma_ack_cm_event
func rdma_ack_cm_event(*C.struct_rdma_cm_event) C.int { return 0 }

func (a *Adapter) newConn() *Conn {
	id := allocate[C.struct_rdma_cm_id]()
	id.verbs, id.port_num = a.context, 1
	c := &Conn{a: a, id: id, state: C.IBV_QPS_INIT, sent: make(chan Message, 1024)}
	a.conns[id], a.newest = c, c
	return c
}

//export rdma_create_id
func rdma_create_id(channel *C.struct_rdma_event_channel, id **C.struct_rdma_cm_id, context unsafe.Pointer, space C.enum_rdma_port_space) C.int {
	defer lock()()
	*id = current.newConn().id
	return 0
}

//export rdma_destroy_id
func rdma_destroy_id(id *C.struct_rdma_cm_id) C.int {
	defer lock()()
	delete(current.conns, id)
	return 0
}

//export rdma_set_option
func rdma_set_option(id *C.struct_rdma_cm_id, level, name C.int, value unsafe.Pointer, size C.size_t) C.int {
	return 0
}

//export rdma_bind_addr
func rdma_bind_addr(*C.struct_rdma_cm_id, *C.struct_sockaddr) C.int { return 0 }

//export rdma_listen
func rdma_listen(id *C.struct_rdma_cm_id, _ C.int) C.int {
	defer lock()()
	current.listener = id
	return 0
}

//export rdma_resolve_addr
func rdma_resolve_addr(id *C.struct_rdma_cm_id, src, dst *C.struct_sockaddr, millis C.int) C.int {
	defer lock()()
	current.event(id, C.RDMA_CM_EVENT_ADDR_RESOLVED, 0)
	return 0
}

//export rdma_resolve_route
func rdma_resolve_route(id *C.struct_rdma_cm_id, _ C.int) C.int {
	defer lock()()
	current.event(id, C.RDMA_CM_EVENT_ROUTE_RESOLVED, 0)
	return 0
}

//export rdma_create_qp
func rdma_create_qp(id *C.struct_rdma_cm_id, pd *C.struct_ibv_pd, init *C.struct_ibv_qp_init_attr) C.int {
	defer lock()()
	if id.qp = current.createQP(pd, init); id.qp == nil {
		return -1
	}
	c := current.conns[id]
	c.qp, current.qps[id.qp] = id.qp, c
	return 0
}

// start gives the QP its depths, and reports whether the adapter has room for them.
func (c *Conn) start(ird, ord int) bool {
	if c.a.cfg.Model == T6 {
		if ird > c.a.freeIRD {
			return false
		}
		c.a.freeIRD -= ird
		c.pooled = ird
	}
	c.ird, c.ord, c.state = ird, ord, C.IBV_QPS_RTS
	return true
}

// rdma_connect is answered at once, by a peer that takes the depths offered.
//
//export rdma_connect
func rdma_connect(id *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	defer lock()()
	a, ird, ord := current, int(param.responder_resources), int(param.initiator_depth)
	if a.cfg.Model == T6 && a.cfg.PeerORD != 0 {
		ird = min(ird, a.cfg.PeerORD) // cxgb4 keeps only what the peer will use
	}
	switch {
	case !a.conns[id].start(ird, ord):
		a.event(id, C.RDMA_CM_EVENT_CONNECT_ERROR, -C.ENOMEM)
	case a.cfg.Model == E810:
		a.depthEvent(id, C.RDMA_CM_EVENT_ESTABLISHED, ird, ord)
	default:
		a.depthEvent(id, C.RDMA_CM_EVENT_ESTABLISHED, ord, ird)
	}
	return 0
}

// Request has a peer with the given depths ask the newest listener to connect.
func (a *Adapter) Request(ird, ord int) *Conn {
	defer lock()()
	c := a.newConn()
	if a.cfg.Model == E810 {
		// irdma settles its depths here, and tells only its own IRD.
		c.ird, c.ord = e810IRD, min(e810ORD, ird)
		ird, ord = c.ird, 0
	} else {
		ird, ord = min(ird, t6Depth), min(ord, t6Depth)
		c.ird, c.ord = ord, ird
	}
	a.depthEvent(c.id, C.RDMA_CM_EVENT_CONNECT_REQUEST, ird, ord).listen_id = a.listener
	return c
}

//export standinAccept
func standinAccept(id *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	defer lock()()
	c := current.conns[id]
	ird, ord := c.ird, c.ord
	// irdma ignores the program's depths. cxgb4 raises IRD to the peer's ORD.
	if current.cfg.Model != E810 {
		ird, ord = max(ird, int(param.responder_resources)), min(ord, int(param.initiator_depth))
	}
	if !c.start(ird, ord) {
		return C.ENOMEM
	}
	current.depthEvent(id, C.RDMA_CM_EVENT_ESTABLISHED, ird, ord)
	return 0
}

//export rdma_disconnect
func rdma_disconnect(id *C.struct_rdma_cm_id) C.int {
	defer lock()()
	if current.removed {
		return -1
	}
	current.conns[id].flush()
	return 0
}
