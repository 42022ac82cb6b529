package emul

import (
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

var started = time.Now()

// Clock is the time on every emulated device, in nanoseconds since 1970. It is set from
// the wall clock when the process starts, and never steps.
func Clock() uint64 { return uint64(started.UnixNano() + int64(time.Since(started))) }

// StampCompletions has a CQ note the [Clock] as each completion is added.
func StampCompletions(queue verbs.CQ) error {
	c, err := own[*cq](nil, "the CQ", queue)
	if err != nil {
		return fmt.Errorf("stamp completions: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stamped = true
	return nil
}

// PollStamped is CQ.Poll that also puts each completion's time in times, unless that is
// nil. The time is 0 without [StampCompletions].
func PollStamped(queue verbs.CQ, wcs []verbs.Completion, times []uint64) (int, error) {
	c, ok := queue.(*cq)
	if !ok || times != nil && len(times) < len(wcs) {
		return 0, fmt.Errorf("poll: %w", check.Invalid("it needs a CQ of the emulator, and room for the time of each completion"))
	}
	c.group.Poll()
	return c.take(wcs, times)
}
