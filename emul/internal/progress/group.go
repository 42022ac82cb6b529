package progress

import (
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// After patientPolls with no traffic, a caller lets others run every yieldEvery.
	patientPolls = 64
	yieldEvery   = 8
	// idleEvery is how often a caller with busy sockets looks at the idle ones.
	idleEvery = 16
	// clockEvery is how often a poll with no traffic looks whether a tick is due.
	clockEvery = 32
)

// A Group is the sockets that feed one queue of results, and the callers who poll
// that queue or wait for it. Its methods are safe for concurrent use. Those that
// do I/O must not be called with a handler's lock held.
type Group struct {
	e        *Engine
	ready    atomic.Bool
	sleepers atomic.Int32  // blocked Waits, and one more while armed
	wake     chan struct{} // has a token when a parked Wait should look

	polls         atomic.Uint32 // calls of Poll and Wait
	empties       atomic.Uint32 // empty polls since the last sleep
	moves         atomic.Uint32 // times that a socket had traffic
	clocked       atomic.Uint32 // moves, when a poll last read the clock
	seen          atomic.Uint32 // the progress as of the last idle poll
	misses        atomic.Uint32 // idle polls since that changed
	failedSpins   atomic.Uint32 // in a row
	lastWaitShort atomic.Bool

	sockets     atomic.Int32
	direct      [2]atomic.Pointer[Socket]
	inPolledSet atomic.Int32
	latest      atomic.Pointer[Socket] // one of the driver's that had traffic

	holding atomic.Bool
	mu      sync.Mutex
	held    []*Socket
}

// Init readies an empty group.
func (g *Group) Init(e *Engine) { g.e, g.wake = e, make(chan struct{}, 1) }

// Ready reports whether the queue has something for a caller to take.
func (g *Group) Ready() bool { return g.ready.Load() }

// SetReady changes what Ready reports. It wakes nobody; Wake does.
func (g *Group) SetReady(ready bool) { g.ready.Store(ready) }

// Poll does once, on the caller's goroutine, the I/O that could make the group ready.
func (g *Group) Poll() {
	g.polls.Add(1)
	if !g.Ready() {
		seen := g.e.Generation()
		if g.drive(); !g.Ready() {
			g.idle(seen)
		}
	}
}

// Peeked follows a Socket.Peek, with the handler's lock released. seen is the
// engine's Generation from before it.
func (g *Group) Peeked(seen uint32) {
	g.e.tickIfDue()
	g.idle(seen)
}

func (g *Group) addDirect(s *Socket) bool {
	return g.direct[0].CompareAndSwap(nil, s) || g.direct[1].CompareAndSwap(nil, s)
}

func (g *Group) removeDirect(s *Socket) {
	for i := range g.direct {
		g.direct[i].CompareAndSwap(s, nil)
	}
}

// claimed is how many sockets the callers own.
func (g *Group) claimed() int32 {
	n := g.inPolledSet.Load()
	for i := range g.direct {
		if g.direct[i].Load() != nil {
			n++
		}
	}
	return n
}

func (g *Group) hold(s *Socket) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = append(g.held, s)
	g.holding.Store(true)
}

func (g *Group) nextHeld() (s *Socket) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if n := len(g.held); n > 0 {
		s, g.held[n-1], g.held = g.held[n-1], nil, g.held[:n-1]
	}
	g.holding.Store(len(g.held) > 0)
	return s
}

// forget drops what refers to a socket that leaves.
func (g *Group) forget(s *Socket) {
	g.sockets.Add(-1)
	g.latest.CompareAndSwap(s, nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.Index(g.held, s); i >= 0 {
		g.held = slices.Delete(g.held, i, i+1)
	}
}

// flushHeld writes the posts that the group's sockets are holding.
func (g *Group) flushHeld() {
	for g.holding.Load() {
		s := g.nextHeld()
		if s == nil {
			return
		}
		s.mu.Lock()
		if i := s.find(g); i >= 0 {
			s.groups[i].listed = false
		}
		if s.holding {
			s.Flush()
		}
		s.mu.Unlock()
	}
}

func (g *Group) drive() {
	e := g.e
	g.flushHeld()
	empties := g.empties.Add(1)
	// The poll after a post is the best time for a tick, as the peer is busy.
	if moves := g.moves.Load(); moves != g.clocked.Load() || empties%clockEvery == 0 {
		g.clocked.Store(moves)
		e.tickIfDue()
	}
	claimed := g.inPolledSet.Load()
	if claimed > 0 {
		e.servePolledSet()
	}
	for i := range g.direct {
		if s := g.direct[i].Load(); s != nil {
			if claimed++; s.mu.TryLock() {
				if s.polled = true; !s.closed {
					s.handler.Serve()
				}
				s.mu.Unlock()
			}
		}
	}
	if claimed == g.sockets.Load() {
		return
	}
	if claimed == 0 || empties%idleEvery == 0 {
		e.helpDriver()
	}
	if s := g.latest.Load(); s != nil && empties >= eagerPolls && s.mu.TryLock() {
		g.latest.CompareAndSwap(s, nil)
		s.claim()
		s.mu.Unlock()
	}
}

// idle follows a poll that found nothing.
func (g *Group) idle(generation uint32) {
	if progress := generation + g.moves.Load(); g.seen.Load() != progress {
		g.seen.Store(progress)
		g.misses.Store(0)
		return
	}
	switch misses := g.misses.Add(1); {
	case g.e.idleWaiters != nil:
		if misses%patientPolls == 0 {
			g.e.idleWaiters.pause(generation)
		}
	case misses >= patientPolls && misses%yieldEvery == 0:
		g.e.yield(misses)
	}
}
