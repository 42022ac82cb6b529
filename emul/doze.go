package emul

import (
	"context"
	"runtime"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// briskWait is a wait so short that the next is worth a doze.
const briskWait = 300 * time.Microsecond

// doze is how a Wait that may not spin sleeps while answers come quickly: in the
// kernel, on the CQ's one busy socket. A packet then wakes this thread, where
// parking needs the driver's and often another. It reports whether a packet came.
//
// It holds a thread and cannot see ctx end, so one caller does it at a time, and
// only until the next tick.
func (c *cq) doze(ctx context.Context) bool {
	d, p := c.p.driver, &c.poller
	if c.p.cfg.Spin != verbs.None || d == nil || !p.brisk.Load() || ctx.Err() != nil || runtime.GOMAXPROCS(0) == 1 ||
		!d.dozer.CompareAndSwap(nil, c) {
		return false
	}
	came := c.sleepOnSocket()
	if d.dozer.Store(nil); came {
		c.drive()
	}
	return came
}

func (c *cq) sleepOnSocket() bool {
	d, p := c.p.driver, &c.poller
	l := p.seats[0].Load()
	if l == nil {
		l = p.latest.Load()
	}
	if l == nil || !d.users.enter() {
		return false
	}
	defer d.users.leave()

	// Owning the socket means that a tick is to come.
	l.q.lock()
	l.seize()
	alone := l.owner == ownedDirectly && p.busy() == 1 && !l.q.tx.more && l.q.rx.stalled == nil && l.held == 0
	l.q.unlock()
	if !alone {
		return false
	}
	c.sleepers.Add(1)
	defer c.sleepers.Add(-1)
	if c.readyForSleeper() || !d.bell.Await(l.fd) {
		return false
	}
	l.socketWaits.Add(1)
	return true
}

// rouse ends a doze on c, or on any CQ if c is nil.
func (d *driver) rouse(c *cq) {
	if d == nil {
		return
	}
	if dozer := d.dozer.Load(); dozer != nil && (c == nil || c == dozer) && d.users.enter() {
		d.bell.Ring()
		d.users.leave()
	}
}
