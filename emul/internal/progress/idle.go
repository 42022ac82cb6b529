package progress

import (
	"sync"
	"sync/atomic"
	"time"
)

// pauseLimit is the longest pause. Go's timers may add a millisecond.
const pauseLimit = 100 * time.Microsecond

// idleWaiters lets callers who poll in vain pause until anything happens, where
// goroutines do the reading and writing. Those need a processor, and
// runtime.Gosched lets neither Go's poller run nor the clock of testing/synctest.
type idleWaiters struct {
	generation atomic.Uint32
	paused     atomic.Int32

	mu    sync.Mutex
	woken sync.Cond
	timer *time.Timer
	armed bool
}

func newIdleWaiters() *idleWaiters {
	w := new(idleWaiters)
	w.woken.L = &w.mu
	return w
}

// Generation changes with each Notify.
func (e *Engine) Generation() uint32 {
	if e.idleWaiters == nil {
		return 0
	}
	return e.idleWaiters.generation.Load()
}

// Notify tells the callers of an engine without sockets that there may be
// something new to poll.
func (e *Engine) Notify() {
	w := e.idleWaiters
	w.generation.Add(1)
	if w.paused.Load() > 0 {
		w.mu.Lock()
		w.woken.Broadcast()
		w.mu.Unlock()
	}
}

// pause sleeps briefly, unless the generation has moved on from seen.
func (w *idleWaiters) pause(seen uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paused.Add(1)
	defer w.paused.Add(-1)
	if w.generation.Load() != seen {
		return
	}
	// Arming a timer costs microseconds, so one serves all the pauses until it fires.
	if w.timer == nil {
		w.timer = time.AfterFunc(pauseLimit, w.expire)
	} else if !w.armed {
		w.timer.Reset(pauseLimit)
	}
	w.armed = true
	w.woken.Wait()
}

func (w *idleWaiters) expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = false
	w.woken.Broadcast()
}

func (w *idleWaiters) close() {
	w.mu.Lock()
	timer := w.timer
	w.mu.Unlock()
	if timer != nil && timer.Stop() {
		w.expire()
	}
}
