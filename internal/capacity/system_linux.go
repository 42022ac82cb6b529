package capacity

import (
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// Go maps its heap 64 MiB at a time, and the C library maps as much for a thread.
	virtualMargin  = 256 << 20
	residentMargin = 32 << 20
)

func systemBounds() []bound {
	root := os.DirFS("/")
	status := sizes(root, "proc/self/status")
	var bounds []bound
	for _, r := range []struct {
		resource    int
		name, usage string
	}{
		{unix.RLIMIT_AS, "the limit on address space (ulimit -v)", "VmSize"},
		{unix.RLIMIT_DATA, "the limit on data (ulimit -d)", "VmData"},
	} {
		var limit unix.Rlimit
		if unix.Getrlimit(r.resource, &limit) == nil && limit.Cur < math.MaxInt64/2 {
			bounds = append(bounds, bound{r.name, int64(limit.Cur), status[r.usage], virtualMargin, true})
		}
	}
	return append(bounds, residentBounds(root, status["RssAnon"])...)
}

// residentBounds gives the limits past which the kernel would kill the process.
func residentBounds(root fs.FS, resident int64) (bounds []bound) {
	info := sizes(root, "proc/meminfo")
	swap := info["SwapFree"]
	if limit, ok := cgroupLimit(root); ok {
		bounds = append(bounds, bound{name: "the control group's memory limit", limit: limit, used: resident, margin: residentMargin})
	}
	if available, ok := info["MemAvailable"]; ok {
		bounds = append(bounds, bound{name: "the machine's available memory", limit: available + swap, margin: residentMargin})
	}
	return bounds
}

// cgroupLimit is the least limit of the process's control group and its parents.
func cgroupLimit(root fs.FS) (least int64, found bool) {
	least = math.MaxInt64 / 2 // version 1 writes "none" as a larger number
	for line := range strings.Lines(text(root, "proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(rest, ":")
		file, known := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		for group = path.Join("/", group); known; group = path.Dir(group) {
			limit, err := strconv.ParseInt(text(root, path.Join("sys/fs/cgroup", controller, group, file)), 10, 64)
			if err == nil && limit < least {
				least, found = limit, true
			}
			if group == "/" {
				break
			}
		}
	}
	return least, found
}

// sizes reads the lines of the form "Name: 12 kB", in bytes.
func sizes(root fs.FS, name string) map[string]int64 {
	found := map[string]int64{}
	for line := range strings.Lines(text(root, name)) {
		if f := strings.Fields(line); len(f) == 3 && f[2] == "kB" {
			if n, err := strconv.ParseInt(f[1], 10, 64); err == nil {
				found[strings.TrimSuffix(f[0], ":")] = n << 10
			}
		}
	}
	return found
}

func text(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name) // a file that is absent sets no limit
	return strings.TrimSpace(string(data))
}
