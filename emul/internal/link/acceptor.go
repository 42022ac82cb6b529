package link

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

const (
	// After a failed accept the acceptor pauses, twice as long each time.
	minAcceptPause = time.Millisecond
	maxAcceptPause = 100 * time.Millisecond
	// shortageLimit is how long clients are kept waiting for a descriptor to come free.
	shortageLimit = time.Second
)

// An Acceptor takes the connections of a listener, and bounds the time and the number
// of their handshakes. Set its exported fields, and call Start.
type Acceptor struct {
	Listener   net.Listener
	Timeout    time.Duration
	MaxPending int
	Logger     *slog.Logger
	// Admit is called for each connection in turn. The handshake that it returns runs
	// on a goroutine of its own, and must give up when ctx ends.
	Admit func(conn net.Conn) (handshake func(ctx context.Context))
	// Shortage, if set, is the handshake of a client for which the process has no descriptor.
	Shortage func(ctx context.Context, conn net.Conn)
	// Life ends when the listener closes. Start sets it.
	Life context.Context

	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	spare   spareDescriptor

	mu      sync.Mutex
	pending list.List // of context.CancelFunc, oldest handshake first
}

var errListenerClosed = fmt.Errorf("the listener is %w", verbs.ErrClosed)

// Start begins to accept.
func (a *Acceptor) Start() {
	a.Life, a.cancel = context.WithCancelCause(context.Background())
	if a.Shortage != nil {
		a.spare.hold()
	}
	a.workers.Go(a.accept)
}

// Stop closes the listener, and waits for the handshakes to end.
func (a *Acceptor) Stop() {
	a.cancel(errListenerClosed)
	_ = a.Listener.Close() // it fails only if closed already
	a.workers.Wait()
}

// A spareDescriptor is kept so that a listener whose process has no others can
// still accept a client, and tell it so.
type spareDescriptor struct {
	file *os.File
	lent bool
}

// hold takes a descriptor, and reports whether the process had one.
func (s *spareDescriptor) hold() bool {
	var err error
	s.file, err = os.Open(os.DevNull)
	s.lent = OutOfDescriptors(err)
	return !s.lent
}

func (s *spareDescriptor) lend() {
	if s.file != nil {
		_ = s.file.Close() // nothing was written
	}
	s.file, s.lent = nil, true
}

// OutOfDescriptors reports whether err is for lack of one.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (a *Acceptor) accept() {
	defer a.spare.lend()
	for pause, waited := minAcceptPause, time.Duration(0); ; {
		conn, err := a.Listener.Accept()
		if err == nil && a.spare.lent && !a.spare.hold() {
			ctx, cancel := context.WithTimeout(a.Life, shortageLimit)
			a.Shortage(ctx, conn)
			cancel()
			continue
		}
		if err == nil {
			pause, waited = minAcceptPause, 0
			ctx, done := a.count()
			handshake := a.Admit(conn)
			a.workers.Go(func() {
				defer done()
				handshake(ctx)
			})
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			a.cancel(errListenerClosed)
			return
		}
		// Most likely descriptors have run out. Silent peers must not keep them.
		a.Logger.Warn("accept failed", "listener", a.Listener.Addr(), "err", err)
		if pause == maxAcceptPause && !a.dropOldest(0) && waited >= shortageLimit && OutOfDescriptors(err) && a.Shortage != nil {
			a.spare.lend()
		}
		select {
		case <-a.Life.Done():
			return
		case <-time.After(pause):
			pause, waited = min(2*pause, maxAcceptPause), waited+pause
		}
	}
}

// count notes a new handshake, and returns what bounds it.
func (a *Acceptor) count() (ctx context.Context, done func()) {
	a.dropOldest(a.MaxPending - 1)
	ctx, cancel := context.WithTimeout(a.Life, a.Timeout)
	a.mu.Lock()
	defer a.mu.Unlock()
	entry := a.pending.PushBack(cancel)
	return ctx, func() {
		cancel()
		a.mu.Lock()
		defer a.mu.Unlock()
		a.pending.Remove(entry)
	}
}

// dropOldest ends one handshake if there are more than keep, and reports whether it did.
func (a *Acceptor) dropOldest(keep int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pending.Len() <= keep {
		return false
	}
	a.pending.Remove(a.pending.Front()).(context.CancelFunc)()
	return true
}
