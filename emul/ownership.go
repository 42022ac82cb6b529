package emul

import (
	"sync/atomic"

	"github.com/goiwarp/iwarp/internal/sock"
)

// An owner is who looks after a raw socket.
type owner uint8

const (
	// ownedByDriver: it is in the idle set, on which the driver sleeps.
	ownedByDriver owner = iota
	// ownedDirectly: callers that poll its CQs read it each time, and it is in no
	// set, so that a packet wakes nobody.
	ownedDirectly
	// ownedInCrowd: its CQs have too many busy sockets for that, so those callers
	// ask the crowd set, on which nobody sleeps.
	ownedInCrowd
)

const (
	// eagerPolls is how many empty polls show that a caller is spinning.
	eagerPolls = 4
	// quietTicks without traffic send a socket back if others share its pollers.
	quietTicks = 16
)

// ownership is under the QP's lock.
type ownership struct {
	owner  owner
	set    sock.Set
	events sock.Events // what set watches it for

	attended bool    // on the driver's list for its ticks
	polled   bool    // by a caller, since the last tick
	quiet    int     // ticks since the last traffic
	listed   [2]bool // on its CQs' lists of held work
	peeks    int     // since the driver got it

	claims, takeovers, setTurns, writes uint64
	socketWaits                         atomic.Uint64
}

// moved tells the callers who poll that there was traffic.
func (l *rawLink) moved() {
	l.quiet = 0
	for _, c := range l.q.cqs() {
		if c != nil {
			c.poller.moves.Add(1)
			if l.owner == ownedByDriver {
				c.poller.latest.Store(l)
			}
		}
	}
}

// awaited reports whether someone sleeps on one of the QP's CQs.
func (l *rawLink) awaited() bool {
	return l.q.sendCQ.sleepers.Load() > 0 || l.q.recvCQ.sleepers.Load() > 0
}

// seize takes the socket from the driver for the callers who poll.
func (l *rawLink) seize() {
	if l.q.ended || l.owner == ownedDirectly || l.awaited() {
		return
	}
	cqs := l.q.cqs()
	switch {
	case cqs[0].poller.seat(l) && (cqs[1] == nil || cqs[1].poller.seat(l)):
		l.countInCrowd(-1)
		l.owner = ownedDirectly
	case l.owner == ownedByDriver:
		cqs[0].poller.unseat(l)
		l.owner = ownedInCrowd
		l.countInCrowd(+1)
	default:
		cqs[0].poller.unseat(l)
		return
	}
	l.claims++
	l.polled = true
	l.d.attend(l)
	l.update()
}

func (l *rawLink) countInCrowd(delta int32) {
	for _, c := range l.q.cqs() {
		if c != nil && l.owner == ownedInCrowd {
			c.poller.crowd.Add(delta)
		}
	}
}

// disown takes the socket from the pollers.
func (l *rawLink) disown() {
	l.countInCrowd(-1)
	for _, c := range l.q.cqs() {
		if c != nil {
			c.poller.unseat(l)
		}
	}
	l.owner, l.peeks = ownedByDriver, 0
}

// handBack returns the socket to the driver, which sees at once what is waiting in it.
func (l *rawLink) handBack() {
	if l.q.ended || l.owner == ownedByDriver {
		return
	}
	l.disown()
	l.q.trim()
	l.update()
}

// hold arranges for held posts to be written by the next empty poll or tick.
func (l *rawLink) hold() {
	for i, c := range l.q.cqs() {
		if c != nil && !l.listed[i] {
			l.listed[i] = true
			c.poller.hold(l)
		}
	}
	l.d.attend(l)
}

func (l *rawLink) peek() {
	if l.held > 0 {
		l.flush()
	}
	if l.q.ended {
		return
	}
	l.polled = true
	l.serve()
	if l.peeks++; l.peeks == eagerPolls {
		l.seize()
	}
}

// tick reports whether the link needs more ticks. If the alarm rang, nobody has
// polled for a while, whatever they did after the last tick.
func (l *rawLink) tick(crowdPolled, rang bool) bool {
	if l.held > 0 && !l.q.ended {
		l.flush()
	}
	polled := l.polled || l.owner == ownedInCrowd && crowdPolled
	l.polled = false
	l.quiet++
	switch {
	case l.q.ended || l.owner == ownedByDriver:
	case !polled || rang:
		l.takeovers++
		l.handBack()
		for _, c := range l.q.cqs() {
			if c != nil {
				c.poller.empties.Store(0)
				c.poller.latest.Store(l)
			}
		}
	case l.quiet > quietTicks && (l.q.sendCQ.poller.busy() > 1 || l.q.recvCQ.poller.busy() > 1):
		l.handBack()
	case l.quiet == 1:
		l.seize() // a seat may have come free
	}
	l.attended = !l.q.ended && l.owner != ownedByDriver
	return l.attended
}
