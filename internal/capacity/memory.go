// Package capacity says whether this process has room for the memory or the
// descriptors that some work needs. Go cannot survive a failed allocation, so
// whatever takes a size from a flag, a peer or a file asks here first.
package capacity

import (
	"fmt"
	"math"
	"runtime"
	"runtime/metrics"
	"sync"
)

// A bound is one limit on this process's memory.
type bound struct {
	name        string
	limit, used int64
	// margin is left for the runtime and the program's small allocations.
	margin int64
	// virtual is set if the limit counts memory that Go has given back.
	virtual bool
}

// small is an amount that is not worth asking the system about.
const small = 1 << 20

var reserved struct {
	sync.Mutex
	bytes int64
}

// ReserveMemory fails if the process has no room for so many bytes, beside those
// that other callers have reserved. Call release once they are allocated, or no
// longer wanted. The error starts with what, and names the limit.
func ReserveMemory(what string, bytes int64) (release func(), err error) {
	if bytes <= small {
		return func() {}, nil
	}
	reserved.Lock()
	defer reserved.Unlock()
	need := reserved.bytes + bytes
	if fit(need) != nil {
		runtime.GC() // garbage may be all that is in the way
		if err := fit(need); err != nil {
			return nil, fmt.Errorf("%s needs %s of memory, but %w", what, size(need), err)
		}
	}
	reserved.bytes += bytes
	return sync.OnceFunc(func() {
		reserved.Lock()
		defer reserved.Unlock()
		reserved.bytes -= bytes
	}), nil
}

// CheckMemory is [ReserveMemory] for a caller that allocates at once.
func CheckMemory(what string, bytes int64) error {
	release, err := ReserveMemory(what, bytes)
	if err == nil {
		release()
	}
	return err
}

func fit(need int64) error {
	free, released := idleHeap()
	for _, b := range systemBounds() {
		room := b.limit - b.used - b.margin + free
		if b.virtual {
			room += released
		}
		if need > room {
			return fmt.Errorf("%s is %s, which leaves room for %s", b.name, size(b.limit), size(max(room, 0)))
		}
	}
	if more := need - free - released; more > math.MaxInt || more > 0 && !canMap(int(more)) {
		return fmt.Errorf("the system refuses this process another %s", size(more))
	}
	return nil
}

// idleHeap gives the bytes that Go can use again without mapping more: those that
// it holds, and those whose pages it has given back.
func idleHeap() (free, released int64) {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
}

func size(bytes int64) string {
	if bytes >= 10<<30 {
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%d MiB", bytes>>20)
}
