// Package poller lets the callers of a connection share a CQ with no goroutine
// of its own: whoever is blocked polls for everybody. A goroutine that slept on
// the CQ would keep the emulator's socket from the callers, who read it faster.
package poller

import (
	"context"
	"slices"
	"sync"
)

// A CQ is a verbs.CQ, which this package cannot name because verbs imports it.
type CQ[C any] interface {
	Poll(wcs []C) (int, error)
	Wait(ctx context.Context, wcs []C) (int, error)
}

// A Poller has one caller at a time take completions. Its methods are called
// with Mutex held, and release it meanwhile. A caller must act on what it took
// before it next releases Mutex, since that is when the others look again.
type Poller[C any] struct {
	CQ    CQ[C]
	Mutex *sync.Mutex

	busy           bool
	waiting, spare []chan struct{}
}

// Busy reports whether a caller is taking completions.
func (p *Poller[C]) Busy() bool { return p.busy }

// Poll is CQ.Poll, but takes nothing while another caller is taking.
func (p *Poller[C]) Poll(wcs []C) (int, error) {
	if p.busy {
		return 0, nil
	}
	p.enter()
	defer p.leave()
	return p.CQ.Poll(wcs)
}

// Wait is CQ.Wait. While another caller is taking, it waits for that one to
// finish instead, and returns 0.
func (p *Poller[C]) Wait(ctx context.Context, wcs []C) (int, error) {
	if p.busy {
		return 0, p.follow(ctx)
	}
	p.enter()
	defer p.leave()
	return p.CQ.Wait(ctx, wcs)
}

func (p *Poller[C]) enter() {
	p.busy = true
	p.Mutex.Unlock()
}

func (p *Poller[C]) leave() {
	p.Mutex.Lock()
	p.busy = false
	for _, wake := range p.waiting {
		wake <- struct{}{}
	}
	p.waiting = p.waiting[:0]
}

func (p *Poller[C]) follow(ctx context.Context) (err error) {
	var wake chan struct{}
	if n := len(p.spare); n > 0 {
		wake, p.spare = p.spare[n-1], p.spare[:n-1]
	} else {
		wake = make(chan struct{}, 1)
	}
	p.waiting = append(p.waiting, wake)
	p.Mutex.Unlock()
	select {
	case <-wake:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	p.Mutex.Lock()
	if i := slices.Index(p.waiting, wake); i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
	} else if err != nil {
		<-wake // it came as ctx ended
	}
	p.spare = append(p.spare, wake)
	return err
}
