// Package clock is the monotonic clock that times every sample.
package clock

import (
	"math"
	"time"
)

// Resolution is the smallest step that Now is seen to make. On a fine clock
// that is the cost of reading it.
func Resolution() time.Duration {
	least := time.Duration(math.MaxInt64)
	last := Now()
	// The bound on readings is for a clock that stands still, as in synctest.
	for steps, readings := 0, 0; steps < 100 && readings < 1<<20; readings++ {
		if t := Now(); t != last {
			least, last = min(least, t-last), t
			steps++
		}
	}
	if least == math.MaxInt64 {
		return 0
	}
	return least
}
