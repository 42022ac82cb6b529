//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"net/netip"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// An eventChannel is an rdma_event_channel.
type eventChannel struct {
	c      *C.struct_rdma_event_channel
	events *queue[*cmEvent]
	reader int // the thread that last took an event, or 0
}

// awaitsReader reports whether the destroying of an id should wait for another thread
// to take its events. A thread that has seen the descriptor readable would block for
// good if they were withdrawn, as rping's does. Linux has that race too, but is quicker.
func (id *cmID) awaitsReader() bool {
	const patience = time.Second
	ch := id.channel
	if ch == nil || ch.reader == 0 || ch.reader == unix.Gettid() || !ch.events.blocksWith(&id.subject) {
		return false
	}
	if id.doomed.IsZero() {
		id.doomed = time.Now()
	}
	if time.Since(id.doomed) > patience || unix.Tgkill(unix.Getpid(), ch.reader, 0) != nil {
		ch.reader = 0
	}
	return ch.reader != 0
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
	responded     phase = "waiting for rdma_establish"
	accepted      phase = "waiting for its peer's rdma_establish"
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
	ackTimeout    *uint8
	way           emul.AHAttr // to remote, on RoCE and InfiniBand
	groups        []*membership

	listener verbs.Listener
	backlog  chan struct{} // has a token for each request that the program has yet to take
	taking   sync.Mutex    // held while a request is awaited from listener
	stop     func()        // ends the goroutine that listens or connects

	doomed time.Time // since when rdma_destroy_id has waited for the channel's reader

	ep           verbs.Endpoint // from the request or rdma_connect on
	lent         bool           // qp's link has ep, and is the one to close it
	ended        bool           // DISCONNECTED has been queued
	heardEnd     bool           // and the program has taken it
	disconnected bool           // the program has called rdma_disconnect
}

// datagrams reports whether the id is of RDMA_PS_UDP, and so only exchanges addresses.
func (id *cmID) datagrams() bool { return id.c.ps == C.RDMA_PS_UDP }

func (id *cmID) qpType() verbs.QPType { return qpTypes[id.c.qp_type] }

func (id *cmID) setupAttr() *verbs.DeviceAttr { return check.Setup(&id.device.attr, id.qpType()) }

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

func newID(channel *C.struct_rdma_event_channel, userContext unsafe.Pointer, space C.enum_rdma_port_space) (*cmID, error) {
	ch, err := channelFor(channel)
	if err != nil {
		return nil, err
	}
	id := &cmID{phase: idle, reserved: -1, stop: func() {}}
	id.whole = publish[C.struct_iwarp_id](id)
	id.c = &id.whole.id
	if id.c.context, id.c.ps, id.c.qp_type = userContext, space, C.IBV_QPT_RC; id.datagrams() {
		id.c.qp_type = C.IBV_QPT_UD
	}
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
		if space != C.RDMA_PS_TCP && space != C.RDMA_PS_UDP && space != C.RDMA_PS_IB {
			return unsupported("a port space other than RDMA_PS_TCP, RDMA_PS_UDP and RDMA_PS_IB")
		}
		if err := check.Fabric(&devices[0].attr, "RDMA_PS_UDP"); err != nil && space == C.RDMA_PS_UDP {
			return err
		}
		id, err := newID(channel, userContext, C.enum_rdma_port_space(space))
		if err == nil {
			*out = id.c
		}
		return err
	})
}

//export goDestroyID
func goDestroyID(c *C.struct_rdma_cm_id) C.int {
	return with("rdma_destroy_id", c, func(id *cmID) error {
		if id.awaitsReader() {
			return errAgain
		}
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
		if id.lent {
			qp.explain()
			return qp.stop()
		}
	}
	switch {
	case id.listener != nil:
		return id.releaseListener()
	case id.ep != nil && !id.lent:
		return id.ep.Close()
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
			C.RDMA_OPTION_ID_ACK_TIMEOUT: 1,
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
		case id.datagrams():
			return check.Invalid("an id of RDMA_PS_UDP has no acknowledgements")
		case *(*ib.Timeout)(value) > ib.MaxTimeout:
			return check.Invalid("the timeout is %d, but the most is %d", *(*uint8)(value), ib.MaxTimeout)
		default:
			id.ackTimeout = new(*(*uint8)(value))
		}
		return nil
	})
}
