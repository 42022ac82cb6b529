//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// A cmEvent is an rdma_cm_event. That of a request belongs to the listener.
type cmEvent struct {
	id      *cmID
	kind    C.enum_rdma_cm_event_type
	status  int // a negative errno, or a code of InfiniBand's connection manager
	peer    *verbs.Peer
	attr    *emul.QPAttr // what RoCE and InfiniBand add to peer
	request verbs.PassiveEndpoint
	group   *membership
	data    unsafe.Pointer // the C copy of the private data
}

// failure gives the event that Linux gives for a setup that failed.
func (id *cmID) failure(err error) *cmEvent {
	ev := &cmEvent{kind: C.RDMA_CM_EVENT_REJECTED, status: -int(errno(err))}
	var rejected *verbs.RejectError
	switch code := errno(err); {
	case errors.As(err, &rejected):
		ev.peer, ev.status = &rejected.Peer, -int(syscall.ECONNREFUSED)
	case code == syscall.ECONNREFUSED, code == syscall.ECONNRESET:
	case code == syscall.ETIMEDOUT, code == syscall.EHOSTUNREACH, code == syscall.ENETUNREACH:
		ev.kind = C.RDMA_CM_EVENT_UNREACHABLE
	default:
		ev.kind = C.RDMA_CM_EVENT_CONNECT_ERROR
	}
	if ev.kind != C.RDMA_CM_EVENT_REJECTED || !id.device.hasFabric() {
		return ev
	}
	// The kernel of a program that has died rejects in its name.
	byProgram := ev.peer != nil || ev.status == -int(syscall.ECONNRESET)
	if ev.peer == nil {
		ev.peer = &verbs.Peer{PrivateData: make([]byte, id.setupAttr().Limits.MaxRejectData)}
	}
	switch {
	case id.datagrams() && byProgram:
		ev.kind, ev.status = C.RDMA_CM_EVENT_UNREACHABLE, ib.ResolveRejected
	case id.datagrams():
		ev.kind, ev.status = C.RDMA_CM_EVENT_UNREACHABLE, ib.ResolveNoListener
	case byProgram:
		ev.status = ib.RejectByProgram
	default:
		ev.status = ib.RejectNoListener
	}
	return ev
}

//export goTakeCMEvent
func goTakeCMEvent(c *C.struct_rdma_event_channel, out **C.struct_rdma_cm_event) C.int {
	return with("rdma_get_cm_event", c, func(ch *eventChannel) error {
		ev, err := ch.events.take()
		if err != nil {
			return err
		}
		ch.reader = unix.Gettid()
		about, listener := ev.id, (*C.struct_rdma_cm_id)(nil)
		switch {
		case ev.request != nil:
			if about, err = ev.id.adopt(ev.request); err != nil {
				ev.id.ack(1)
				return err
			}
			if listener = ev.id.c; !about.datagrams() {
				ev.attr = about.connectionAttr()
			}
		case ev.group != nil:
			ev.attachToGroup()
		case ev.kind == C.RDMA_CM_EVENT_DISCONNECTED:
			about.heardEnd = true
		}
		*out = publish[C.struct_rdma_cm_event](ev)
		**out = C.struct_rdma_cm_event{id: about.c, listen_id: listener, event: ev.kind, status: C.int(ev.status)}
		if param := unsafe.Pointer(&(*out).param); about.datagrams() {
			ev.describeAddress((*C.struct_rdma_ud_param)(param))
		} else if ev.peer != nil {
			ev.describePeer((*C.struct_rdma_conn_param)(param), &about.device.attr.Limits)
		}
		return nil
	})
}

// describePeer gives the peer's terms as the recipient would answer them.
func (ev *cmEvent) describePeer(out *C.struct_rdma_conn_param, limits *verbs.Limits) {
	depth := func(asked, limit int) C.uint8_t {
		if asked == verbs.None {
			asked = limit
		}
		return C.uint8_t(min(asked, limit, C.RDMA_MAX_RESP_RES))
	}
	out.responder_resources, out.initiator_depth = depth(ev.peer.ORD, limits.MaxIRD), depth(ev.peer.IRD, limits.MaxORD)
	out.private_data, out.private_data_len = ev.privateData()
	if a := ev.attr; a != nil {
		if out.qp_num, out.rnr_retry_count = C.uint32_t(a.DestQP), C.uint8_t(a.RNRRetryCount); ev.request != nil {
			out.retry_count = C.uint8_t(a.RetryCount)
		}
	}
}

// describeAddress tells where datagrams are to go.
func (ev *cmEvent) describeAddress(out *C.struct_rdma_ud_param) {
	if out.private_data, out.private_data_len = ev.privateData(); ev.group != nil {
		out.private_data = ev.group.context
	}
	if a := ev.attr; a != nil {
		out.ah_attr, out.qp_num, out.qkey = routeToC(a.Route), C.uint32_t(a.DestQP), C.uint32_t(a.QKey)
	}
}

func (ev *cmEvent) privateData() (unsafe.Pointer, C.uint8_t) {
	if ev.peer == nil || len(ev.peer.PrivateData) == 0 {
		return nil, 0
	}
	const most = 255 // the length is one byte
	room := array[byte](most)
	ev.data = unsafe.Pointer(&room[0])
	return ev.data, C.uint8_t(copy(room, ev.peer.PrivateData))
}

//export goAckCMEvent
func goAckCMEvent(c *C.struct_rdma_cm_event) C.int {
	return with("rdma_ack_cm_event", c, func(ev *cmEvent) error {
		ev.id.ack(1)
		discard(ev.data)
		retract(c)
		return nil
	})
}
