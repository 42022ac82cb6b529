package backend

import (
	"fmt"
	"slices"
	"sync"

	"github.com/goiwarp/iwarp/emul/emultest"
)

// A faultTally finds the faults that fired in none of a run's providers. A run
// with both ends in one process has two, and a fault need hit only one.
type faultTally struct {
	mu      sync.Mutex
	open    int
	unfired []func() []emultest.Fault
}

// track adds a provider, and returns what to call once it is closed.
func (t *faultTally) track(unfired func() []emultest.Fault) (closed func() error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open++
	t.unfired = append(t.unfired, unfired)
	return t.closed
}

func (t *faultTally) closed() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open--; t.open > 0 {
		return nil
	}
	left := t.unfired[0]()
	for _, unfired := range t.unfired[1:] {
		left = slices.DeleteFunc(left, func(f emultest.Fault) bool { return !slices.Contains(unfired(), f) })
	}
	if len(left) > 0 {
		return fmt.Errorf("the run ended before the faults %v could happen, so it tested nothing of them", left)
	}
	return nil
}
