package bench

import (
	"context"
	"errors"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// An exchange is one end of a series of round trips.
type exchange interface {
	// post sends this end's next message.
	post() error
	// await returns once that message has left and the peer's next has come.
	await(ctx context.Context) error
	// drive keeps the connection attended while nothing is due.
	drive() error
}

// A rally is the plan of one size of a latency test.
type rally struct {
	x            exchange
	warmup, last int64 // rounds, counted from 0
	timetable
}

// measure times round trips. One reading of the clock ends a sample and starts
// the next, and the bookkeeping is done while the message is on its way. On
// failure, res has what was measured before.
func (t *trial) measure(ctx context.Context, r rally, res *Result) (err error) {
	var (
		start, first, final time.Duration
		took                = time.Duration(-1)
		pace                = pacer{rate: int64(t.Rate), sleeps: t.Events, began: now()}
	)
	book := func() {
		if took < 0 {
			return
		}
		t.recorder.record(took)
		if res.Samples != nil {
			res.Samples = append(res.Samples, t.recorder.microseconds(float64(took)))
		}
		took = -1
	}
	t.goal.Store(r.last)
	start = now()
	for i := int64(0); i < r.last && start < r.end; i++ {
		if pace.rate > 0 {
			start = pace.due(i)
			if err = pace.await(ctx, r.x, start); err != nil {
				break
			}
		}
		if err = ended(ctx); err != nil {
			break
		}
		if err = r.x.post(); err != nil {
			break
		}
		book()
		t.done.Store(i)
		if err = r.x.await(ctx); err != nil {
			break
		}
		end := now()
		next := end
		if pace.rate > 0 { // so a round that was due in time is played, however late
			next = pace.due(i + 1)
		}
		if i >= r.warmup && start >= r.from && start < r.to {
			if t.recorder.count == 0 {
				first = start
			}
			took, final = end-start, max(end, next)
		}
		start = next
	}
	book()
	res.Iterations = t.recorder.count
	res.setRates(res.Iterations, res.Iterations*int64(res.Size), final-first)
	return err
}

// answer is measure for an end whose figures nobody needs.
func answer(ctx context.Context, r rally) error {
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

// latency runs one size. The end that does not lead hears the first message and
// has the last word, and between the two it plays as the leader does.
func (t *trial) latency(ctx context.Context, x exchange, leads bool, res *Result) (err error) {
	r := rally{x: x, warmup: int64(t.Warmup), last: int64(t.Warmup) + int64(t.Iterations)}
	// perftest answers just so many times, so the warm-up comes out of those. It is
	// never empty: perftest calibrates its clock while the first message waits.
	counted := t.ctl.Stock && !t.Test.fetches() && t.Duration == 0
	if counted {
		r.warmup, r.last = int64(max(min(t.Warmup, t.Iterations/10), 1)), int64(t.Iterations)
	}
	if t.Duration > 0 {
		r.warmup, r.last = 0, forever
	}
	// The clock of a timed run starts when both ends are known to be running.
	if leads && t.Duration > 0 {
		err = x.post()
	}
	if err == nil && (!leads || t.Duration > 0) {
		err = x.await(ctx)
		r.last--
	}
	if err != nil {
		return err
	}
	r.timetable = t.timetable()
	timed, cancel := ctx, context.CancelFunc(func() {})
	switch {
	case t.ctl.Stock && !t.Test.fetches():
		timed, cancel = r.limit(ctx, 0, errTimeUp)
	case t.client:
		timed, cancel = r.limit(ctx, overtime, errOvertime)
	}
	defer cancel()
	if t.client || t.ctl.Stock || t.KeepSamples {
		if !t.client {
			t.Rate = 0 // the client sets the pace
		}
		err = t.measure(timed, r, res)
	} else {
		err = answer(timed, r)
	}
	// perftest's clock may run out a little before ours.
	closedOnTime := t.ctl.Stock && errors.Is(err, verbs.ErrDisconnected) && now() > r.end-time.Second/2
	switch {
	case errors.Is(err, errTimeUp) || closedOnTime:
		return nil
	case err == nil && !leads && t.Duration == 0:
		err = x.post()
	}
	if err == nil && counted {
		res.Iterations = int64(t.Iterations)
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
	if nap := due - now() - timerSlack; p.sleeps && nap > 0 {
		if p.timer == nil {
			p.timer = time.NewTimer(nap)
		}
		p.timer.Reset(nap)
		select {
		case <-p.timer.C:
		case <-ctx.Done():
		}
	}
	for n := 1; due-now() > pollCost; n++ {
		if err := idle(ctx, n); err != nil {
			return err
		}
		if err := x.drive(); err != nil {
			return err
		}
	}
	for n := 0; now() < due && n < 1000; n++ { // bounded, for a clock that stands still
	}
	return nil
}

// runSize runs one size with its meter and progress. The result is valid on
// failure too.
func (t *trial) runSize(size int, run func(*Result) error) (Result, error) {
	res := Result{Size: size}
	if t.KeepSamples {
		res.Samples = make([]float64, 0, t.Iterations)
	}
	if t.recorder != nil {
		t.recorder.reset()
	}
	stop := t.watch(size)
	meter := startMeter()
	err := run(&res)
	meter.stop(&res)
	stop()
	if t.recorder != nil {
		t.recorder.fill(&res)
	}
	return res, err
}
