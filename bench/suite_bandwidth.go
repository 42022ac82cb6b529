package bench

import (
	"context"
	"time"
)

// probeInterval is the length of the stretches whose best is the peak.
const probeInterval = 100 * time.Millisecond

// A tally follows how many messages are known to have reached the peer.
type tally struct {
	began, at time.Duration
	messages  int64
	peak      float64 // messages a second
	// unconfirmed is set if a message counts as soon as it has completed here.
	unconfirmed bool
}

func newTally() tally {
	t := now()
	return tally{began: t, at: t}
}

// confirm notes that so many messages have arrived by now.
func (c *tally) confirm(messages int64) { c.confirmAt(now(), messages) }

func (c *tally) confirmAt(t time.Duration, messages int64) {
	// A short stretch, such as the last, would show jitter and not speed.
	if span := t - c.at; span >= probeInterval/2 {
		c.peak = max(c.peak, float64(messages-c.messages)/span.Seconds())
	}
	c.at, c.messages = t, messages
}

// A burster is the sending end of a bandwidth test.
type burster interface {
	// burst sends count messages on each connection, or stops at a time, and returns
	// once the peer has them. With probes, it also confirms them along the way.
	burst(ctx context.Context, count int64, until time.Duration, probes bool, c *tally) error
}

// bandwidth runs one size. Nothing is in flight when the clock starts or stops.
// On failure, res has what had been confirmed.
func (t *trial) bandwidth(ctx context.Context, b burster, warmup int, res *Result) error {
	tt, count := t.timetable(), int64(t.Iterations)
	t.goal.Store((int64(warmup) + count) * int64(t.QPs))
	unmeasured := func(count int64, until time.Duration) error {
		if count == 0 || now() >= until {
			return nil
		}
		return b.burst(ctx, count, until, false, new(tally))
	}
	var err error
	if t.Duration > 0 {
		count, err = forever, unmeasured(forever, tt.from)
	} else {
		err = unmeasured(int64(warmup), forever)
	}
	if err != nil {
		return err
	}
	c := newTally()
	err = b.burst(ctx, count, tt.to, !t.NoPeak, &c)
	res.Iterations, res.Unconfirmed = c.messages, c.unconfirmed
	res.setRates(c.messages, c.messages*int64(res.Size), c.at-c.began)
	if !t.NoPeak {
		res.PeakBytesPerSecond = max(c.peak*float64(res.Size), res.BytesPerSecond)
	}
	if err != nil || t.Duration == 0 {
		return err
	}
	// The peer may be measuring its own window, which ends a little later.
	return unmeasured(forever, tt.end)
}
