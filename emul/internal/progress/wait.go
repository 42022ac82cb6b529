package progress

import (
	"context"
	"runtime"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
)

const (
	// A Wait whose spins keep failing spins in full only every respinEvery times.
	respinEvery = 8
	// shortWait is a wait so short that the next is worth blocking on the socket.
	shortWait = 300 * time.Microsecond
)

// Wait returns when the group is ready, or with ctx's error. It spins briefly, and
// then sleeps. Another caller may take what was ready, so look and wait again.
func (g *Group) Wait(ctx context.Context) error {
	g.polls.Add(1)
	for !g.Ready() {
		if g.spin(ctx); g.Ready() || g.blockOnSocket(ctx) || g.Ready() {
			continue
		}
		if err := g.park(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Asleep reports whether a Wait is blocked, or the group armed. Call it after
// SetReady: a Wait looks at Ready after it has counted itself.
func (g *Group) Asleep() bool { return g.sleepers.Load() > 0 }

// Wake has one blocked Wait look at Ready again.
func (g *Group) Wake() {
	select {
	case g.wake <- struct{}{}:
		g.e.woke.Store(true)
	default:
	}
	g.e.unblock(g)
}

// Arm counts a caller that will sleep by other means than Wait, until Disarm.
// HandBack must follow it.
func (g *Group) Arm() { g.sleepers.Add(1) }

// Disarm undoes Arm.
func (g *Group) Disarm() { g.sleepers.Add(-1) }

// HandBack gives the group's sockets to the driver, because a caller is about to sleep.
func (g *Group) HandBack() {
	g.flushHeld()
	g.empties.Store(0)
	give := func(s *Socket) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.find(g) >= 0 {
			if s.handBack(); !s.closed {
				g.latest.Store(s)
			}
		}
	}
	for i := range g.direct {
		if s := g.direct[i].Load(); s != nil {
			give(s)
		}
	}
	if g.inPolledSet.Load() > 0 {
		g.e.eachScheduled(give)
	}
}

// spin drives the group's sockets until it is ready or they go quiet.
func (g *Group) spin(ctx context.Context) {
	g.flushHeld()
	limit, failed := g.e.spin, g.failedSpins.Load()
	if failed > 1 && failed%respinEvery != 0 {
		limit = 0
	}
	for misses, moves := 0, g.moves.Load(); misses < limit && !g.Ready(); misses++ {
		g.drive()
		if now := g.moves.Load(); now != moves && !g.Ready() {
			// Traffic that completes nothing, such as a peer's Writes, can last for ever.
			if misses, moves = 0, now; ctx.Err() != nil {
				return
			}
		}
	}
	if !g.Ready() {
		g.failedSpins.Add(1)
	} else if failed > 0 {
		g.failedSpins.Store(0)
	}
}

func (g *Group) park(ctx context.Context) error {
	g.Arm()
	defer g.Disarm()
	if g.HandBack(); g.Ready() {
		return nil
	}
	if g.e.spin == 0 {
		start := g.e.now()
		defer func() { g.lastWaitShort.Store(g.e.now()-start < shortWait) }()
	}
	select {
	case <-g.wake:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// blockOnSocket is how a Wait that may not spin sleeps while answers come quickly:
// in the kernel, on the group's one busy socket. A packet then wakes this thread,
// where parking needs the driver's and often another. It reports whether a packet came.
//
// It holds a thread and cannot see ctx end, so one caller does it at a time, and
// only until the next tick.
func (g *Group) blockOnSocket(ctx context.Context) bool {
	s := g.direct[0].Load()
	if s == nil {
		s = g.latest.Load()
	}
	if s == nil || !g.lastWaitShort.Load() || ctx.Err() != nil || runtime.GOMAXPROCS(0) == 1 || !g.e.blocked.CompareAndSwap(nil, g) {
		return false
	}
	came := g.awaitPacket(s)
	if g.e.blocked.Store(nil); came {
		s.socketWaits.Add(1)
		g.drive()
	}
	return came
}

func (g *Group) awaitPacket(s *Socket) bool {
	if !g.e.users.Enter() {
		return false
	}
	defer g.e.users.Leave()
	// Owning the socket means that a tick is to come.
	s.mu.Lock()
	s.claim()
	alone := s.owner == ownedDirectly && g.claimed() == 1 && s.want == sock.Readable && !s.holding
	s.mu.Unlock()
	if !alone {
		return false
	}
	g.Arm()
	defer g.Disarm()
	return !g.Ready() && g.e.waker.Await(s.fd)
}

// unblock ends a blockOnSocket of g, or of any group if g is nil.
func (e *Engine) unblock(g *Group) {
	if blocked := e.blocked.Load(); blocked != nil && (g == nil || g == blocked) && e.users.Enter() {
		e.waker.Wake()
		e.users.Leave()
	}
}
