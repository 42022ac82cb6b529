//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goiwarp/iwarp/verbs"
)

// adapters holds the open device contexts. They belong to librdmacm, so all of
// a process's providers share them, and share one reader of their events.
var adapters = struct {
	sync.Mutex
	open map[*C.struct_ibv_context]*adapter
}{open: map[*C.struct_ibv_context]*adapter{}}

type adapter struct {
	c      *C.struct_ibv_context
	stop   func()
	failed atomic.Bool // it has reported a fatal error, as it does when it is removed

	mu      sync.Mutex // held from reading an event until it is handed out
	devices []*device
	objects map[C.uintptr_t]any // each *qp, *cq and *srq, by its C address
}

func address[T any](p *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(p))) }

func attach(c *C.struct_ibv_context, devices []*device) (err error) {
	if len(devices) == 0 {
		return nil
	}
	adapters.Lock()
	defer adapters.Unlock()
	a := adapters.open[c]
	if a == nil {
		a = &adapter{c: c, objects: map[C.uintptr_t]any{}}
		if a.stop, err = watch(int(c.async_fd), a.drain); err != nil {
			return err
		}
		adapters.open[c] = a
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, d := range devices {
		d.adapter = a
	}
	a.devices = append(a.devices, devices...)
	return nil
}

func (a *adapter) detach(d *device) {
	adapters.Lock()
	defer adapters.Unlock()
	a.mu.Lock()
	a.devices = slices.DeleteFunc(a.devices, func(other *device) bool { return other == d })
	last := len(a.devices) == 0
	a.mu.Unlock()
	if last {
		a.stop()
		delete(adapters.open, a.c)
	}
}

// subscribe routes the events of the C object at addr to v.
func (d *device) subscribe(addr C.uintptr_t, v any) {
	d.adapter.mu.Lock()
	defer d.adapter.mu.Unlock()
	d.adapter.objects[addr] = v
}

// unsubscribe also drops the object's unread events. It must precede the
// object's destruction, after which the address can be another's.
func (d *device) unsubscribe(addr C.uintptr_t) {
	d.adapter.mu.Lock()
	defer d.adapter.mu.Unlock()
	if v := d.adapter.objects[addr]; v != nil {
		delete(d.adapter.objects, addr)
		d.events.remove(func(ev verbs.Event) bool { return ev.QP == v || ev.CQ == v || ev.SRQ == v })
	}
}

// drain hands out the events that the kernel has queued. It takes no lock of
// an endpoint or CQ, so their holders may call it.
func (a *adapter) drain() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for ev := C.next_async_event(a.c); ev.ok != 0; ev = C.next_async_event(a.c) {
		switch ev._type {
		case C.IBV_EVENT_PORT_ACTIVE:
			a.portEvent(int(ev.port), verbs.EventPortActive, nil)
		case C.IBV_EVENT_PORT_ERR:
			a.portEvent(int(ev.port), verbs.EventPortError, fmt.Errorf("port %d went down", ev.port))
		case C.IBV_EVENT_GID_CHANGE:
			a.portEvent(int(ev.port), verbs.EventGIDChange, nil)
		case C.IBV_EVENT_LID_CHANGE:
			a.portEvent(int(ev.port), verbs.EventLIDChange, nil)
		case C.IBV_EVENT_DEVICE_FATAL:
			a.deviceFailed()
		default:
			objectEvent(a.objects[ev.object], ev._type)
		}
	}
}

func (a *adapter) portEvent(port int, kind verbs.EventType, err error) {
	for _, d := range a.devices {
		if d.attr.Port == port {
			d.report(verbs.Event{Type: kind, Err: err})
		}
	}
}

// removed reports whether the kernel has taken the adapter away. It then
// answers every command with EIO.
func (a *adapter) removed() bool {
	return C.query_port(a.c, 1, new(C.struct_ibv_port_attr)) == C.EIO
}

func (a *adapter) deviceFailed() {
	a.failed.Store(true)
	err := fmt.Errorf("%w: the device failed or was removed", verbs.ErrConnectionLost)
	for _, d := range a.devices {
		d.report(verbs.Event{Type: verbs.EventDeviceFatal, Err: err})
	}
	a.failQPs(err, func(*qp) bool { return true })
}

func (a *adapter) failQPs(err error, match func(*qp) bool) {
	for _, v := range a.objects {
		if q, ok := v.(*qp); ok && match(q) {
			q.fail(err)
		}
	}
}

func objectEvent(object any, kind C.int) {
	switch o := object.(type) {
	case *qp:
		ev := verbs.Event{QP: o}
		switch kind {
		case C.IBV_EVENT_SQ_DRAINED:
			o.dev.report(verbs.Event{Type: verbs.EventQPDrained, QP: o})
			return
		case C.IBV_EVENT_COMM_EST:
			if o.ep == nil {
				o.dev.report(verbs.Event{Type: verbs.EventQPEstablished, QP: o})
				return
			}
			// Data has overtaken the handshake's last message, which may be lost.
			// The call fails only if that has come meanwhile, or the peer has gone.
			C.rdma_notify(o.ep.id, C.IBV_EVENT_COMM_EST)
			return
		case C.IBV_EVENT_QP_LAST_WQE_REACHED:
			o.epoch.Load().lastReceive.Store(true) // reported with the flush, since not every device has this event
			return
		case C.IBV_EVENT_QP_FATAL:
			ev.Type = verbs.EventQPFatal
		case C.IBV_EVENT_QP_REQ_ERR:
			ev.Type = verbs.EventQPRequestError
		case C.IBV_EVENT_QP_ACCESS_ERR:
			ev.Type = verbs.EventQPAccessError
		default:
			return
		}
		ev.Err = fmt.Errorf("device %s reported the event %q", o.dev.attr.Name, ev.Type)
		o.fail(ev.Err)
		o.dev.report(ev)
	case *cq:
		if kind == C.IBV_EVENT_CQ_ERR {
			o.overflow()
		}
	case *srq:
		switch kind {
		case C.IBV_EVENT_SRQ_LIMIT_REACHED:
			o.dev.report(verbs.Event{Type: verbs.EventSRQLimit, SRQ: o})
		case C.IBV_EVENT_SRQ_ERR:
			err := fmt.Errorf("device %s reported that the SRQ failed", o.dev.attr.Name)
			o.dev.report(verbs.Event{Type: verbs.EventSRQError, SRQ: o, Err: err})
			o.dev.adapter.failQPs(err, func(q *qp) bool { return q.srq == o })
		}
	}
}
