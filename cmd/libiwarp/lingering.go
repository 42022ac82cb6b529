//go:build libiwarp && linux

package main

import (
	"net/netip"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// A lingeringListener has outlived its id. It is the server's side of
// --refused-wait: perftest's server listens twice on one port, and a stock client
// that comes in between crashes. Requests wait here for the next id, or else are
// rejected, which looks to the peer like a refusal.
type lingeringListener struct {
	verbs.Listener
	tos uint8
}

var (
	listenerLinger time.Duration // how long one is kept
	lingering      = map[netip.AddrPort]*lingeringListener{}
)

// releaseListener takes the id's listener, and closes it unless another id soon wants it.
func (id *cmID) releaseListener() error {
	if listenerLinger == 0 || !id.chosePort {
		return id.listener.Close()
	}
	addr, v := id.source, &lingeringListener{id.listener, id.tos}
	lingering[addr] = v
	time.AfterFunc(listenerLinger, func() {
		mu.Lock()
		defer mu.Unlock()
		if lingering[addr] == v {
			closeLingering(addr)
		}
	})
	return nil
}

func closeLingering(addr netip.AddrPort) {
	_ = lingering[addr].Close() // nothing keeps a listener busy
	delete(lingering, addr)
}

// inherit gives the lingering listener on addr, or nil, and closes others that may
// be in the way.
func inherit(addr netip.AddrPort) *lingeringListener {
	v := lingering[addr]
	delete(lingering, addr)
	for other := range lingering {
		if other.Port() == addr.Port() {
			closeLingering(other)
		}
	}
	return v
}
