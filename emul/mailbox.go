package emul

import (
	"context"
	"sync"

	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/verbs"
)

// A mailbox queues notices for goroutines to wait on. A notice about an object
// that has since been closed is dropped.
type mailbox[T any] struct {
	ready chan struct{} // has a token when a waiter should look

	mu      sync.Mutex
	notices ring.Queue[notice[T]]
	sweepAt int
	closed  bool
}

type notice[T any] struct {
	value T
	about *object // may be nil
}

func (n notice[T]) stale() bool { return n.about != nil && n.about.closed.Load() }

func (m *mailbox[T]) init() { m.ready = make(chan struct{}, 1) }

// signal leaves a token in a channel with room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (m *mailbox[T]) put(value T, about *object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A program that never looks must not keep its closed objects alive.
	if m.notices.Len() > m.sweepAt {
		for range m.notices.Len() {
			if n := m.pop(); !n.stale() {
				*m.notices.Push() = n
			}
		}
		m.sweepAt = 2 * m.notices.Len()
	}
	*m.notices.Push() = notice[T]{value, about}
	signal(m.ready)
}

func (m *mailbox[T]) pop() (n notice[T]) {
	n, *m.notices.At(0) = *m.notices.At(0), n
	m.notices.Pop()
	return n
}

func (m *mailbox[T]) next(ctx context.Context) (T, error) {
	for {
		if value, ok, err := m.take(); ok || err != nil {
			return value, err
		}
		select {
		case <-m.ready:
		case <-ctx.Done():
			var zero T
			return zero, context.Cause(ctx)
		}
	}
}

func (m *mailbox[T]) take() (value T, ok bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		err = verbs.ErrClosed
	}
	for err == nil && !ok && m.notices.Len() > 0 {
		if n := m.pop(); !n.stale() {
			value, ok = n.value, true
		}
	}
	if m.closed || m.notices.Len() > 0 {
		signal(m.ready) // for the next waiter
	}
	return value, ok, err
}

func (m *mailbox[T]) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	signal(m.ready)
}
