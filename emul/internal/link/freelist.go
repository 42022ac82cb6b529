package link

import "sync"

// maxSpare is how many idle buffers a FreeList keeps.
const maxSpare = 32

// A FreeList lends buffers, so that idle connections hold none. Unlike a sync.Pool
// it never drops one that is in steady use.
type FreeList[T any] struct {
	mu    sync.Mutex
	spare []*T
}

// Get returns a buffer, which may have been used.
func (f *FreeList[T]) Get() *T {
	f.mu.Lock()
	n := len(f.spare)
	if n == 0 {
		f.mu.Unlock()
		return new(T)
	}
	v := f.spare[n-1]
	f.spare[n-1], f.spare = nil, f.spare[:n-1]
	f.mu.Unlock()
	return v
}

// Put gives a buffer back.
func (f *FreeList[T]) Put(v *T) {
	f.mu.Lock()
	if len(f.spare) < maxSpare {
		f.spare = append(f.spare, v)
	}
	f.mu.Unlock()
}
