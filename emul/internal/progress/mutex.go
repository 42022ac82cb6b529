package progress

import (
	"sync"
	"sync/atomic"
)

// A Mutex is a handler's lock. Callers who poll only try it, and give way to
// anyone who is blocked on it, who would otherwise starve.
type Mutex struct {
	mu      sync.Mutex
	waiting atomic.Int32
}

// Lock waits for the lock.
func (m *Mutex) Lock() {
	if !m.mu.TryLock() {
		m.waiting.Add(1)
		m.mu.Lock()
		m.waiting.Add(-1)
	}
}

// TryLock takes the lock if it is free and nobody waits for it.
func (m *Mutex) TryLock() bool { return m.waiting.Load() == 0 && m.mu.TryLock() }

// Unlock releases the lock.
func (m *Mutex) Unlock() { m.mu.Unlock() }
