//go:build ibverbs

package ibv

import (
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/goiwarp/iwarp/verbs"
)

// A ledger records the requests of one work queue. The device knows them only
// by their sequence numbers. It is what lets the backend flush the work that a
// device forgets, and know when a queue has drained.
//
// One poster and one poller use it at once, each under its own lock.
type ledger struct {
	slots []slot // a power of two
	depth uint64

	posted atomic.Uint64 // requests recorded
	freed  atomic.Uint64 // requests whose slots can be used again

	// The poller's.
	tail    uint64 // every request before it has finished
	newest  uint64 // one past the last request that completed
	failed  uint64 // the first request that failed
	stopped uint64 // the first request that the device was not given
	swept   uint64
}

type slot struct {
	id       uint64
	op       verbs.Opcode
	signaled bool
	done     bool
}

func (l *ledger) init(depth int) {
	l.slots = make([]slot, 1<<bits.Len(uint(max(depth, 1)-1)))
	l.depth = uint64(depth)
	l.failed, l.stopped = math.MaxUint64, math.MaxUint64
}

// reset drops the unfinished requests. The numbers go on, so that a completion
// which comes late is known for one. It needs both locks.
func (l *ledger) reset() {
	next := l.posted.Load()
	l.freed.Store(next)
	l.tail, l.newest, l.swept = next, next, next
	l.failed, l.stopped = math.MaxUint64, math.MaxUint64
}

func (l *ledger) slot(seq uint64) *slot { return &l.slots[seq&uint64(len(l.slots)-1)] }

// full reports whether there is no slot for request seq.
func (l *ledger) full(seq uint64) bool { return seq-l.freed.Load() >= l.depth }

// complete records that request seq has completed, and returns it. It returns
// nil for one that has completed before, as when a device flushes late.
func (l *ledger) complete(seq uint64, ok bool) *slot {
	s := l.slot(seq)
	if seq < l.tail || seq >= l.posted.Load() || s.done {
		return nil
	}
	s.done = true
	if !ok {
		l.failed = min(l.failed, seq)
	}
	// A completion vouches for the unsignaled work before it, but not for the
	// signaled: siw completes a Send ahead of an earlier Read.
	l.newest = max(l.newest, seq+1)
	for l.tail < l.newest && (l.slot(l.tail).done || !l.slot(l.tail).signaled) {
		l.tail++
	}
	return s
}

// owed reports whether request seq, which has not finished, must still give a
// completion. Unsignaled work may have succeeded in silence, unless it followed
// a failure or never reached the device.
func (l *ledger) owed(seq uint64) bool {
	s := l.slot(seq)
	return !s.done && (s.signaled || seq > l.failed || seq >= l.stopped)
}

// awaited says what the device of a stopped queue has yet to account for:
// completions that are certain to come, or unsignaled work that may be flushed.
func (l *ledger) awaited() (certain, possible bool) {
	for seq := l.tail; seq < l.stopped; seq++ {
		if l.owed(seq) {
			return true, true
		}
	}
	return false, l.newest < l.stopped
}

// sweep calls flush, in order, for each request that is owed a completion.
func (l *ledger) sweep(flush func(seq uint64)) {
	for posted := l.posted.Load(); l.swept < posted; l.swept++ {
		if l.swept = max(l.swept, l.tail); l.swept == posted {
			return
		}
		if l.owed(l.swept) {
			flush(l.swept)
		}
	}
}
