package progress

import "time"

// A tick writes held posts, and gives the driver the sockets that callers have
// stopped polling. Callers who poll make the ticks themselves, and each second one
// postpones a timer, the alarm. If polling stops, the alarm wakes the driver.
const (
	tickPeriod = 800 * time.Microsecond
	// alarmDelay is the longest that a socket goes unscheduled after a poll.
	alarmDelay = 1900 * time.Microsecond
	// alarmPeriod is how often the alarm is moved, which can cost microseconds.
	alarmPeriod = 2 * tickPeriod
)

// tickEpoch is a moment ago, on a grid that all of a host's processes share. Two
// that talk then move their alarms at once, and delay one message, not two.
func tickEpoch() time.Time {
	now := time.Now()
	return now.Add(-alarmPeriod - time.Duration(now.UnixNano())%alarmPeriod)
}

// tickDue reports whether a tick period has begun since the last tick.
func (e *Engine) tickDue() bool {
	last := e.lastTick.Load()
	return last != 0 && e.now() >= time.Duration(last)+tickPeriod
}

// scheduleTick has the socket ticked until it says that it needs no more.
func (e *Engine) scheduleTick(s *Socket) {
	if s.scheduled {
		return
	}
	s.scheduled = true
	e.mu.Lock()
	defer e.mu.Unlock()
	e.scheduled = append(e.scheduled, s)
	if e.lastTick.Load() == 0 {
		e.setAlarm()
	}
}

// setAlarm ends a tick, and keeps the alarm set if any socket needs it. e.mu is held.
func (e *Engine) setAlarm() {
	if !e.users.Enter() {
		return
	}
	defer e.users.Leave()
	if len(e.scheduled) == 0 {
		e.lastTick.Store(0)
		e.alarmAt = 0
		e.idleSet.SetAlarm(0)
		return
	}
	now := e.now()
	e.lastTick.Store(int64(now.Truncate(tickPeriod)))
	if at := now.Truncate(alarmPeriod) + alarmDelay; at != e.alarmAt {
		e.alarmAt = at
		e.idleSet.SetAlarm(at - now)
	}
}

func (e *Engine) tickIfDue() {
	if e.tickDue() {
		e.tick(false, false)
	}
}

// tick is for a caller or, if the alarm rang, for whoever saw that.
func (e *Engine) tick(wait, rang bool) {
	if wait {
		e.tickMu.Lock()
	} else if !e.tickMu.TryLock() {
		return
	}
	defer e.tickMu.Unlock()
	if !e.tickDue() {
		return // another has just done it
	}
	defer e.unblock(nil) // last, so that a blockOnSocket which begins meanwhile is ended or gets a tick
	e.mu.Lock()
	e.ticking, e.scheduled = e.scheduled, e.ticking[:0]
	e.mu.Unlock()
	polledSetHit, kept := e.polledSetHit.Swap(false), e.ticking[:0]
	for _, s := range e.ticking {
		keep := true // a socket that is in use now is being looked after
		if s.mu.mu.TryLock() {
			keep = s.tick(polledSetHit, rang)
			s.mu.Unlock()
		}
		if keep {
			kept = append(kept, s)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.scheduled = append(e.scheduled, kept...)
	clear(e.ticking)
	e.setAlarm()
}

// eachScheduled calls f, which may lock its handler, for each scheduled socket.
func (e *Engine) eachScheduled(f func(*Socket)) {
	e.tickMu.Lock()
	defer e.tickMu.Unlock()
	e.mu.Lock()
	e.ticking = append(e.ticking[:0], e.scheduled...)
	e.mu.Unlock()
	for _, s := range e.ticking {
		f(s)
	}
	clear(e.ticking)
}
