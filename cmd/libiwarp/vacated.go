//go:build libiwarp && linux

package main

import (
	"net/netip"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// A vacated listener has outlived its id. It is the server's side of
// --refused-wait: perftest's server listens twice on one port, and a stock client
// that comes in between crashes. Requests wait here for the next id, or else are
// rejected, which looks to the peer like a refusal.
type vacated struct {
	verbs.Listener
	tos uint8
}

var (
	vacancy  time.Duration // how long one is kept
	vacateds = map[netip.AddrPort]*vacated{}
)

// vacate takes the id's listener, and closes it unless another id soon wants it.
func (id *cmID) vacate() error {
	if vacancy == 0 || !id.chosePort {
		return id.listener.Close()
	}
	addr, v := id.source, &vacated{id.listener, id.tos}
	vacateds[addr] = v
	time.AfterFunc(vacancy, func() {
		mu.Lock()
		defer mu.Unlock()
		if vacateds[addr] == v {
			evict(addr)
		}
	})
	return nil
}

func evict(addr netip.AddrPort) {
	_ = vacateds[addr].Close() // nothing keeps a listener busy
	delete(vacateds, addr)
}

// inherit gives the vacated listener on addr, or nil, and closes others that may
// be in the way.
func inherit(addr netip.AddrPort) *vacated {
	v := vacateds[addr]
	delete(vacateds, addr)
	for other := range vacateds {
		if other.Port() == addr.Port() {
			evict(other)
		}
	}
	return v
}
