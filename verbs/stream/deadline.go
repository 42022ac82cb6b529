package stream

import (
	"context"
	"os"
	"sync"
	"time"
)

// A deadline is a context for one direction's calls, which ends at a time that
// can be moved. It makes a new one only when it is set after the last has ended.
type deadline struct {
	mu      sync.Mutex
	ctx     context.Context
	cancel  context.CancelFunc
	when    time.Time
	timer   *time.Timer
	stopped bool
}

func (d *deadline) renew() {
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.ctx.Done() // makes its channel now, and not in a Read or Write
}

// context returns what to wait with, or os.ErrDeadlineExceeded.
func (d *deadline) context() (context.Context, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return nil, os.ErrDeadlineExceeded
	}
	return d.ctx, nil
}

func (d *deadline) set(when time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopped {
		return
	}
	d.when = when
	d.stopTimer()
	left := time.Until(when)
	if !when.IsZero() && left <= 0 {
		d.cancel()
		return
	}
	if d.ctx.Err() != nil {
		d.renew()
	}
	switch {
	case when.IsZero():
	case d.timer == nil:
		d.timer = time.AfterFunc(left, d.expire)
	default:
		d.timer.Reset(left)
	}
}

func (d *deadline) expire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	// The deadline may have moved while this call waited for the lock.
	if d.when.IsZero() || d.stopped {
		return
	}
	if left := time.Until(d.when); left > 0 {
		d.timer.Reset(left)
		return
	}
	d.cancel()
}

// stop ends the context for good, which wakes the calls that wait with it.
func (d *deadline) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	d.stopTimer()
	d.cancel()
}

func (d *deadline) stopTimer() {
	if d.timer != nil {
		d.timer.Stop()
	}
}
