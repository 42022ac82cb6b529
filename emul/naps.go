package emul

import (
	"sync"
	"sync/atomic"
	"time"
)

// napLimit is the longest nap. Go's timers may add a millisecond.
const napLimit = 100 * time.Microsecond

// naps lets callers who poll the portable transport in vain sleep until
// anything happens. Its goroutines need a processor, and runtime.Gosched does
// not let Go's poller run.
type naps struct {
	stirs   atomic.Uint32
	nappers atomic.Int32

	mu    sync.Mutex
	woken sync.Cond
	timer *time.Timer
	armed bool
}

func (n *naps) init() { n.woken.L = &n.mu }

// generation changes whenever there may be something new to poll.
func (n *naps) generation() uint32 { return n.stirs.Load() }

func (n *naps) stir() {
	n.stirs.Add(1)
	if n.nappers.Load() > 0 {
		n.mu.Lock()
		n.woken.Broadcast()
		n.mu.Unlock()
	}
}

// nap sleeps briefly, unless the generation has moved on from seen.
func (n *naps) nap(seen uint32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.nappers.Add(1)
	defer n.nappers.Add(-1)
	if n.generation() != seen {
		return
	}
	// Arming a timer costs microseconds, so one serves all the naps until it fires.
	if n.timer == nil {
		n.timer = time.AfterFunc(napLimit, n.ring)
	} else if !n.armed {
		n.timer.Reset(napLimit)
	}
	n.armed = true
	n.woken.Wait()
}

func (n *naps) ring() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.armed = false
	n.woken.Broadcast()
}

func (n *naps) close() {
	n.mu.Lock()
	timer := n.timer
	n.mu.Unlock()
	if timer != nil && timer.Stop() {
		n.ring()
	}
}
