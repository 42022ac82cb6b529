//go:build race

package memory

import (
	"slices"
	"sync"
)

// CopyRacing copies bytes that their owner may lawfully be changing. The race
// detector watches the built-in copy wherever it stands, hence the loop.
//
//go:norace
func CopyRacing(dst, src []byte) {
	const chunk = 64
	n, i := min(len(dst), len(src)), 0
	for ; i+chunk <= n; i += chunk {
		*(*[chunk]byte)(dst[i:]) = *(*[chunk]byte)(src[i:])
	}
	for ; i < n; i++ {
		dst[i] = src[i]
	}
}

func AppendRacing(dst, src []byte) []byte {
	n := len(dst)
	dst = slices.Grow(dst, len(src))[:n+len(src)]
	CopyRacing(dst[n:], src)
	return dst
}

var placements sync.Mutex

// Place copies a peer's bytes into a region. The detector should see that race
// with the program, but not with another QP, as on an adapter that is lawful.
func Place(dst, src []byte) int {
	placements.Lock()
	defer placements.Unlock()
	return copy(dst, src)
}
