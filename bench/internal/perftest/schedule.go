package perftest

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
)

// A schedule says when a run measures and when it ends.
type schedule struct{ from, to, end time.Duration }

// schedule starts the run's clock. A run that counts has no times to keep.
func (c *Config) schedule() schedule {
	if c.Duration == 0 {
		return schedule{-forever, forever, forever}
	}
	start, warmup := clock.Now(), c.Margin
	if warmup == 0 && c.Warmup == 0 {
		warmup = min(c.Duration/10, 100*time.Millisecond)
	}
	return schedule{start + warmup, start + c.Duration - c.Margin, start + c.Duration}
}

// limit returns a context that ends with cause, so much later than the run does.
func (times schedule) limit(ctx context.Context, later time.Duration, cause error) (context.Context, context.CancelFunc) {
	if times.end == forever {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, times.end+later-clock.Now(), cause)
}

// interrupted reports whether ctx was canceled, and did not run out of time.
func interrupted(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// afterward returns a context that ends a little after ctx does, which leaves an
// interrupted run the time to learn what has arrived.
func afterward(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(Grace / 2):
			cancel(context.Cause(ctx))
		case <-later.Done():
		}
	})
	return later, func() { stop(); cancel(nil) }
}

// idle is what a spinning loop does after its nth empty turn. It yields rarely,
// since that can wake another thread, but both ends may have to share one.
func idle(ctx context.Context, n int) error {
	if n%1024 == 0 {
		runtime.Gosched()
	}
	return ended(ctx)
}

// ended is context.Cause at the cost of an atomic load.
func ended(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	return context.Cause(ctx)
}
