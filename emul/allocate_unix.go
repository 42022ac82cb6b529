//go:build unix

package emul

import "golang.org/x/sys/unix"

// canAllocate reports whether the system would grant size bytes now.
func canAllocate(size int) bool {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	return err == nil && unix.Munmap(b) == nil
}
