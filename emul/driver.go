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
	alarm       *sock.Alarm
	bell        sock.Bell
	users       latch // of those descriptors
	done        chan struct{}
	epoch       time.Time

	linksMu sync.RWMutex
	links   map[sock.FD]*rawLink

	dozer       atomic.Pointer[cq]
	crowdPolled atomic.Bool
	contended   atomic.Bool  // other goroutines were lately waiting for a processor
	lastTick    atomic.Int64 // 0 while the alarm is off

	tickMu  sync.Mutex
	ticking []*rawLink // what a tick has taken from attended

	mu       sync.Mutex
	attended []*rawLink // owned by callers, or holding posts
	alarmAt  time.Duration
}

func startDriver() (*driver, error) {
	d := &driver{links: map[sock.FD]*rawLink{}, done: make(chan struct{}), epoch: tickEpoch()}
	var idleErr, crowdErr, alarmErr, bellErr error
	d.idle, idleErr = sock.NewSet()
	d.crowd, crowdErr = sock.NewSet()
	d.alarm, alarmErr = sock.NewAlarm(d.idle)
	d.bell, bellErr = sock.NewBell()
	err := errors.Join(idleErr, crowdErr, alarmErr, bellErr)
	if err == nil {
		d.idleFile, err = d.idle.File()
	}
	if err != nil {
		// Those that failed are -1, which closes nothing.
		d.idle.Close()
		d.crowd.Close()
		d.alarm.Close()
		d.bell.Close()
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
	d.alarm.Close()
	d.bell.Close()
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
		if d.alarm.Owns(fd) {
			d.tick(wait, true)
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
		if l.setTurns++; !l.q.ended && l.serve() {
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
