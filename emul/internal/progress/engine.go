package progress

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/usecount"
	"github.com/goiwarp/iwarp/internal/sock"
)

// An Engine is the driver, and what all its sockets and groups share.
type Engine struct {
	spin  int
	epoch time.Time
	// idleWaiters serves an engine whose connections have goroutines, and no sockets.
	idleWaiters *idleWaiters

	idleSet, polledSet sock.Set
	waker              *sock.Waker
	users              usecount.Count // of those three
	done               chan struct{}  // the driver has returned

	socketsMu sync.RWMutex
	sockets   map[sock.FD]*Socket

	blocked      atomic.Pointer[Group] // whose caller is in blockOnSocket
	polledSetHit atomic.Bool           // a caller has asked it since the last tick
	woke         atomic.Bool           // a parked caller was woken since the driver last yielded
	contended    atomic.Bool           // other goroutines were lately waiting for a processor
	lastTick     atomic.Int64          // 0 while the alarm is off

	tickMu  sync.Mutex
	ticking []*Socket // what a tick has taken from scheduled

	mu        sync.Mutex
	scheduled []*Socket // owned by callers, or holding posts
	alarmAt   time.Duration
}

// Start starts an engine for sockets, with the native sets of package sock or the
// portable ones. A Wait makes spin empty polls before it sleeps.
func Start(native bool, spin int) (*Engine, error) {
	idle, idleErr := sock.NewSet(native)
	polled, polledErr := sock.NewSet(native)
	waker, wakerErr := sock.NewWaker()
	if err := errors.Join(idleErr, polledErr, wakerErr); err != nil {
		for _, set := range []sock.Set{idle, polled} {
			if set != nil {
				set.Close()
			}
		}
		if waker != nil {
			waker.Close()
		}
		return nil, err
	}
	return start(idle, polled, waker, spin), nil
}

func start(idle, polled sock.Set, waker *sock.Waker, spin int) *Engine {
	e := &Engine{
		spin: spin, epoch: tickEpoch(), idleSet: idle, polledSet: polled, waker: waker,
		sockets: map[sock.FD]*Socket{}, done: make(chan struct{}),
	}
	go func() {
		defer close(e.done)
		idle.Run(e.drive)
	}()
	return e
}

// WithoutSockets returns an engine for connections that goroutines read and
// write. They call Notify, and a Wait never spins, since they need the processor.
func WithoutSockets() *Engine { return &Engine{epoch: time.Now(), idleWaiters: newIdleWaiters()} }

// Close follows that of every socket.
func (e *Engine) Close() {
	if e.idleWaiters != nil {
		e.idleWaiters.close()
		return
	}
	e.users.Close()
	e.idleSet.Stop()
	<-e.done
	e.idleSet.Close()
	e.polledSet.Close()
	e.waker.Close()
}

func (e *Engine) now() time.Duration { return time.Since(e.epoch) }

// serveSet gives a turn to each ready socket of a set. Unless it may wait, it skips
// those that others are using. busy is one whose handler expects more at once.
func (e *Engine) serveSet(set sock.Set, wait bool) (ready int, busy *Socket) {
	if !e.users.Enter() {
		return 0, nil
	}
	r := set.Ready()
	e.users.Leave()
	for _, fd := range r.FDs[:r.N] {
		e.socketsMu.RLock()
		s := e.sockets[fd]
		e.socketsMu.RUnlock()
		switch {
		case s == nil:
			continue
		case wait:
			s.mu.Lock()
		case !s.mu.TryLock():
			continue
		}
		if s.stats.SetTurns++; !s.closed && s.handler.Serve() {
			busy = s
		}
		s.mu.Unlock()
	}
	if r.Alarm {
		e.tick(wait, true)
		r.N++
	}
	return r.N, busy
}

// helpDriver serves the idle set on a caller's goroutine, in case the driver has no
// processor to run on.
func (e *Engine) helpDriver() {
	if e.idleSet.Cheap() {
		e.serveSet(e.idleSet, false)
	}
}

func (e *Engine) servePolledSet() {
	if !e.polledSetHit.Load() {
		e.polledSetHit.Store(true)
	}
	e.serveSet(e.polledSet, false)
}
