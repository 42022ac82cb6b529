package emul

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
)

const (
	// Two ticks pass before the driver sees that polling has stopped.
	tickPeriod = 900 * time.Microsecond
	// Callers who are polling anyway take the tick a little sooner, and so spare
	// themselves a thread that wakes on their processor.
	earlyTick = 600 * time.Microsecond
	// driverSpin is how many times the driver looks for a peer's next Read before
	// it sleeps.
	driverSpin = 128
	// goschedEvery spaces out runtime.Gosched, which wakes an idle thread.
	goschedEvery = 1024
)

// The driver makes raw sockets progress while no caller does.
type driver struct {
	idle, crowd sock.Set
	idleFile    *os.File // idle, in Go's poller
	timer       sock.Timer
	users       latch // of those descriptors
	done        chan struct{}
	epoch       time.Time

	linksMu sync.RWMutex
	links   map[sock.FD]*rawLink

	crowdPolled atomic.Bool
	contended   atomic.Bool  // other goroutines were lately waiting for a processor
	lastTick    atomic.Int64 // 0 while the timer is off

	tickMu  sync.Mutex
	ticking []*rawLink // what a tick has taken from attended

	mu       sync.Mutex
	attended []*rawLink // owned by callers, or holding posts
}

func startDriver() (*driver, error) {
	d := &driver{links: map[sock.FD]*rawLink{}, done: make(chan struct{}), epoch: time.Now().Add(-time.Second)}
	var idleErr, crowdErr, timerErr error
	d.idle, idleErr = sock.NewSet()
	d.crowd, crowdErr = sock.NewSet()
	d.timer, timerErr = sock.NewTimer()
	err := errors.Join(idleErr, crowdErr, timerErr)
	if err == nil {
		err = d.idle.Watch(sock.FD(d.timer), 0, sock.Readable)
	}
	if err == nil {
		d.idleFile, err = d.idle.File()
	}
	if err != nil {
		// Those that failed are -1, which closes nothing.
		d.idle.Close()
		d.crowd.Close()
		d.timer.Close()
		return nil, err
	}
	go d.run()
	return d, nil
}

// close follows that of every link.
func (d *driver) close() {
	d.users.shut()
	_ = d.idleFile.Close() // nothing was written
	<-d.done
	d.crowd.Close()
	d.timer.Close()
}

func (d *driver) now() time.Duration { return time.Since(d.epoch) }

func (d *driver) register(l *rawLink) {
	d.linksMu.Lock()
	d.links[l.fd] = l
	d.linksMu.Unlock()
	for _, c := range l.q.cqs() {
		if c != nil {
			c.poller.links.Add(1)
			c.poller.latest.Store(l)
		}
	}
}

func (d *driver) unregister(l *rawLink) {
	d.linksMu.Lock()
	delete(d.links, l.fd)
	d.linksMu.Unlock()
	for _, c := range l.q.cqs() {
		if c != nil {
			c.poller.links.Add(-1)
		}
	}
}

func (d *driver) run() {
	defer close(d.done)
	raw, err := d.idleFile.SyscallConn()
	if err != nil {
		return // closed already
	}
	// Go's poller is edge-triggered, so each wake-up must empty the set.
	_ = raw.Read(func(uintptr) bool {
		for round, spins := 1, 0; ; round++ {
			ready, asked := d.serve(d.idle, true)
			if asked && runtime.GOMAXPROCS(0) > 1 {
				spins = driverSpin
			}
			switch {
			case ready > 0 && round%yieldEvery == 0:
				runtime.Gosched() // for the callers that it has woken
			case ready > 0:
			case spins == 0:
				return false
			default:
				spins--
			}
		}
	}) // until the file is closed
}

// serve gives a turn to each ready socket of a set. Unless it may wait, it skips
// those that others are using.
func (d *driver) serve(set sock.Set, wait bool) (ready int, asked bool) {
	var buf [sock.MaxReady]sock.FD
	if !d.users.enter() {
		return 0, false
	}
	fds := set.Ready(&buf)
	d.users.leave()
	for _, fd := range fds {
		if fd == sock.FD(d.timer) {
			d.tick(wait)
			continue
		}
		d.linksMu.RLock()
		l := d.links[fd]
		d.linksMu.RUnlock()
		switch {
		case l == nil:
			continue
		case wait:
			l.q.lock()
		case !l.q.tryLock():
			continue
		}
		if !l.q.ended && l.serve() {
			asked = true
		}
		l.q.unlock()
	}
	return len(fds), asked
}

// help is serve for a caller that polls.
func (d *driver) help(set sock.Set) { d.serve(set, false) }

func (d *driver) serveCrowd() {
	if !d.crowdPolled.Load() {
		d.crowdPolled.Store(true)
	}
	d.help(d.crowd)
}

// yield is for a caller that has long polled in vain. What it waits for may need
// its processor: the driver, another goroutine, or another process.
func (d *driver) yield(misses uint32) {
	d.help(d.idle)
	sock.Yield()
	if misses%goschedEvery == 0 || d.contended.Load() {
		const nobodyRan = 10 * time.Microsecond
		start := d.now()
		runtime.Gosched()
		d.contended.Store(d.now()-start > nobodyRan || runtime.GOMAXPROCS(0) == 1)
	}
}

// attend has the link ticked until it says that it needs no more.
func (d *driver) attend(l *rawLink) {
	if l.attended {
		return
	}
	l.attended = true
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attended = append(d.attended, l)
	if d.lastTick.Load() == 0 {
		d.setTimer()
	}
}

// setTimer runs the timer if any link needs it. d.mu is held.
func (d *driver) setTimer() {
	if !d.users.enter() {
		return
	}
	defer d.users.leave()
	if len(d.attended) == 0 {
		d.lastTick.Store(0)
		d.timer.Set(0)
		return
	}
	d.lastTick.Store(int64(d.now()))
	d.timer.Set(tickPeriod)
}

func (d *driver) tickEarly() {
	if last := d.lastTick.Load(); last != 0 && d.now()-time.Duration(last) >= earlyTick {
		d.tick(false)
	}
}

func (d *driver) tick(wait bool) {
	if wait {
		d.tickMu.Lock()
	} else if !d.tickMu.TryLock() {
		return
	}
	defer d.tickMu.Unlock()
	if last := d.lastTick.Load(); last != 0 && d.now()-time.Duration(last) < earlyTick {
		return // another has just done it
	}
	d.mu.Lock()
	d.ticking, d.attended = d.attended, d.ticking[:0]
	d.mu.Unlock()
	crowdPolled, kept := d.crowdPolled.Swap(false), d.ticking[:0]
	for _, l := range d.ticking {
		keep := true // a link that is in use now is being looked after
		if l.q.mu.TryLock() {
			keep = l.tick(crowdPolled)
			l.q.unlock()
		}
		if keep {
			kept = append(kept, l)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attended = append(d.attended, kept...)
	clear(d.ticking)
	d.setTimer()
}

// eachAttended calls f, which may lock the link's QP, for each attended link.
func (d *driver) eachAttended(f func(*rawLink)) {
	d.tickMu.Lock()
	defer d.tickMu.Unlock()
	d.mu.Lock()
	d.ticking = append(d.ticking[:0], d.attended...)
	d.mu.Unlock()
	for _, l := range d.ticking {
		f(l)
	}
	clear(d.ticking)
}
