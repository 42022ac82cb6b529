package progress

import (
	"slices"

	"github.com/goiwarp/iwarp/internal/sock"
)

// What follows needs the handler's lock, except for moveTo.

func (s *Socket) ownedByCallers() bool {
	return s.owner == ownedDirectly || s.owner == ownedInPolledSet
}

// awaited reports whether someone sleeps on one of the socket's groups.
func (s *Socket) awaited() bool {
	for _, m := range s.groups {
		if m.sleepers.Load() > 0 {
			return true
		}
	}
	return false
}

// update has the socket watched for what its handler wants, in its owner's set.
func (s *Socket) update() {
	want := s.want
	if s.Direct() || s.closed {
		want = 0
	}
	if err := s.watch(want); err != nil {
		s.handler.Fail(err)
	}
}

func (s *Socket) watch(want sock.Events) error {
	set := s.e.idleSet
	if s.owner == ownedInPolledSet {
		set = s.e.polledSet
	}
	if set != s.set && s.watched != 0 {
		if err := s.set.Watch(s.fd, s.watched, 0); err != nil {
			return err
		}
		s.watched = 0
	}
	err := set.Watch(s.fd, s.watched, want)
	if s.set = set; err == nil {
		s.watched = want
	}
	return err
}

// moveTo changes the way in which the driver owns the socket, unless callers have
// claimed it meanwhile.
func (s *Socket) moveTo(from, to owner) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner != from {
		return false
	}
	if s.owner = to; to == ownedByDriver {
		s.handler.Trim()
	}
	s.update()
	return true
}

// claim takes the socket from the driver for the callers who poll.
func (s *Socket) claim() {
	if s.closed || s.owner == ownedDirectly || s.awaited() {
		return
	}
	full := slices.IndexFunc(s.groups, func(m membership) bool { return !m.addDirect(s) })
	for _, m := range s.groups[:max(full, 0)] {
		m.removeDirect(s)
	}
	switch {
	case full < 0:
		s.countInPolledSet(-1)
		s.owner = ownedDirectly
	case s.owner == ownedInPolledSet:
		return
	default:
		s.owner = ownedInPolledSet
		s.countInPolledSet(+1)
	}
	s.stats.Claims++
	s.polled = true
	s.e.scheduleTick(s)
	s.update()
}

func (s *Socket) countInPolledSet(delta int32) {
	if s.owner == ownedInPolledSet {
		for _, m := range s.groups {
			m.inPolledSet.Add(delta)
		}
	}
}

// disown takes the socket from the callers.
func (s *Socket) disown() {
	s.countInPolledSet(-1)
	for _, m := range s.groups {
		m.removeDirect(s)
	}
	s.owner, s.peeks = ownedByDriver, 0
}

// handBack returns the socket to the driver, which sees at once what is waiting in it.
func (s *Socket) handBack() {
	if s.ownedByCallers() {
		s.disown()
		s.handler.Trim()
		s.update()
	}
}

// tick reports whether the socket needs more ticks. If the alarm rang, nobody has
// polled for a while, whatever they did after the last tick.
func (s *Socket) tick(polledSetHit, rang bool) bool {
	if s.holding {
		s.Flush()
	}
	polled := s.polled || s.owner == ownedInPolledSet && polledSetHit
	s.polled = false
	s.quiet = min(s.quiet, quietTicks) + 1
	switch {
	case !s.ownedByCallers():
	case !polled || rang:
		s.stats.Takeovers++
		s.takenOver = s.e.now()
		s.handBack()
		for _, m := range s.groups {
			m.empties.Store(0)
			m.latest.Store(s)
		}
	case s.quiet > quietTicks && slices.ContainsFunc(s.groups, func(m membership) bool { return m.claimed() > 1 }):
		s.handBack()
	case s.quiet == 1:
		s.claim() // it may now be read directly
	}
	s.scheduled = s.ownedByCallers()
	return s.scheduled
}
