//go:build !windows

package bench

import "time"

var epoch = time.Now()

// now is a monotonic time, from an arbitrary start. It costs half of time.Now,
// which reads the wall clock too.
func now() time.Duration { return time.Since(epoch) }
