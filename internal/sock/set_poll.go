package sock

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// cheapPoll is how many sockets one poll can look at in about the time of a read.
const cheapPoll = 16

// A pollSet is the portable Set. Run keeps a thread in poll, whose time-out is the
// alarm, and a change to the set wakes that thread.
type pollSet struct {
	waker   *Waker
	epoch   time.Time
	alarmAt atomic.Int64 // since epoch; 0 while off
	size    atomic.Int32
	stopped atomic.Bool

	mu     sync.Mutex
	fds    []pollFD
	index  map[FD]int
	next   int           // where Ready starts, so that no socket starves
	asleep bool          // Run is in poll, with a copy of fds
	wakeAt time.Duration // when it will look again by itself; 0 for never
}

func newPollSet() (Set, error) {
	w, err := NewWaker()
	if err != nil {
		return nil, err
	}
	return &pollSet{waker: w, epoch: time.Now(), index: map[FD]int{}}, nil
}

func (s *pollSet) Watch(fd FD, was, now Events) error {
	if was == now {
		return nil
	}
	var events int16
	if now&Readable != 0 {
		events |= pollIn
	}
	if now&Writable != 0 {
		events |= pollOut
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch i, last := s.index[fd], len(s.fds)-1; {
	case was == 0:
		s.index[fd], s.fds = last+1, append(s.fds, newPollFD(fd, events))
	case now == 0:
		s.index[FD(s.fds[last].Fd)] = i
		s.fds[i], s.fds = s.fds[last], s.fds[:last]
		delete(s.index, fd)
	default:
		s.fds[i].Events = events
	}
	s.size.Store(int32(len(s.fds)))
	// After a removal too: a socket that poll holds does not close.
	if s.asleep {
		s.waker.Wake()
	}
	return nil
}

func (s *pollSet) Ready() (r Ready) {
	if at := s.alarmAt.Load(); at != 0 {
		r.Alarm = time.Since(s.epoch) >= time.Duration(at)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.fds) == 0 {
		return r
	}
	want := min(poll(s.fds, 0), len(r.FDs))
	for seen := 0; r.N < want && seen < len(s.fds); seen++ {
		s.next = (s.next + 1) % len(s.fds)
		if p := &s.fds[s.next]; p.Revents != 0 {
			r.FDs[r.N] = FD(p.Fd)
			r.N++
		}
	}
	return r
}

func (s *pollSet) Cheap() bool { return s.size.Load() <= cheapPoll }

func (s *pollSet) SetAlarm(d time.Duration) {
	if d == 0 {
		s.alarmAt.Store(0)
		return
	}
	at := time.Since(s.epoch) + d
	s.mu.Lock()
	defer s.mu.Unlock()
	// A later time can wait until the thread wakes for the earlier one.
	if s.alarmAt.Store(int64(at)); s.asleep && s.wakeAt == 0 {
		s.waker.Wake()
	}
}

func (s *pollSet) Run(serve func()) {
	var fds []pollFD
	for !s.stopped.Load() {
		serve()
		// Goroutines that serve has woken must not wait behind a thread that blocks.
		runtime.Gosched()
		s.mu.Lock()
		fds = append(append(fds[:0], newPollFD(s.waker.in, pollIn)), s.fds...)
		s.asleep, s.wakeAt = true, time.Duration(s.alarmAt.Load())
		timeout := -1
		if s.wakeAt != 0 {
			timeout = int(max(s.wakeAt-time.Since(s.epoch)+time.Millisecond-1, 0) / time.Millisecond)
		}
		s.mu.Unlock()
		if poll(fds, timeout) > 0 && fds[0].Revents != 0 {
			s.waker.clear()
		}
		s.mu.Lock()
		s.asleep = false
		s.mu.Unlock()
	}
}

func (s *pollSet) Stop() {
	s.stopped.Store(true)
	s.waker.Wake()
}

func (s *pollSet) Close() { s.waker.Close() }
