//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
)

// A membership is an id's part in a multicast group.
type membership struct {
	addr     netip.AddrPort
	route    emul.AHAttr
	context  unsafe.Pointer
	sendOnly bool
	attached *queuePair
}

//export goJoinMulticast
func goJoinMulticast(c *C.struct_rdma_cm_id, addr *C.struct_sockaddr, sendOnly C.int, userContext unsafe.Pointer) C.int {
	return with("rdma_join_multicast", c, func(id *cmID) error {
		group, err := fromSockaddr(addr)
		switch err = cmp.Or(err, check.Fabric(&devices[0].attr, "multicast"), id.expect(bound, addrResolved)); {
		case err != nil:
			return err
		case !id.datagrams():
			return check.Invalid("multicast needs an id of RDMA_PS_UDP")
		case id.device == nil:
			return errNoDevice
		}
		m := &membership{addr: group, context: userContext, sendOnly: sendOnly != 0}
		if m.route, err = emul.GroupRoute(id.device.dev, id.local.Addr(), group.Addr()); err != nil {
			return err
		}
		m.route.TrafficClass = id.tos
		id.groups = append(id.groups, m)
		id.emit(&cmEvent{
			kind: C.RDMA_CM_EVENT_MULTICAST_JOIN, group: m,
			attr: &emul.QPAttr{Route: m.route, DestQP: uint32(ib.MulticastQPN), QKey: C.RDMA_UDP_QKEY},
		})
		return nil
	})
}

// attachToGroup completes a join as the program takes its event, since the id may
// have got its QP in between.
func (ev *cmEvent) attachToGroup() {
	m, qp := ev.group, ev.id.qp
	if m.sendOnly || qp == nil {
		return
	}
	if err := emul.JoinMulticast(qp.qp, m.route.GID); err != nil {
		ev.kind, ev.status = C.RDMA_CM_EVENT_MULTICAST_ERROR, -int(result("rdma_join_multicast", err))
		return
	}
	m.attached = qp
}

//export goLeaveMulticast
func goLeaveMulticast(c *C.struct_rdma_cm_id, addr *C.struct_sockaddr) C.int {
	return with("rdma_leave_multicast", c, func(id *cmID) error {
		group, err := fromSockaddr(addr)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(id.groups, func(m *membership) bool { return m.addr == group })
		if i < 0 {
			return syscall.EADDRNOTAVAIL
		}
		m := id.groups[i]
		id.groups = slices.Delete(id.groups, i, i+1)
		for _, ev := range id.channel.events.withdraw(&id.subject) {
			if ev.group != m {
				id.emit(ev)
			}
		}
		if m.attached != nil {
			_ = emul.LeaveMulticast(m.attached.qp, m.route.GID) // the program may have detached or destroyed it
		}
		return nil
	})
}
