package progress

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/sock"
)

// A fakeSet is a sock.Set on the clock of testing/synctest.
type fakeSet struct {
	readable   func(sock.FD) bool
	wake, stop chan struct{}

	mu      sync.Mutex
	watched map[sock.FD]sock.Events
	alarmAt time.Time // zero while off
	timer   *time.Timer
}

func newFakeSet(readable func(sock.FD) bool) *fakeSet {
	s := &fakeSet{readable: readable, wake: make(chan struct{}, 1), stop: make(chan struct{}), watched: map[sock.FD]sock.Events{}}
	s.timer = time.AfterFunc(0, s.signal)
	return s
}

func (s *fakeSet) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *fakeSet) Watch(fd sock.FD, was, now sock.Events) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watched[fd] != was {
		panic("Watch was told the wrong events")
	}
	s.watched[fd] = now
	s.signal()
	return nil
}

func (s *fakeSet) has(c *fakeConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watched[c.fd] != 0
}

func (s *fakeSet) Ready() (r sock.Ready) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for fd, events := range s.watched {
		if events&sock.Readable != 0 && s.readable(fd) {
			r.FDs[r.N] = fd
			r.N++
		}
	}
	r.Alarm = !s.alarmAt.IsZero() && !time.Now().Before(s.alarmAt)
	return r
}

func (s *fakeSet) SetAlarm(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alarmAt = (time.Time{}); d != 0 {
		s.alarmAt = time.Now().Add(d)
		s.timer.Reset(d)
	}
}

func (s *fakeSet) alarm() (in time.Duration, on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Until(s.alarmAt), !s.alarmAt.IsZero()
}

func (s *fakeSet) Run(serve func()) {
	for {
		select {
		case <-s.wake:
			serve()
		case <-s.stop:
			return
		}
	}
}

func (s *fakeSet) Cheap() bool { return true }
func (s *fakeSet) Stop()       { close(s.stop) }
func (s *fakeSet) Close()      { s.timer.Stop() }

// A rig is an engine on fake sets.
type rig struct {
	*Engine
	t            *testing.T
	idle, polled *fakeSet
	unread       [8]atomic.Bool // by descriptor
	conns        int
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	waker, err := sock.NewWaker()
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		readable := func(fd sock.FD) bool { return r.unread[fd].Load() }
		r.idle, r.polled = newFakeSet(readable), newFakeSet(readable)
		r.Engine = start(r.idle, r.polled, waker, 16)
		t.Cleanup(r.Close)
		test(t, r)
	})
}

func (r *rig) newGroups(n int) (groups []*Group) {
	for range n {
		g := new(Group)
		g.Init(r.Engine)
		groups = append(groups, g)
	}
	return groups
}

// A fakeConn is a handler for which each packet is a result for all its groups.
type fakeConn struct {
	Socket
	rig     *rig
	lock    Mutex
	flushes atomic.Int32
	trims   atomic.Int32
}

func (r *rig) connect(groups ...*Group) *fakeConn {
	c := &fakeConn{rig: r}
	c.locked(func() {
		c.Init(r.Engine, sock.FD(r.conns), &c.lock, (*fakeHandler)(c))
		for _, g := range groups {
			c.Join(g)
		}
		c.Want(sock.Readable)
	})
	r.conns++
	r.t.Cleanup(func() { c.locked(c.Close) })
	return c
}

// locked returns once the driver has done what follows from f.
func (c *fakeConn) locked(f func()) {
	c.lock.Lock()
	f()
	c.lock.Unlock()
	synctest.Wait()
}

// arrive brings a packet, and reports whether the driver has read it.
func (c *fakeConn) arrive() bool {
	c.rig.unread[c.fd].Store(true)
	c.rig.idle.signal()
	synctest.Wait()
	return !c.rig.unread[c.fd].Load()
}

func (c *fakeConn) withDriver() bool { return c.rig.idle.has(c) }

type fakeHandler fakeConn

func (h *fakeHandler) Serve() bool {
	if h.rig.unread[h.fd].Swap(false) {
		h.Moved()
		for _, m := range h.groups {
			if m.SetReady(true); m.Asleep() {
				m.Wake()
			}
		}
	}
	return false
}

func (h *fakeHandler) Flush()         { h.flushes.Add(1) }
func (h *fakeHandler) Trim()          { h.trims.Add(1) }
func (h *fakeHandler) Fail(err error) { h.rig.t.Error(err) }

// spin polls as a caller does who finds nothing for a while.
func spin(g *Group) {
	g.SetReady(false)
	for range eagerPolls {
		g.Poll()
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
