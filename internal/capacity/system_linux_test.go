package capacity

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestResidentBounds(t *testing.T) {
	limits := func(files map[string]string) (limits []int64) {
		root := fstest.MapFS{}
		for name, content := range files {
			root[name] = &fstest.MapFile{Data: []byte(content + "\n")}
		}
		for _, b := range residentBounds(root, 0) {
			limits = append(limits, b.limit)
		}
		return limits
	}
	assert.Empty(t, limits(nil))
	assert.Equal(t, []int64{3 << 10}, limits(map[string]string{"proc/meminfo": "MemTotal: 9 kB\nMemAvailable: 2 kB\nSwapFree: 1 kB"}))
	assert.Equal(t, []int64{500}, limits(map[string]string{
		"proc/self/cgroup":             "0::/a/b",
		"sys/fs/cgroup/a/b/memory.max": "max", "sys/fs/cgroup/a/memory.max": "500", "sys/fs/cgroup/memory.max": "700",
	}), "a parent's limit")
	assert.Equal(t, []int64{600}, limits(map[string]string{
		"proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/1", "sys/fs/cgroup/memory/memory.limit_in_bytes": "600",
	}), "a container on version 1")
	assert.Empty(t, limits(map[string]string{
		"proc/self/cgroup": "4:memory:/", "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
	}))
}
