package progress

import (
	"runtime"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
)

const (
	// driverSpin is how many times the driver looks for a busy peer's next message
	// before it sleeps.
	driverSpin = 128
	// othersEvery is how often the driver looks at the other sockets while it spins on one.
	othersEvery = 8
	// goschedEvery spaces out a caller's runtime.Gosched, which wakes an idle thread.
	goschedEvery = 1024
)

// drive is the driver's work between two sleeps.
func (e *Engine) drive() {
	var last *Socket
	for spins := 0; ; {
		ready, busy := e.serveSet(e.idleSet, true)
		switch {
		case busy != nil && runtime.GOMAXPROCS(0) > 1:
			if spins = driverSpin; busy == last && ready == 1 && e.spinOn(busy) {
				spins = 0
			}
			last = busy
		case ready > 0:
		case spins == 0:
			return
		default:
			spins--
		}
		e.yieldToWoken()
	}
}

// yieldToWoken lets the callers run whom the driver has woken, and who may be
// queued behind it.
func (e *Engine) yieldToWoken() {
	if e.woke.Load() {
		e.woke.Store(false)
		runtime.Gosched()
	}
}

// spinOn reads the one busy socket directly, outside the idle set. In the set, each
// packet would cost its sender the waking of an idle thread. It reports whether
// the socket went quiet, and returns early if another needs the driver.
func (e *Engine) spinOn(s *Socket) (quiet bool) {
	if !s.moveTo(ownedByDriver, spunByDriver) {
		return false
	}
	defer s.moveTo(spunByDriver, ownedByDriver)
	for turn, misses := 1, 0; misses < driverSpin; turn++ {
		s.mu.Lock()
		mine := s.owner == spunByDriver
		if misses++; mine && s.handler.Serve() {
			misses = 0
		}
		s.mu.Unlock()
		if !mine || e.woke.Load() {
			return false
		}
		if turn%othersEvery == 0 {
			if ready, _ := e.serveSet(e.idleSet, true); ready > 0 {
				return false
			}
		}
	}
	return true
}

// yield is for a caller that has long polled in vain. What it waits for may need
// its processor: the driver, another goroutine, or another process.
func (e *Engine) yield(misses uint32) {
	e.helpDriver()
	sock.Yield()
	if misses%goschedEvery == 0 || e.contended.Load() {
		const nobodyRan = 10 * time.Microsecond
		start := e.now()
		runtime.Gosched()
		e.contended.Store(e.now()-start > nobodyRan || runtime.GOMAXPROCS(0) == 1)
	}
}
