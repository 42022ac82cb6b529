package bench

import (
	"fmt"

	"github.com/goiwarp/iwarp/internal/capacity"
)

// Generous estimates of what a backend and a report take, in bytes.
const (
	memoryPerQP      = 64 << 10
	memoryPerRequest = 256 // in its queue and in the CQ
	memoryPerSample  = 48  // as a number, and as JSON
)

// memory estimates what one end allocates, given the geometry of its buffers.
func (s *Suite) memory(cycle, line int) int64 {
	var samples int64
	if s.KeepSamples {
		samples = memoryPerSample * int64(s.Iterations) * int64(len(s.sizes()))
	}
	size := int64(s.Size)
	if s.Test.tcp() {
		if s.Verify {
			size *= 2
		}
		return samples + size
	}
	span := int64(s.span(cycle, line))
	local, exposed := span*int64(s.requestsPerMessage()), span
	if s.Verify && s.Test.sends() {
		exposed = int64(s.recvDepth()) * size
	}
	queues := int64(s.sendDepth())*(memoryPerRequest+int64(min(s.Inline, 1<<10))) + int64(s.recvDepth())*memoryPerRequest
	total := samples + int64(s.QPs)*(local+exposed+queues+memoryPerQP)
	if s.Verify {
		total += span
	}
	return total
}

// reserve replaces the trial's reservation of memory.
func (t *trial) reserve(cycle, line int) error {
	t.release()
	release, err := capacity.ReserveMemory("the test", t.memory(cycle, line))
	if err != nil {
		return fmt.Errorf("%w; lower -s, -q or the depths, or with -U or -H lower -n", err)
	}
	t.release = release
	return nil
}
