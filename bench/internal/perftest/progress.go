package perftest

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
)

// progress counts the messages of one size, for Config.OnProgress.
type progress struct{ done, goal atomic.Int64 }

// watch reports the progress of one size until stop is called.
func (p *progress) watch(cfg *Config, size int) (stop func()) {
	p.done.Store(0)
	p.goal.Store(0)
	if cfg.OnProgress == nil {
		return func() {}
	}
	var reporter sync.WaitGroup
	over, began := make(chan struct{}), clock.Now()
	reporter.Go(func() {
		tick := time.NewTicker(time.Second / 2)
		defer tick.Stop()
		for {
			select {
			case <-over:
				return
			case <-tick.C:
			}
			if cfg.Duration > 0 {
				cfg.OnProgress(size, min(float64(clock.Now()-began)/float64(cfg.Duration), 1))
			} else if goal := p.goal.Load(); goal > 0 {
				cfg.OnProgress(size, min(float64(p.done.Load())/float64(goal), 1))
			}
		}
	})
	return func() { close(over); reporter.Wait() }
}
