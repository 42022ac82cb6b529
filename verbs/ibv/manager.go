//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"net/netip"
	"sync"
	"syscall"
	"unsafe"
)

// A manager is a provider's rdma_cm event channel and its reader.
type manager struct {
	c    *C.struct_rdma_event_channel
	stop func()

	// mu is held from reading an event until its owner is known. librdmacm also
	// changes an ID, and modifies its QP, while it reads.
	mu     sync.Mutex
	owners map[*C.struct_rdma_cm_id]func(cmEvent)
}

// A cmEvent is a copy of an event that has been acknowledged.
type cmEvent struct {
	kind          C.enum_rdma_cm_event_type
	status        int
	id            *C.struct_rdma_cm_id // a new one, for a connection request
	local, remote netip.AddrPort
	data          []byte

	responderResources, initiatorDepth int
}

func newManager() (m *manager, err error) {
	m = &manager{owners: map[*C.struct_rdma_cm_id]func(cmEvent){}}
	if m.c, err = C.rdma_create_event_channel(); m.c == nil {
		return nil, failure("rdma_create_event_channel", err)
	}
	if m.stop, err = watch(int(m.c.fd), m.drain); err != nil {
		C.rdma_destroy_event_channel(m.c)
		return nil, err
	}
	return m, nil
}

func (m *manager) close() {
	m.stop()
	C.rdma_destroy_event_channel(m.c)
}

func (m *manager) drain() {
	for {
		ev, owner, ok := m.read()
		switch {
		case !ok:
			return
		case owner != nil:
			owner(ev)
		case ev.kind == C.RDMA_CM_EVENT_CONNECT_REQUEST:
			m.refuse(ev.id)
		}
	}
}

func (m *manager) read() (ev cmEvent, owner func(cmEvent), ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var c *C.struct_rdma_cm_event
	if C.rdma_get_cm_event(m.c, &c) != 0 {
		return ev, nil, false
	}
	defer C.rdma_ack_cm_event(c)
	param := C.event_param(c)
	ev = cmEvent{
		kind: c.event, status: int(c.status), id: c.id,
		local: fromSockaddr(C.rdma_get_local_addr(c.id)), remote: fromSockaddr(C.rdma_get_peer_addr(c.id)),
		responderResources: int(param.responder_resources), initiatorDepth: int(param.initiator_depth),
	}
	if param.private_data != nil && param.private_data_len > 0 {
		ev.data = C.GoBytes(param.private_data, C.int(param.private_data_len))
	}
	if c.event == C.RDMA_CM_EVENT_CONNECT_REQUEST {
		return ev, m.owners[c.listen_id], true
	}
	return ev, m.owners[c.id], true
}

// createID makes an ID whose events go to owner, which must not block.
func (m *manager) createID(owner func(cmEvent)) (*C.struct_rdma_cm_id, error) {
	var id *C.struct_rdma_cm_id
	if rc, errno := C.rdma_create_id(m.c, &id, nil, C.RDMA_PS_TCP); rc != 0 {
		return nil, code("rdma_create_id", rc, errno)
	}
	m.adopt(id, owner)
	return id, nil
}

func (m *manager) adopt(id *C.struct_rdma_cm_id, owner func(cmEvent)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.owners[id] = owner
}

func (m *manager) destroyID(id *C.struct_rdma_cm_id) {
	m.mu.Lock()
	delete(m.owners, id)
	m.mu.Unlock()
	C.rdma_destroy_id(id) // it fails only if the device is gone, and the ID with it
}

// refuse rejects a request that no endpoint has.
func (m *manager) refuse(id *C.struct_rdma_cm_id) {
	C.rdma_reject(id, nil, 0) // it fails only if the peer has gone
	m.destroyID(id)
}

func (m *manager) createQP(id *C.struct_rdma_cm_id, pd *C.struct_ibv_pd, init *C.struct_ibv_qp_init_attr) (*C.struct_ibv_qp, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rc, errno := C.rdma_create_qp(id, pd, init)
	return id.qp, code("rdma_create_qp", rc, errno)
}

// destroyQP is rdma_destroy_qp, but reports a failure and does not hold up the
// reader while the kernel waits for a handshake to end.
func (m *manager) destroyQP(id *C.struct_rdma_cm_id, qp *C.struct_ibv_qp) error {
	m.mu.Lock()
	id.qp = nil
	m.mu.Unlock()
	rc, errno := C.ibv_destroy_qp(qp)
	return code("ibv_destroy_qp", rc, errno)
}

func setOption[T any](id *C.struct_rdma_cm_id, name C.int, value T) error {
	rc, errno := C.rdma_set_option(id, C.RDMA_OPTION_ID, name, unsafe.Pointer(&value), C.size_t(unsafe.Sizeof(value)))
	return code("rdma_set_option", rc, errno)
}

// errno is the error number in an event's status, if it holds one. A positive
// status is an InfiniBand reason for rejection.
func (ev *cmEvent) errno() syscall.Errno { return syscall.Errno(max(-ev.status, 0)) }

func (ev *cmEvent) name() string { return C.GoString(C.rdma_event_str(ev.kind)) }
