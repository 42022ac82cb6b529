package perftest

import (
	"context"
	"errors"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/verbs"
)

// An exchange is one end of a series of round trips.
type exchange interface {
	// post sends this end's next message.
	post() error
	// await returns once that message has left and the peer's next has come.
	await(ctx context.Context) error
	// drive polls the connection while nothing is due.
	drive() error
}

// A roundPlan is one size of a latency test.
type roundPlan struct {
	x            exchange
	warmup, last int64 // rounds, counted from 0
	times        schedule
}

// timeRounds times round trips. One reading of the clock ends a sample and starts
// the next, and the bookkeeping is done while the message is on its way. On
// failure, res has what was measured before.
func (t *side) timeRounds(ctx context.Context, r roundPlan, res *measure.Result) (err error) {
	var (
		start, first, final time.Duration
		took                = time.Duration(-1)
		pace                = pacer{rate: int64(t.cfg.Rate), sleeps: t.cfg.Events, began: clock.Now()}
	)
	record := func() {
		if took < 0 {
			return
		}
		t.recorder.Record(took)
		if res.Samples != nil {
			res.Samples = append(res.Samples, t.recorder.Microseconds(float64(took)))
		}
		took = -1
	}
	t.progress.goal.Store(r.last)
	start = clock.Now()
	marginEnd := start
	for i := int64(0); i < r.last && start < r.times.end; i++ {
		if pace.rate > 0 {
			start = pace.due(i)
			if err = pace.await(ctx, r.x, start); err != nil {
				break
			}
		}
		if t.cfg.Gap > 0 {
			if err = pace.await(ctx, r.x, clock.Now()+t.cfg.Gap); err != nil {
				break
			}
			start = clock.Now()
		}
		if err = ended(ctx); err != nil {
			break
		}
		if err = r.x.post(); err != nil {
			break
		}
		record()
		t.progress.done.Store(i)
		if err = r.x.await(ctx); err != nil {
			break
		}
		end := clock.Now()
		next := end
		if pace.rate > 0 { // so a round that was due in time is run, however late
			next = pace.due(i + 1)
		}
		if i >= r.warmup && start >= r.times.from && start < r.times.to {
			if t.recorder.Count() == 0 {
				first = start
			}
			took, final = end-start, max(end, next)
		} else if start < r.times.from {
			t.margin.Record(end - start)
			marginEnd = max(end, next)
		}
		start = next
	}
	record()
	if t.recorder.Count() == 0 && t.margin != nil && interrupted(ctx) {
		t.recorder, t.margin = t.margin, t.recorder
		first, final = pace.began, marginEnd
	}
	res.Iterations = t.recorder.Count()
	res.SetRates(res.Iterations, res.Iterations*int64(res.Size), final-first)
	return err
}

// answer is timeRounds for an end whose figures nobody needs.
func answer(ctx context.Context, r roundPlan) error {
	for range r.last {
		if err := r.x.post(); err != nil {
			return err
		}
		if err := r.x.await(ctx); err != nil {
			return err
		}
		if err := ended(ctx); err != nil {
			return err
		}
	}
	return nil
}

// latency runs one size. The end that does not lead receives the first message and
// sends the last, and between the two it does what the leader does.
func (t *side) latency(ctx context.Context, x exchange, leads bool, res *measure.Result) (err error) {
	r := roundPlan{x: x, warmup: int64(t.cfg.Warmup), last: int64(t.cfg.Warmup) + int64(t.cfg.Iterations)}
	// perftest answers just so many times, so the warm-up comes out of those. It is
	// never empty: perftest calibrates its clock while the first message waits.
	counted := t.ctl.Stock && !t.cfg.fetches() && t.cfg.Duration == 0
	if counted {
		r.warmup, r.last = int64(max(min(t.cfg.Warmup, t.cfg.Iterations/10), 1)), int64(t.cfg.Iterations)
	}
	if t.cfg.Duration > 0 {
		r.warmup, r.last = 0, forever
	}
	// The clock of a timed run starts when both ends are known to be running.
	if leads && t.cfg.Duration > 0 {
		err = x.post()
	}
	if err == nil && (!leads || t.cfg.Duration > 0) {
		err = x.await(ctx)
		r.last--
	}
	if err != nil {
		return err
	}
	r.times = t.cfg.schedule()
	timed, cancel := ctx, context.CancelFunc(func() {})
	switch {
	case t.ctl.Stock && !t.cfg.fetches():
		timed, cancel = r.times.limit(ctx, 0, errTimeUp)
	case t.cfg.client:
		timed, cancel = r.times.limit(ctx, overtime, ErrOvertime)
	}
	defer cancel()
	if t.cfg.client || t.ctl.Stock || t.cfg.KeepSamples {
		if !t.cfg.client {
			t.cfg.Rate, t.cfg.Gap = 0, 0 // the client sets the pace
		}
		err = t.timeRounds(timed, r, res)
	} else {
		err = answer(timed, r)
	}
	// perftest's clock may run out a little before ours.
	closedOnTime := t.ctl.Stock && (errors.Is(err, verbs.ErrDisconnected) || unanswered(err)) && clock.Now() > r.times.end-time.Second/2
	switch {
	case errors.Is(err, errTimeUp) || closedOnTime:
		return nil
	case err == nil && !leads && t.cfg.Duration == 0:
		err = x.post()
	}
	if err == nil && counted {
		res.Iterations = int64(t.cfg.Iterations)
	}
	return err
}

// A pacer spaces round trips evenly.
type pacer struct {
	rate   int64
	sleeps bool
	began  time.Duration
	timer  *time.Timer
}

// due is when round i should start.
func (p *pacer) due(i int64) time.Duration {
	return p.began + time.Duration(i/p.rate*1e9+i%p.rate*1e9/p.rate)
}

// await returns at the time due.
func (p *pacer) await(ctx context.Context, x exchange, due time.Duration) error {
	const (
		timerSlack = 2 * time.Millisecond // Go's timers fire about 1 ms late
		pollCost   = 3 * time.Microsecond
	)
	if pause := due - clock.Now() - timerSlack; p.sleeps && pause > 0 {
		if p.timer == nil {
			p.timer = time.NewTimer(pause)
		}
		p.timer.Reset(pause)
		select {
		case <-p.timer.C:
		case <-ctx.Done():
		}
	}
	for n := 1; due-clock.Now() > pollCost; n++ {
		if err := idle(ctx, n); err != nil {
			return err
		}
		if err := x.drive(); err != nil {
			return err
		}
	}
	for n := 0; clock.Now() < due && n < 1000; n++ { // bounded, for a clock that stands still
	}
	return nil
}
