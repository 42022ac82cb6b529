package perftest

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
func (c *Config) memory(cycle, line int) int64 {
	var samples int64
	if c.KeepSamples {
		samples = memoryPerSample * int64(c.Iterations) * int64(len(c.Sizes))
	}
	size := int64(c.Size)
	if c.TCP {
		if c.Verify {
			size *= 2
		}
		return samples + size
	}
	slots, stride := c.slots(c.Size, cycle, line)
	span := max(int64(slots)*int64(stride), int64(cycle)) // c.span could overflow a 32-bit int
	local, exposed := span*int64(c.requestsPerMessage()), span
	if c.Verify && c.sends() {
		exposed = int64(c.recvDepth()) * size
	}
	queues := int64(c.sendDepth())*(memoryPerRequest+int64(min(c.Inline, 1<<10))) + int64(c.recvDepth())*memoryPerRequest
	total := samples + int64(c.QPs)*(local+exposed+queues+memoryPerQP)
	if c.Verify {
		total += span
	}
	return total
}

// reserve replaces the side's reservation of memory.
func (t *side) reserve(cycle, line int) error {
	t.release()
	release, err := capacity.ReserveMemory("the test", t.cfg.memory(cycle, line))
	if err != nil {
		return fmt.Errorf("%w; lower -s, -q or the depths, or with -U or -H lower -n", err)
	}
	t.release = release
	return nil
}
