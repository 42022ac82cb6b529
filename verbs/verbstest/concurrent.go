package verbstest

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var concurrentTests = []test{
	{"PostersAndWaiters", postersAndWaiters},
	{"CloseRegionUnderWrites", closeUnderWrites},
	{"CloseQPUnderTraffic", func(f *fixture) { closeUnderTraffic(f, func(c *end) { f.close(c.qp, c.scq) }) }},
	{"CloseProviderUnderTraffic", func(f *fixture) { closeUnderTraffic(f, func(c *end) { f.close(c.provider) }) }},
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// Every completion must go to exactly one of the goroutines that wait.
func postersAndWaiters(f *fixture) {
	const workers, each = 4, 25
	c, s := f.pair()
	for id := range uint64(workers * each) {
		s.recv(id, nil)
	}
	var counts [2][workers * each]atomic.Int32
	var jobs []func() error
	for worker := range uint64(workers) {
		jobs = append(jobs, f.start(func() (err error) {
			for i := uint64(0); i < each && err == nil; i++ {
				_, err = c.qp.PostSend([]verbs.SendWR{{ID: worker*each + i}})
			}
			return err
		}))
		for side, cq := range []verbs.CQ{c.scq, s.rcq} {
			jobs = append(jobs, f.start(func() error {
				for range each {
					wc, err := waitOne(f.ctx, cq)
					if err != nil {
						return err
					}
					counts[side][wc.ID].Add(1)
				}
				return nil
			}))
		}
	}
	for _, wait := range jobs {
		f.ok(wait())
	}
	for side := range counts {
		for id := range counts[side] {
			f.equal(int32(1), counts[side][id].Load(), "completions of request %d", id)
		}
	}
}

// waitOne is safe on any goroutine. A failed completion is its error.
func waitOne(ctx context.Context, cq verbs.CQ) (verbs.Completion, error) {
	var wcs [1]verbs.Completion
	if _, err := cq.Wait(ctx, wcs[:]); err != nil {
		return wcs[0], err
	}
	return wcs[0], wcs[0].Err()
}

// hammer Writes to a region and Reads it back until that fails. It returns once
// the traffic is flowing, with what waits for the failure.
func hammer(c *end, target verbs.MR) (wait func() error) {
	f := c.f
	f.Helper()
	size := len(target.Bytes())
	wrs := []verbs.SendWR{
		{Op: verbs.OpWrite, SGL: whole(c.region(pattern(size, 1), 0)), Remote: target.Remote(), Flags: verbs.Unsignaled},
		{Op: verbs.OpRead, SGL: whole(c.region(make([]byte, size), writable)), Remote: target.Remote()},
	}
	flowing, stop := context.WithCancel(f.ctx)
	wait = f.start(func() error {
		defer stop()
		for {
			if _, err := c.qp.PostSend(wrs); err != nil {
				return err
			}
			if _, err := waitOne(f.ctx, c.scq); err != nil {
				return err
			}
			stop()
		}
	})
	<-flowing.Done()
	f.ok(c.qp.Err())
	return wait
}

func closeUnderWrites(f *fixture) {
	const size = 100 << 10
	c, s := f.pair()
	target := s.region(make([]byte, size), readWrite)
	memory := target.Bytes()
	failure := hammer(c, target)
	f.close(target)
	clear(memory)
	var failed *verbs.CompletionError
	require.ErrorAs(f, failure(), &failed)
	_ = s.ended()
	f.holds(make([]byte, size), memory, "a closed region")
}

func closeUnderTraffic(f *fixture, closeClient func(*end)) {
	c, s := f.pair()
	failure := hammer(c, s.alloc(100<<10))
	closeClient(c)
	var flushed *verbs.CompletionError
	if err := failure(); !errors.As(err, &flushed) {
		f.is(err, verbs.ErrClosed)
	}
	_ = s.ended()
}
