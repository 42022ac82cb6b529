//go:build race

package sock

import "sync/atomic"

var order atomic.Uint32

// raceSync shows the race detector that what is received was sent before, as
// package syscall does for its own reads and writes.
func raceSync() { order.Add(1) }
