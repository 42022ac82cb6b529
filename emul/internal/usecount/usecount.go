// Package usecount counts brief uses of something, so that closing it can wait
// them out. Unlike a read lock, starting a use never waits, so any number can be
// held in any order.
package usecount

import (
	"runtime"
	"sync/atomic"
)

// A Count is open, and has no users, in its zero value.
type Count struct{ state atomic.Int32 }

const closed = 1 << 30

// Enter starts a use, unless Close has been called.
func (c *Count) Enter() bool {
	for {
		s := c.state.Load()
		if s&closed != 0 {
			return false
		}
		if c.state.CompareAndSwap(s, s+1) {
			return true
		}
	}
}

// Leave ends a use.
func (c *Count) Leave() { c.state.Add(-1) }

// Close refuses new users and waits for the present ones, who must not block.
func (c *Count) Close() {
	c.state.Or(closed)
	c.Wait()
}

// Wait returns when nobody is using it.
func (c *Count) Wait() {
	for c.state.Load()&^closed != 0 {
		runtime.Gosched()
	}
}
