package emul

import (
	"context"
	"net/netip"
	"sync"
	"time"
)

// turnLimit is how long after its arrival a connection with no Request yet holds
// up the later ones from its host.
const turnLimit = 100 * time.Millisecond

// turns keeps each host's requests in the order of their connections, though a
// goroutine of its own reads each. A kernel has that order by nature, and programs
// such as perftest pair their QPs by it.
type turns struct {
	mu   sync.Mutex
	last map[netip.Addr]chan struct{}
}

// A turn is one connection's place in line.
type turn struct {
	before <-chan struct{} // closed when the one ahead has passed; nil if there is none
	pass   func()
}

func (ts *turns) take(host netip.Addr) turn {
	mine := make(chan struct{})
	pass := sync.OnceFunc(func() {
		close(mine)
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if ts.last[host] == mine {
			delete(ts.last, host)
		}
	})
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.last == nil {
		ts.last = map[netip.Addr]chan struct{}{}
	}
	before, timer := ts.last[host], time.AfterFunc(turnLimit, pass)
	ts.last[host] = mine
	return turn{before, func() { timer.Stop(); pass() }}
}

func (t turn) await(ctx context.Context) {
	if t.before != nil {
		select {
		case <-t.before:
		case <-ctx.Done():
		}
	}
}
