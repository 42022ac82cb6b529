package perftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/bench/internal/measure"
)

// On UC and UD a message completes whether or not it arrives, and none is sent again.
// One counts as lost after a silence of this length.
const (
	// lossWait is for a message that is known to have left.
	lossWait = time.Second
	// answerWait is for one that the peer may have yet to send.
	answerWait = 5 * time.Second
)

// ErrLost means that a test could not go on without a message that did not arrive.
var ErrLost = errors.New("UC and UD (-c) do not send a lost message again")

func noneArrived(sent int64) error {
	return fmt.Errorf("none of %d messages arrived, so check the GIDs (-x) and the MTU (-m): %w", sent, ErrLost)
}

var errPeerHasSent = errors.New("the peer has sent all its messages")

// A tally is what one end did, or saw the other do, in a round.
type tally struct {
	Messages int64
	Took     time.Duration // from the start of the round to its last message
}

func (s *stream) swapTallies(ctx context.Context, mine tally) (theirs tally, err error) {
	if err = s.set.ctl.Swap(ctx, mine, &theirs); err == nil && (theirs.Messages < 0 || theirs.Took < 0) {
		err = fmt.Errorf("%w: it counted %d messages in %v", control.ErrOutOfStep, theirs.Messages, theirs.Took)
	}
	return theirs, err
}

// runCounted runs one size between two iwarp ends, of which the receiver counts what
// arrives. Both take a round to warm up, and then one that is measured.
func (s *stream) runCounted(ctx context.Context, res *measure.Result) error {
	warmup, count := int64(max(s.cfg.Warmup, 0)), int64(s.cfg.Iterations)
	warmupTime, measuredTime := time.Duration(forever), time.Duration(forever)
	s.side.progress.goal.Store((warmup + count) * int64(len(s.set.conns)))
	if s.cfg.Duration > 0 {
		times := s.cfg.schedule()
		warmup, count = forever, forever
		warmupTime, measuredTime = times.from-(times.end-s.cfg.Duration), times.to-times.from
	}
	var err error
	margin := *res
	if warmup > 0 && warmupTime > 0 {
		err = s.round(ctx, warmup, warmupTime, &margin)
	}
	if err == nil {
		err = s.round(ctx, count, measuredTime, res)
	}
	if res.Iterations == 0 && s.cfg.Duration > 0 && interrupted(ctx) {
		*res = margin
	}
	return err
}

// round sends count messages on each connection, or for a time, if this end is one that
// sends. Meanwhile it takes the peer's. res gets the figures of ours that arrived.
func (s *stream) round(ctx context.Context, count int64, length time.Duration, res *measure.Result) (err error) {
	later, cancel := afterward(ctx)
	defer cancel()
	var sent, received tally
	began, before, arrivedBefore := clock.Now(), s.sent, s.arrived
	if s.cfg.client || s.cfg.Bidirectional {
		c := newDeliveries()
		if err = s.burst(ctx, count, began+min(length, forever-began), false, &c); err != nil && !interrupted(ctx) {
			return err
		}
		sent = tally{s.sent - before, clock.Now() - began}
	}
	due, err := s.receiveUntilSent(later, sent)
	if err == nil {
		err = s.awaitArrivals(later, arrivedBefore+due.Messages, lossWait)
	}
	if err != nil {
		return err
	}
	if s.arrived > arrivedBefore {
		received = tally{s.arrived - arrivedBefore, s.lastArrival - began}
	}
	delivered, err := s.swapTallies(later, received)
	switch {
	case err != nil:
		return err
	case sent.Messages > 0 && delivered.Messages == 0:
		return noneArrived(sent.Messages)
	case due.Messages > 0 && received.Messages == 0:
		return noneArrived(due.Messages)
	}
	res.Iterations = min(delivered.Messages, sent.Messages) // one of the last round may have come late
	res.Lost = sent.Messages - res.Iterations
	// The ends start a moment apart, and the earlier one's time is the longer.
	res.SetRates(res.Iterations, res.Iterations*int64(s.size), max(sent.Took, delivered.Took))
	if !s.cfg.NoPeak {
		res.PeakBytesPerSecond = res.BytesPerSecond
	}
	return ended(ctx)
}

// receiveUntilSent takes messages until the peer says how many it has sent.
func (s *stream) receiveUntilSent(ctx context.Context, sent tally) (due tally, err error) {
	receiving, stop := context.WithCancelCause(ctx)
	var swap sync.WaitGroup
	swap.Go(func() {
		var err error
		due, err = s.swapTallies(receiving, sent)
		stop(cmp.Or(err, errPeerHasSent))
	})
	for err == nil {
		err = s.poll(receiving, s.cfg.Events || s.cfg.client && !s.cfg.Bidirectional)
	}
	stop(nil)
	if swap.Wait(); errors.Is(err, errPeerHasSent) {
		err = nil
	}
	return due, err
}

// awaitArrivals returns once so many messages have come in all, or none for a while.
func (s *stream) awaitArrivals(ctx context.Context, total int64, patience time.Duration) error {
	for began := clock.Now(); s.arrived < total; {
		// The clock is read first, so that a pause of this process is not taken for silence.
		left, before := max(began, s.lastArrival)+patience-clock.Now(), s.arrived
		if err := s.pollUntil(ctx, s.cfg.Events && left > 0, left); err != nil || left <= 0 && s.arrived == before {
			return err
		}
		s.side.progress.done.Store(s.arrived)
	}
	return nil
}

// receiveFromPerftest takes those of the expected messages that arrive.
func (s *stream) receiveFromPerftest(ctx context.Context, expected int64, res *measure.Result) error {
	began := clock.Now()
	if err := s.awaitArrivals(ctx, expected, answerWait); err != nil {
		return err
	}
	if s.arrived == 0 {
		return noneArrived(expected)
	}
	res.Iterations, res.Lost = s.arrived, max(expected-s.arrived, 0)
	res.SetRates(s.arrived, s.arrived*int64(s.size), s.lastArrival-began)
	return nil
}

// A watchedExchange shows to another goroutine when it is waiting.
type watchedExchange struct {
	exchange
	waits atomic.Int64 // odd during await
}

func (x *watchedExchange) await(ctx context.Context) error {
	x.waits.Add(1)
	defer x.waits.Add(1)
	return x.exchange.await(ctx)
}

// watchAnswers returns a context that ends if x waits too long for one message. It costs
// a round trip no timer.
func watchAnswers(ctx context.Context, x exchange, limit time.Duration) (_ context.Context, _ exchange, stop func()) {
	const looks = 10
	ctx, fail := context.WithCancelCause(ctx)
	watched := &watchedExchange{exchange: x}
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for last, unchanged := int64(0), 0; unchanged < looks; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(limit / looks):
			}
			if now := watched.waits.Load(); now == last && now%2 == 1 {
				unchanged++
			} else {
				last, unchanged = now, 0
			}
		}
		fail(fmt.Errorf("no answer came for %v, after %d that did: %w", limit, watched.waits.Load()/2, ErrLost))
	})
	return ctx, watched, func() { fail(nil); watcher.Wait() }
}
