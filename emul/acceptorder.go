package emul

import (
	"context"
	"net/netip"
	"sync"
	"time"
)

// orderLimit is how long after its arrival a connection with no Request yet holds
// up the later ones from its host.
const orderLimit = 100 * time.Millisecond

// acceptOrder keeps each host's requests in the order of their connections, though a
// goroutine of its own reads each. A kernel has that order by nature, and programs
// such as perftest pair their QPs by it.
type acceptOrder struct {
	mu   sync.Mutex
	last map[netip.Addr]chan struct{}
}

// A position is one connection's place in line.
type position struct {
	before <-chan struct{} // closed when the one ahead has passed; nil if there is none
	pass   func()
}

func (o *acceptOrder) take(host netip.Addr) position {
	mine := make(chan struct{})
	pass := sync.OnceFunc(func() {
		close(mine)
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.last[host] == mine {
			delete(o.last, host)
		}
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.last == nil {
		o.last = map[netip.Addr]chan struct{}{}
	}
	before, timer := o.last[host], time.AfterFunc(orderLimit, pass)
	o.last[host] = mine
	return position{before, func() { timer.Stop(); pass() }}
}

func (t position) await(ctx context.Context) {
	if t.before != nil {
		select {
		case <-t.before:
		case <-ctx.Done():
		}
	}
}
