package emul

import "time"

// Ticks end holds, and find the sockets that callers have stopped polling. Callers
// who poll make the ticks themselves, and keep putting off the alarm that would
// wake the driver on their processor.
const (
	tickPeriod = 800 * time.Microsecond
	// alarmDelay is the longest that a socket goes unattended after a poll.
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
func (d *driver) tickDue() bool {
	last := d.lastTick.Load()
	return last != 0 && d.now() >= time.Duration(last)+tickPeriod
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
		d.setAlarm()
	}
}

// setAlarm ends a tick, and keeps the alarm set if any link needs it. d.mu is held.
func (d *driver) setAlarm() {
	if !d.users.enter() {
		return
	}
	defer d.users.leave()
	if len(d.attended) == 0 {
		d.lastTick.Store(0)
		d.alarmAt = 0
		d.alarm.Set(0)
		return
	}
	now := d.now()
	d.lastTick.Store(int64(now.Truncate(tickPeriod)))
	if at := now.Truncate(alarmPeriod) + alarmDelay; at != d.alarmAt {
		d.alarmAt = at
		d.alarm.Set(at - now)
	}
}

func (d *driver) tickIfDue() {
	if d.tickDue() {
		d.tick(false, false)
	}
}

// tick is for a caller or, if the alarm rang, for whoever saw that.
func (d *driver) tick(wait, rang bool) {
	if wait {
		d.tickMu.Lock()
	} else if !d.tickMu.TryLock() {
		return
	}
	defer d.tickMu.Unlock()
	if !d.tickDue() {
		return // another has just done it
	}
	defer d.rouse(nil) // last, so that a doze which begins meanwhile is ended or gets a tick
	d.mu.Lock()
	d.ticking, d.attended = d.attended, d.ticking[:0]
	d.mu.Unlock()
	crowdPolled, kept := d.crowdPolled.Swap(false), d.ticking[:0]
	for _, l := range d.ticking {
		keep := true // a link that is in use now is being looked after
		if l.q.mu.TryLock() {
			keep = l.tick(crowdPolled, rang)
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
	d.setAlarm()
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
