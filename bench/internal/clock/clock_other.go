//go:build !windows

package clock

import "time"

var epoch = time.Now()

// Now is a monotonic time, from an arbitrary start. It costs half of time.Now,
// which reads the wall clock too.
func Now() time.Duration { return time.Since(epoch) }
