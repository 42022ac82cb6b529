//go:build ibverbs

package ibv

import (
	"context"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/verbs"
)

// watch calls drain whenever a C library's descriptor is readable, through
// Go's poller, so that no thread is stuck in C. drain must read all there is.
// Once stop returns, drain is not running.
func watch(fd int, drain func()) (stop func(), err error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	// The library closes its own descriptor.
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	file := os.NewFile(uintptr(dup), "rdma events")
	conn, err := file.SyscallConn()
	if err != nil {
		file.Close()
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = conn.Read(func(uintptr) bool { // returns when the file is closed
			drain()
			return false
		})
	}()
	return func() {
		file.Close()
		<-done
	}, nil
}

// A mailbox is a queue whose readers block.
type mailbox[T any] struct {
	ready  chan struct{}
	closed chan struct{}

	mu    sync.Mutex
	items []T
	shut  bool
}

func newMailbox[T any]() *mailbox[T] {
	return &mailbox[T]{ready: make(chan struct{}, 1), closed: make(chan struct{})}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// put adds an item, unless the mailbox is closed or holds limit already.
func (m *mailbox[T]) put(item T, limit int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.shut || len(m.items) >= limit {
		return false
	}
	m.items = append(m.items, item)
	signal(m.ready)
	return true
}

func (m *mailbox[T]) take() (item T, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.items) == 0 {
		return item, false
	}
	item = m.items[0]
	m.items = slices.Delete(m.items, 0, 1)
	if len(m.items) > 0 {
		signal(m.ready)
	}
	return item, true
}

func (m *mailbox[T]) next(ctx context.Context) (T, error) {
	for {
		item, ok := m.take()
		if ok {
			return item, nil
		}
		select {
		case <-m.ready:
		case <-m.closed:
			return item, verbs.ErrClosed
		case <-ctx.Done():
			return item, context.Cause(ctx)
		}
	}
}

func (m *mailbox[T]) remove(match func(T) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items = slices.DeleteFunc(m.items, match)
}

// close wakes the readers and returns what they had not taken.
func (m *mailbox[T]) close() []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.shut {
		m.shut = true
		close(m.closed)
	}
	left := m.items
	m.items = nil
	return left
}
