//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

const remoteAccess = C.IBV_ACCESS_REMOTE_READ | C.IBV_ACCESS_REMOTE_WRITE

var errNoDevice = check.Invalid("the id has no device yet")

// domainFor gives the PD that the program chose, or for NULL the id's.
func (id *cmID) domainFor(c *C.struct_ibv_pd) (*domain, error) {
	if id.device == nil {
		return nil, errNoDevice
	}
	if c == nil {
		c = id.c.pd
	}
	d, err := find[domain](c)
	if err != nil {
		return nil, err
	}
	return d, id.device.context.owns("PD", d.context)
}

// An ownCQ is a CQ that rdma_create_qp makes when the program gives none.
type ownCQ struct {
	channel *compChannel
	cq      *completionQueue
}

// supply makes the CQ if *field is NULL.
func (o *ownCQ) supply(id *cmID, field **C.struct_ibv_cq, depth C.uint32_t) (err error) {
	if *field != nil {
		return nil
	}
	if o.channel, err = id.device.context.createChannel(); err != nil {
		return err
	}
	if o.cq, err = id.device.context.createCQ(int(max(depth, 1)), unsafe.Pointer(id.c), o.channel); err == nil {
		*field = o.cq.c
	}
	return err
}

// undo cannot fail, since nothing has used the objects.
func (o *ownCQ) undo() {
	if o.cq != nil {
		_ = o.cq.free()
	}
	if o.channel != nil {
		_ = o.channel.destroy()
	}
}

//export goCMCreateQP
func goCMCreateQP(c *C.struct_rdma_cm_id, pd *C.struct_ibv_pd, attr *C.struct_ibv_qp_init_attr) C.int {
	return with("rdma_create_qp", c, func(id *cmID) error {
		d, err := id.domainFor(pd)
		switch {
		case err != nil:
			return err
		case attr == nil:
			return errNull
		case c.qp != nil || id.qp != nil:
			return check.Invalid("the id has a QP already")
		case id.device.hasFabric() && (attr.qp_type == C.IBV_QPT_UD) != id.datagrams():
			return check.Invalid("a UD QP needs an id of RDMA_PS_UDP, and any other one of RDMA_PS_TCP")
		}
		init, recvDepth := *attr, attr.cap.max_recv_wr
		if init.srq == nil {
			init.srq = c.srq
		}
		if srq := lookup[sharedQueue](unsafe.Pointer(init.srq)); srq != nil {
			recvDepth = C.uint32_t(srq.srq.Config().Depth)
		}
		var send, recv ownCQ
		if err = send.supply(id, &init.send_cq, init.cap.max_send_wr); err == nil {
			err = recv.supply(id, &init.recv_cq, recvDepth)
		}
		if err == nil {
			id.qp, err = d.createQP(&init)
		}
		if err == nil {
			if err = id.qp.prepareForCM(C.RDMA_UDP_QKEY); err != nil {
				_ = release(id.qp.c, id.qp.close()) // nothing has used it
				id.qp = nil
			}
		}
		if err != nil {
			send.undo()
			recv.undo()
			return err
		}
		if send.cq != nil {
			c.send_cq, c.send_cq_channel = send.cq.c, send.channel.c
		}
		if recv.cq != nil {
			c.recv_cq, c.recv_cq_channel = recv.cq.c, recv.channel.c
		}
		*attr, c.qp, c.pd = init, id.qp.c, d.c
		id.qp.id = id
		return nil
	})
}

//export goCMCreateSRQ
func goCMCreateSRQ(c *C.struct_rdma_cm_id, pd *C.struct_ibv_pd, attr *C.struct_ibv_srq_init_attr) C.int {
	return with("rdma_create_srq", c, func(id *cmID) error {
		d, err := id.domainFor(pd)
		if err != nil {
			return err
		}
		if c.srq != nil {
			return check.Invalid("the id has an SRQ already")
		}
		srq, err := d.createSRQ(attr)
		if err == nil {
			c.srq, c.pd = srq.c, d.c
		}
		return err
	})
}

//export goInitQPAttr
func goInitQPAttr(c *C.struct_rdma_cm_id, attr *C.struct_ibv_qp_attr, mask *C.int) C.int {
	return with("rdma_init_qp_attr", c, func(id *cmID) error {
		switch {
		case attr == nil || mask == nil:
			return errNull
		case id.device == nil:
			return errNoDevice
		case attr.qp_state < C.IBV_QPS_INIT || attr.qp_state > C.IBV_QPS_RTS:
			return check.Invalid("qp_state is %d, not INIT, RTR or RTS", attr.qp_state)
		case id.device.hasFabric():
			return id.nextStep(attr, mask)
		}
		*attr = C.struct_ibv_qp_attr{qp_state: attr.qp_state, qp_access_flags: remoteAccess, port_num: onlyPort}
		*mask = C.IBV_QP_STATE | C.IBV_QP_ACCESS_FLAGS | C.IBV_QP_PORT
		return nil
	})
}

// nextStep is rdma_init_qp_attr on RoCE and InfiniBand.
func (id *cmID) nextStep(out *C.struct_ibv_qp_attr, mask *C.int) error {
	state, attr := verbs.QPState(out.qp_state), id.connectionAttr()
	switch {
	case id.datagrams():
		attr = &emul.QPAttr{QKey: C.RDMA_UDP_QKEY}
	case attr == nil && state != verbs.QPInit:
		return check.Invalid("only INIT is known while the id is %s", id.phase)
	case attr == nil && id.ep == nil:
		attr = new(emul.QPAttr)
	case attr == nil:
		attr = &emul.QPAttr{Access: check.RemoteAccess}
	}
	attr.State = state
	needed, err := emul.NeededAttrs(id.qpType(), state)
	*out, *mask = attrToC(attr), C.int(needed)
	return err
}
