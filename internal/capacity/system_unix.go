//go:build unix

package capacity

import (
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

func canMap(size int) bool {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	return err == nil && unix.Munmap(b) == nil
}

// CheckDescriptors fails if the process cannot open n more descriptors. The error
// starts with what, and names the limit.
func CheckDescriptors(what string, n int) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return fmt.Errorf("cannot read the limit on open files: %w", err)
	}
	open, _ := os.ReadDir("/dev/fd") // without it, only the limit is known
	if need := len(open) + n; need > int(min(limit.Cur, math.MaxInt32)) {
		return fmt.Errorf("%s needs %d file descriptors, but the limit (ulimit -n) is %d", what, need, limit.Cur)
	}
	return nil
}
