//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/verbs"
)

// A subject is an object that events are about. It cannot be freed until the
// program has acknowledged those that it took.
type subject struct {
	gone    atomic.Bool // it gets no more events
	unacked atomic.Int64
	waiting time.Time // since when a call has waited for acknowledgements
}

// settled is errAgain while events are unacknowledged. A call that seems to be
// stuck on that says so.
func (s *subject) settled(call string) error {
	const patience = 2 * time.Second
	n := s.unacked.Load()
	switch {
	case n <= 0:
		s.waiting = time.Time{}
		return nil
	case s.waiting.IsZero():
		s.waiting = time.Now()
	case time.Since(s.waiting) > patience:
		say("%s waits for the program to acknowledge %d event(s)", call, n)
		s.waiting = s.waiting.AddDate(100, 0, 0)
	}
	return errAgain
}

// destroy runs end until it has succeeded once, and is then settled.
func (s *subject) destroy(call string, end func() error, queues ...interface{ drop(*subject) }) error {
	if !s.gone.Load() {
		if err := end(); err != nil {
			return err
		}
		s.gone.Store(true)
		for _, q := range queues {
			q.drop(s)
		}
	}
	return s.settled(call)
}

func (s *subject) ack(n int64) { s.unacked.Add(-n) }

//export goAck
func goAck(c unsafe.Pointer, n C.uint) C.int {
	object, _ := objects.Load(c)
	s, ok := object.(interface{ ack(int64) })
	if !ok {
		return C.EINVAL
	}
	s.ack(int64(n))
	return 0
}

// A queue holds the events of a channel, and counts them in an eventfd. The C
// half reads one count and then takes one event, so the descriptor behaves as
// the kernel's does under poll, O_NONBLOCK, signals and cancellation.
type queue[T any] struct {
	mu     sync.Mutex
	fd     int
	closed bool
	events []queued[T]
}

type queued[T any] struct {
	about *subject
	event T
}

func newQueue[T any]() (*queue[T], error) {
	fd, err := unix.Eventfd(0, unix.EFD_SEMAPHORE|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	return &queue[T]{fd: fd}, nil
}

var oneCount = binary.NativeEndian.AppendUint64(nil, 1)

// push reports whether anybody can get the event.
func (q *queue[T]) push(about *subject, event T) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || about.gone.Load() {
		return false
	}
	q.events = append(q.events, queued[T]{about, event})
	_, _ = unix.Write(q.fd, oneCount) // fails only if the program closed the descriptor
	return true
}

func (q *queue[T]) take() (event T, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) == 0 {
		return event, errAgain
	}
	first := q.events[0]
	q.events[0] = queued[T]{}
	if len(q.events) == 1 {
		q.events = q.events[:0] // keeps its room, so the usual push does not allocate
	} else {
		q.events = q.events[1:]
	}
	first.about.unacked.Add(1)
	return first.event, nil
}

// blocksWith reports whether the queue has an event about a subject, and a read without
// one would block.
func (q *queue[T]) blocksWith(about *subject) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.closed && slices.ContainsFunc(q.events, func(e queued[T]) bool { return e.about == about }) && q.blocks()
}

func (q *queue[T]) blocks() bool {
	flags, err := unix.FcntlInt(uintptr(q.fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

// withdraw removes and returns the events about a subject.
func (q *queue[T]) withdraw(about *subject) (events []T) {
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.events = slices.DeleteFunc(q.events, func(e queued[T]) bool {
		if e.about != about {
			return false
		}
		events = append(events, e.event)
		if !q.closed {
			// If a waiter has the count already, it finds no event and waits again.
			_, _ = unix.Preadv2(q.fd, [][]byte{make([]byte, 8)}, -1, unix.RWF_NOWAIT)
		}
		return true
	})
	return events
}

func (q *queue[T]) drop(about *subject) { q.withdraw(about) }

// close closes the descriptor, of which the C struct has a copy in field.
func (q *queue[T]) close(field *C.int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	mark := int32(-1)
	if q.blocks() {
		mark = C.IWARP_CLOSED
	}
	atomic.StoreInt32((*int32)(field), mark)
	q.closed = true
	return unix.Close(q.fd)
}

// An async is an asynchronous event, and the C struct that it is about.
type async struct {
	kind    C.enum_ibv_event_type
	element unsafe.Pointer
}

var eventTypes = map[verbs.EventType]C.enum_ibv_event_type{
	verbs.EventQPFatal:        C.IBV_EVENT_QP_FATAL,
	verbs.EventQPRequestError: C.IBV_EVENT_QP_REQ_ERR,
	verbs.EventQPAccessError:  C.IBV_EVENT_QP_ACCESS_ERR,
	verbs.EventQPLastWR:       C.IBV_EVENT_QP_LAST_WQE_REACHED,
	verbs.EventCQError:        C.IBV_EVENT_CQ_ERR,
	verbs.EventSRQLimit:       C.IBV_EVENT_SRQ_LIMIT_REACHED,
	verbs.EventSRQError:       C.IBV_EVENT_SRQ_ERR,
	verbs.EventPortActive:     C.IBV_EVENT_PORT_ACTIVE,
	verbs.EventPortError:      C.IBV_EVENT_PORT_ERR,
	verbs.EventDeviceFatal:    C.IBV_EVENT_DEVICE_FATAL,
	verbs.EventQPEstablished:  C.IBV_EVENT_COMM_EST,
	verbs.EventQPDrained:      C.IBV_EVENT_SQ_DRAINED,
	verbs.EventGIDChange:      C.IBV_EVENT_GID_CHANGE,
	verbs.EventLIDChange:      C.IBV_EVENT_LID_CHANGE,
}

// asyncEvent is the emulator's Event hook.
func asyncEvent(dev verbs.Device, ev verbs.Event) bool {
	kind := eventTypes[ev.Type]
	switch {
	case ev.QP != nil:
		if qp := lookup[queuePair](ev.QP); qp != nil {
			qp.context.events.push(&qp.subject, async{kind, unsafe.Pointer(qp.c)})
		}
	case ev.CQ != nil:
		if cq := lookup[completionQueue](ev.CQ); cq != nil {
			cq.context.events.push(&cq.subject, async{kind, unsafe.Pointer(cq.c)})
		}
	case ev.SRQ != nil:
		if srq := lookup[sharedQueue](ev.SRQ); srq != nil {
			if ev.Type == verbs.EventSRQLimit {
				srq.limit.Store(0)
			}
			srq.context.events.push(&srq.subject, async{kind, unsafe.Pointer(srq.c)})
		}
	default:
		for _, object := range objects.Range {
			if ctx, ok := object.(*deviceContext); ok && ctx.device.dev == dev {
				ctx.events.push(new(subject), async{kind: kind})
			}
		}
	}
	return true
}

//export goTakeAsyncEvent
func goTakeAsyncEvent(c *C.struct_ibv_context, out *C.struct_ibv_async_event) C.int {
	ctx, err := find[deviceContext](c)
	if err != nil {
		return result("ibv_get_async_event", err)
	}
	ev, err := ctx.events.take()
	if err != nil {
		return C.IWARP_AGAIN
	}
	if qp := lookup[queuePair](ev.element); qp != nil {
		qp.explain() // the program may well end now
	}
	out.event_type = ev.kind
	*(*unsafe.Pointer)(unsafe.Pointer(&out.element)) = ev.element
	if ev.element == nil {
		*(*C.int)(unsafe.Pointer(&out.element)) = onlyPort
	}
	return 0
}
