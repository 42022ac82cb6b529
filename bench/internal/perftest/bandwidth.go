package perftest

import (
	"context"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/measure"
)

// probeInterval is the length of the stretches whose best is the peak.
const probeInterval = 100 * time.Millisecond

// deliveries counts the messages that are known to have reached the peer.
type deliveries struct {
	began, at time.Duration
	messages  int64
	peak      float64 // messages a second
	// unconfirmed is set if a message counts as soon as it has completed here.
	unconfirmed bool
}

func newDeliveries() deliveries {
	t := clock.Now()
	return deliveries{began: t, at: t}
}

// confirm notes that so many messages have arrived by now.
func (c *deliveries) confirm(messages int64) { c.confirmAt(clock.Now(), messages) }

func (c *deliveries) confirmAt(t time.Duration, messages int64) {
	// A short stretch, such as the last, would show jitter and not speed.
	if span := t - c.at; span >= probeInterval/2 {
		c.peak = max(c.peak, float64(messages-c.messages)/span.Seconds())
	}
	c.at, c.messages = t, messages
}

// A sender is the sending end of a bandwidth test.
type sender interface {
	// burst sends count messages on each connection, or stops at a time, and returns
	// once the peer has them. With probes, it also confirms them along the way.
	burst(ctx context.Context, count int64, until time.Duration, probes bool, c *deliveries) error
}

// bandwidth runs one size. Nothing is in flight when the clock starts or stops.
// On failure, res has what had been confirmed. If an interruption comes before any
// of that, it has the figures of the first margin.
func (t *side) bandwidth(ctx context.Context, b sender, warmup int, res *measure.Result) (err error) {
	times, count := t.cfg.schedule(), int64(t.cfg.Iterations)
	t.progress.goal.Store((int64(warmup) + count) * int64(t.cfg.QPs))
	burst := func(count int64, until time.Duration, probes bool) (deliveries, error) {
		c := newDeliveries()
		if count == 0 || clock.Now() >= until {
			return c, nil
		}
		err := b.burst(ctx, count, until, probes, &c)
		return c, err
	}
	var margin, c deliveries
	if t.cfg.Duration > 0 {
		count = forever
		margin, err = burst(forever, times.from, !t.cfg.NoPeak)
	} else {
		_, err = burst(int64(warmup), forever, false)
	}
	if err == nil {
		c = newDeliveries()
		err = b.burst(ctx, count, times.to, !t.cfg.NoPeak, &c)
	}
	if c.messages == 0 && interrupted(ctx) {
		c = margin
	}
	res.Iterations, res.Unconfirmed = c.messages, c.unconfirmed
	res.SetRates(c.messages, c.messages*int64(res.Size), c.at-c.began)
	if !t.cfg.NoPeak {
		res.PeakBytesPerSecond = max(c.peak*float64(res.Size), res.BytesPerSecond)
	}
	if err == nil && t.cfg.Duration > 0 {
		// The peer may be measuring its own window, which ends a little later.
		_, err = burst(forever, times.end, false)
	}
	return err
}
