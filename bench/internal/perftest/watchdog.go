package perftest

import (
	"context"
	"sync"
	"time"
)

// Grace is how long the last messages on one connection may trail the close of
// another.
const Grace = 2 * time.Second

// A watchdog ends a context a little after any of its endpoints does. A flushed
// completion usually tells sooner, but an SRQ has none, and a listener waits for ever.
type watchdog struct {
	abort    context.CancelCauseFunc
	over     <-chan struct{}
	watchers sync.WaitGroup
}

func newWatchdog(ctx context.Context) (context.Context, *watchdog) {
	ctx, abort := context.WithCancelCause(ctx)
	return ctx, &watchdog{abort: abort, over: ctx.Done()}
}

// An ending is a connection that tells when it has ended, and why.
type ending interface {
	Done() <-chan struct{}
	Err() error
}

func (w *watchdog) watch(ep ending) {
	w.watchers.Go(func() {
		select {
		case <-ep.Done():
		case <-w.over:
			return
		}
		select {
		case <-time.After(Grace):
			w.abort(ep.Err())
		case <-w.over:
		}
	})
}

func (w *watchdog) stop() {
	w.abort(nil)
	w.watchers.Wait()
}
