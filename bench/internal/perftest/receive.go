package perftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/measure"
)

// receive sends nothing, and runs until the expected messages have come or time is up.
func (s *stream) receive(ctx context.Context, expected int64, res *measure.Result) error {
	if s.cfg.Duration == 0 {
		s.side.progress.goal.Store(expected)
		if s.cfg.unreliable() {
			return s.receiveFromPerftest(ctx, expected, res)
		}
		began := clock.Now()
		for s.arrived < expected {
			if err := s.poll(ctx, s.cfg.Events); err != nil {
				return err
			}
			s.side.progress.done.Store(s.arrived)
		}
		if s.set.ctl.Stock {
			res.Iterations = expected
			res.SetRates(expected, expected*int64(s.size), clock.Now()-began)
		}
		return nil
	}
	if s.cfg.unreliable() && !s.cfg.Endless {
		if err := s.awaitArrivals(ctx, 1, answerWait); err != nil || s.arrived == 0 {
			return cmp.Or(err, fmt.Errorf("no message came for %v: %w", answerWait, ErrLost))
		}
	}
	for s.arrived == 0 && !s.cfg.Endless {
		if err := s.poll(ctx, s.cfg.Events); err != nil {
			return err
		}
	}
	times, began, first := s.cfg.schedule(), clock.Now(), s.arrived
	timed, cancel := times.limit(ctx, 0, errTimeUp)
	defer cancel()
	var err error
	for err == nil {
		before := s.arrived
		if err = s.poll(timed, s.cfg.Events); s.arrived > before {
			if t := clock.Now(); t >= times.from && t < times.to {
				res.Iterations += s.arrived - before
			}
		}
	}
	measured := min(clock.Now(), times.to) - times.from
	if res.Iterations == 0 && interrupted(ctx) { // in the first margin
		res.Iterations, measured = s.arrived-first, clock.Now()-began
	}
	res.SetRates(res.Iterations, res.Iterations*int64(s.size), max(measured, 0))
	if errors.Is(err, errTimeUp) {
		return nil
	}
	return err
}

// drain takes the messages that came after this end's time was up, which would
// otherwise count toward the next size. They must all have arrived.
func (s *stream) drain(ctx context.Context) (err error) {
	for s.turn = 0; s.turn == 0 && err == nil; {
		err = s.poll(ctx, false)
	}
	return err
}
