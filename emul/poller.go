package emul

import (
	"context"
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
	// A Wait whose spins keep failing spins in full only every respinEvery times.
	respinEvery = 8
)

// A poller is what the callers who poll one CQ share.
type poller struct {
	polls   atomic.Uint32 // calls of Poll and Wait
	empties atomic.Uint32 // drives since the last sleep
	moves   atomic.Uint32 // times that a QP had traffic
	clocked atomic.Uint32 // moves, when a poll last read the clock
	seen    atomic.Uint32 // the progress as of the last idle poll
	misses  atomic.Uint32 // idle polls since that changed
	failed  atomic.Uint32 // spins in a row that ended in parking
	brisk   atomic.Bool   // the last park was short

	links  atomic.Int32               // raw sockets of the CQ's QPs
	seats  [2]atomic.Pointer[rawLink] // those owned directly
	crowd  atomic.Int32               // how many are in the crowd
	latest atomic.Pointer[rawLink]    // one of the driver's that had traffic

	holding atomic.Bool
	mu      sync.Mutex
	held    []*rawLink
}

func (p *poller) seat(l *rawLink) bool {
	return p.seats[0].CompareAndSwap(nil, l) || p.seats[1].CompareAndSwap(nil, l)
}

func (p *poller) unseat(l *rawLink) {
	for i := range p.seats {
		p.seats[i].CompareAndSwap(l, nil)
	}
}

// busy is how many sockets the callers own.
func (p *poller) busy() int32 {
	n := p.crowd.Load()
	for i := range p.seats {
		if p.seats[i].Load() != nil {
			n++
		}
	}
	return n
}

func (p *poller) hold(l *rawLink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = append(p.held, l)
	p.holding.Store(true)
}

func (p *poller) nextHeld() (l *rawLink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.held); n > 0 {
		l, p.held[n-1], p.held = p.held[n-1], nil, p.held[:n-1]
	}
	p.holding.Store(len(p.held) > 0)
	return l
}

// forget drops what refers to a QP that is being closed.
func (p *poller) forget(q *qp) {
	if l, ok := q.link.(*rawLink); ok {
		p.latest.CompareAndSwap(l, nil)
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.held, l); i >= 0 {
			p.held = slices.Delete(p.held, i, i+1)
		}
	}
}

// flushHeld writes the posts that the CQ's QPs are holding.
func (c *cq) flushHeld() {
	for c.poller.holding.Load() {
		l := c.poller.nextHeld()
		if l == nil {
			return
		}
		l.q.lock()
		l.listed[0], l.listed[1] = l.listed[0] && c != l.q.sendCQ, l.listed[1] && c != l.q.recvCQ
		if l.held > 0 {
			l.flush()
		}
		l.q.unlock()
	}
}

// drive does once, on the caller's goroutine, the I/O that could fill the CQ.
func (c *cq) drive() {
	d, p := c.p.driver, &c.poller
	if d == nil {
		return
	}
	c.flushHeld()
	empties := p.empties.Add(1)
	// The poll after a post is the best time for a tick, as the peer is busy.
	if moves := p.moves.Load(); moves != p.clocked.Load() || empties%clockEvery == 0 {
		p.clocked.Store(moves)
		d.tickIfDue()
	}
	busy := p.crowd.Load()
	if busy > 0 {
		d.serveCrowd()
	}
	for i := range p.seats {
		if l := p.seats[i].Load(); l != nil {
			if busy++; l.q.tryLock() {
				if l.polled = true; !l.q.ended {
					l.serve()
				}
				l.q.unlock()
			}
		}
	}
	if busy == p.links.Load() {
		return
	}
	if busy == 0 || empties%idleEvery == 0 {
		d.help(d.idle)
	}
	if l := p.latest.Load(); l != nil && empties >= eagerPolls && l.q.tryLock() {
		p.latest.CompareAndSwap(l, nil)
		l.seize()
		l.q.unlock()
	}
}

// idle is called after a poll that found nothing. seen is the generation of
// naps from before it looked.
func (c *cq) idle(seen uint32) {
	d, p := c.p.driver, &c.poller
	progress := seen + p.moves.Load()
	if p.seen.Load() != progress {
		p.seen.Store(progress)
		p.misses.Store(0)
		return
	}
	switch misses := p.misses.Add(1); {
	case d == nil:
		if misses%patientPolls == 0 {
			c.p.naps.nap(seen)
		}
	case misses >= patientPolls && misses%yieldEvery == 0:
		d.yield(misses)
	}
}

// peeked is idle for a caller that polls memory.
func (c *cq) peeked(seen uint32) {
	if d := c.p.driver; d != nil {
		d.tickIfDue()
	}
	c.idle(seen)
}

// spin drives the CQ's QPs until there is something to take or they go quiet.
func (c *cq) spin(ctx context.Context) {
	p := &c.poller
	if c.p.driver == nil {
		return // that transport's goroutines need the processor
	}
	c.flushHeld()
	limit, failed := c.p.cfg.Spin, p.failed.Load()
	if failed > 1 && failed%respinEvery != 0 {
		limit = 0
	}
	for misses, moves := 0, p.moves.Load(); misses < limit && !c.ready.Load(); misses++ {
		c.drive()
		if now := p.moves.Load(); now != moves && !c.ready.Load() {
			// Traffic that completes nothing, such as a peer's Writes, can last for ever.
			if misses, moves = 0, now; ctx.Err() != nil {
				return
			}
		}
	}
	if !c.ready.Load() {
		p.failed.Add(1)
	} else if failed > 0 {
		p.failed.Store(0)
	}
}

// handBack gives the CQ's sockets to the driver, because a caller is about to sleep.
func (c *cq) handBack() {
	d, p := c.p.driver, &c.poller
	if d == nil {
		return
	}
	c.flushHeld()
	p.empties.Store(0)
	give := func(l *rawLink) {
		l.q.lock()
		defer l.q.unlock()
		if l.handBack(); !l.q.ended {
			p.latest.Store(l)
		}
	}
	for i := range p.seats {
		if l := p.seats[i].Load(); l != nil {
			give(l)
		}
	}
	if p.crowd.Load() > 0 {
		d.eachAttended(func(l *rawLink) {
			if l.q.sendCQ == c || l.q.recvCQ == c {
				give(l)
			}
		})
	}
}
