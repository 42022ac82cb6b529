//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"net/netip"
	"sync"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// An eventChannel is an rdma_event_channel.
type eventChannel struct {
	c      *C.struct_rdma_event_channel
	events *queue[*cmEvent]
}

// A cmEvent is an rdma_cm_event. That of a request belongs to the listener.
type cmEvent struct {
	id      *cmID
	kind    C.enum_rdma_cm_event_type
	cause   syscall.Errno
	peer    *verbs.Peer
	request verbs.PassiveEndpoint
	data    unsafe.Pointer // the C copy of the private data
}

// A phase is how far an id has come.
type phase string

const (
	idle          phase = "unbound"
	bound         phase = "bound"
	addrResolved  phase = "resolved, but has no route"
	routeResolved phase = "ready to connect"
	listening     phase = "listening"
	requested     phase = "a connection request"
	connecting    phase = "connecting"
	connected     phase = "connected"
	failed        phase = "rejected or failed"
)

// A cmID is an rdma_cm_id.
type cmID struct {
	subject
	c       *C.struct_rdma_cm_id
	whole   *C.struct_iwarp_id
	channel *eventChannel // its own if it is synchronous
	phase   phase
	device  *device
	qp      *queuePair

	local, remote netip.AddrPort
	source        netip.AddrPort     // what the program bound it to
	reserved      int                // the socket that holds source, or -1
	inherited     *lingeringListener // what holds it in place of that socket
	chosePort     bool               // the program did not leave the port to the system
	tos           uint8
	reuse, afOnly bool

	listener verbs.Listener
	backlog  chan struct{} // has a token for each request that the program has yet to take
	taking   sync.Mutex    // held while a request is awaited from listener
	request  verbs.PassiveEndpoint
	stop     func() // ends the goroutine that listens or connects
	heardEnd bool   // the program has taken DISCONNECTED
}

func newEventChannel() (*eventChannel, error) {
	events, err := newQueue[*cmEvent]()
	if err != nil {
		return nil, err
	}
	ch := &eventChannel{events: events}
	ch.c = publish[C.struct_rdma_event_channel](ch)
	ch.c.fd = C.int(events.fd)
	return ch, nil
}

func (ch *eventChannel) destroy() error {
	defer retract(ch.c)
	return ch.events.close(&ch.c.fd)
}

//export goCreateEventChannel
func goCreateEventChannel(out **C.struct_rdma_event_channel) C.int {
	return control("rdma_create_event_channel", func() error {
		ch, err := newEventChannel()
		if err == nil {
			*out = ch.c
		}
		return err
	})
}

//export goDestroyEventChannel
func goDestroyEventChannel(c *C.struct_rdma_event_channel) C.int {
	return with("rdma_destroy_event_channel", c, (*eventChannel).destroy)
}

// channelFor gives the program's channel, or for NULL a new one.
func channelFor(c *C.struct_rdma_event_channel) (*eventChannel, error) {
	if c == nil {
		return newEventChannel()
	}
	return find[eventChannel](c)
}

func newID(channel *C.struct_rdma_event_channel, userContext unsafe.Pointer) (*cmID, error) {
	ch, err := channelFor(channel)
	if err != nil {
		return nil, err
	}
	id := &cmID{phase: idle, reserved: -1, stop: func() {}}
	id.whole = publish[C.struct_iwarp_id](id)
	id.c = &id.whole.id
	id.c.context, id.c.ps, id.c.qp_type = userContext, C.RDMA_PS_TCP, C.IBV_QPT_RC
	id.setChannel(ch, channel == nil)
	return id, nil
}

// setChannel moves the id and its waiting events to ch. If that is nil, the
// events are dropped.
func (id *cmID) setChannel(ch *eventChannel, own bool) {
	var waiting []*cmEvent
	if id.channel != nil {
		waiting = id.channel.events.withdraw(&id.subject)
	}
	if id.whole.sync != 0 {
		_ = id.channel.destroy() // fails only if the program closed the descriptor
	}
	id.channel, id.whole.sync = ch, 0
	if ch != nil {
		id.c.channel = ch.c
	}
	if own {
		id.whole.sync = 1
	}
	for _, ev := range waiting {
		id.emit(ev)
	}
}

func (id *cmID) emit(ev *cmEvent) {
	ev.id = id
	if (id.channel == nil || !id.channel.events.push(&id.subject, ev)) && ev.request != nil {
		_ = ev.request.Close() // which rejects it
	}
}

// expect refuses a call that does not suit the id's phase.
func (id *cmID) expect(phases ...phase) error {
	for _, p := range phases {
		if id.phase == p {
			return nil
		}
	}
	return check.Invalid("the id is %s", id.phase)
}

//export goCreateID
func goCreateID(channel *C.struct_rdma_event_channel, userContext unsafe.Pointer, space C.int, out **C.struct_rdma_cm_id) C.int {
	return control("rdma_create_id", func() error {
		if out == nil {
			return errNull
		}
		if space != C.RDMA_PS_TCP {
			return unsupported("a port space other than RDMA_PS_TCP")
		}
		id, err := newID(channel, userContext)
		if err == nil {
			*out = id.c
		}
		return err
	})
}

//export goDestroyID
func goDestroyID(c *C.struct_rdma_cm_id) C.int {
	return with("rdma_destroy_id", c, func(id *cmID) error {
		return release(id.whole, id.destroy("rdma_destroy_id", id.close))
	})
}

// close ends what the id is doing. Its QP lives on, and is flushed if it was
// connected.
func (id *cmID) close() error {
	id.stop()
	id.stop = func() {} // a close that fails is repeated
	id.unreserve()
	id.setChannel(nil, false)
	if qp := id.qp; qp != nil {
		qp.id = nil
		if qp.link.Load() != nil {
			qp.explain()
			return qp.stop()
		}
	}
	switch {
	case id.listener != nil:
		return id.releaseListener()
	case id.request != nil:
		return id.request.Close()
	}
	return nil
}

//export goMigrateID
func goMigrateID(c *C.struct_rdma_cm_id, channel *C.struct_rdma_event_channel) C.int {
	return with("rdma_migrate_id", c, func(id *cmID) error {
		if id.whole.sync != 0 && (channel == nil || channel == c.channel) {
			return check.Invalid("the id is synchronous already")
		}
		if err := id.settled("rdma_migrate_id"); err != nil {
			return err
		}
		ch, err := channelFor(channel)
		if err == nil {
			id.setChannel(ch, channel == nil)
		}
		return err
	})
}

//export goSetOption
func goSetOption(c *C.struct_rdma_cm_id, level, name C.int, value unsafe.Pointer, size C.size_t) C.int {
	return with("rdma_set_option", c, func(id *cmID) error {
		sizes := map[C.int]C.size_t{
			C.RDMA_OPTION_ID_TOS: 1, C.RDMA_OPTION_ID_REUSEADDR: C.sizeof_int, C.RDMA_OPTION_ID_AFONLY: C.sizeof_int,
			C.RDMA_OPTION_ID_ACK_TIMEOUT: 1, // which TCP has no use for
		}
		switch want, known := sizes[name]; {
		case level != C.RDMA_OPTION_ID || !known:
			return unsupported("an option beyond TOS, REUSEADDR, AFONLY and ACK_TIMEOUT")
		case value == nil || size != want:
			return check.Invalid("option %d takes %d byte(s), not %d at %p", name, want, size, value)
		case name == C.RDMA_OPTION_ID_TOS:
			id.tos = *(*uint8)(value)
		case name == C.RDMA_OPTION_ID_REUSEADDR:
			id.reuse = *(*C.int)(value) != 0
		case name == C.RDMA_OPTION_ID_AFONLY:
			id.afOnly = *(*C.int)(value) != 0
		}
		return nil
	})
}

//export goTakeCMEvent
func goTakeCMEvent(c *C.struct_rdma_event_channel, out **C.struct_rdma_cm_event) C.int {
	return with("rdma_get_cm_event", c, func(ch *eventChannel) error {
		ev, err := ch.events.take()
		if err != nil {
			return err
		}
		about, listener := ev.id, (*C.struct_rdma_cm_id)(nil)
		if ev.request != nil {
			if about, err = ev.id.adopt(ev.request); err != nil {
				ev.id.ack(1)
				return err
			}
			listener = ev.id.c
		}
		if ev.kind == C.RDMA_CM_EVENT_DISCONNECTED {
			about.heardEnd = true
		}
		*out = publish[C.struct_rdma_cm_event](ev)
		**out = C.struct_rdma_cm_event{id: about.c, listen_id: listener, event: ev.kind, status: -C.int(ev.cause)}
		if ev.peer != nil {
			ev.describePeer((*C.struct_rdma_conn_param)(unsafe.Pointer(&(*out).param)), &about.device.attr.Limits)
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
	if data := ev.peer.PrivateData; len(data) > 0 {
		const most = 255 // the length is one byte
		ev.data = unsafe.Pointer(&array[byte](most)[0])
		out.private_data, out.private_data_len = ev.data, C.uint8_t(copy(unsafe.Slice((*byte)(ev.data), most), data))
	}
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
