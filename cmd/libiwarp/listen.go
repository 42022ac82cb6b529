//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"net/netip"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// maxBacklog is the kernel's limit, and its default.
const maxBacklog = 1024

//export goListen
func goListen(c *C.struct_rdma_cm_id, backlog C.int) C.int {
	return with("rdma_listen", c, func(id *cmID) (err error) {
		if id.phase == idle {
			err = id.bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
		}
		if err = cmp.Or(err, id.expect(bound)); err != nil {
			return err
		}
		if backlog <= 0 || backlog > maxBacklog {
			backlog = maxBacklog
		}
		if v := id.inherited; v != nil && v.tos == id.tos {
			id.listener, id.inherited = v.Listener, nil
		} else {
			id.unreserve()
			id.listener, err = provider.Listen(id.source.String(), verbs.ListenConfig{Backlog: maxBacklog, TOS: id.tos})
			if err != nil {
				return err
			}
		}
		ctx, cancel := context.WithCancel(context.Background())
		id.phase, id.backlog = listening, make(chan struct{}, backlog)
		id.stop = func() {
			cancel()
			id.taking.Lock() // for good: later requests are for the listener's next id
		}
		go id.listen(ctx)
		return nil
	})
}

// listen turns requests into events. Those beyond the backlog wait in the
// emulator.
func (id *cmID) listen(ctx context.Context) {
	for {
		select {
		case id.backlog <- struct{}{}:
		case <-ctx.Done():
			return
		}
		if !id.taking.TryLock() {
			return
		}
		ep, err := id.listener.Next(ctx)
		id.taking.Unlock()
		if err != nil {
			if ctx.Err() == nil && !exiting.Load() {
				say("no longer listening on %v: %v", id.source, err)
			}
			return
		}
		mu.Lock()
		if !id.serves(ep) {
			_ = emul.Decline(ep) // nothing keeps it busy
			<-id.backlog
		} else {
			peer := ep.Peer()
			id.emit(&cmEvent{kind: C.RDMA_CM_EVENT_CONNECT_REQUEST, request: ep, peer: &peer})
		}
		mu.Unlock()
	}
}

// serves reports whether a request is for the listener's address family and port space.
func (id *cmID) serves(ep verbs.PassiveEndpoint) bool {
	_, kind, _ := emul.ConnectionAttr(ep) // on iWARP all are RC
	otherFamily := id.afOnly && id.source.Addr().Is6() && ep.LocalAddr().Addr().Unmap().Is4()
	return !otherFamily && (kind == verbs.UD) == id.datagrams()
}

// adopt makes the id for a request that the program is taking from a listener.
func (id *cmID) adopt(ep verbs.PassiveEndpoint) (*cmID, error) {
	<-id.backlog
	channel := id.channel.c
	if id.whole.sync != 0 {
		channel = nil
	}
	child, err := newID(channel, id.c.context, id.c.ps)
	if err != nil {
		return nil, errors.Join(err, ep.Close())
	}
	child.phase, child.ep, child.tos, child.ackTimeout = requested, ep, id.tos, id.ackTimeout
	child.setAddrs(ep.LocalAddr(), ep.RemoteAddr())
	err = child.settleOn(ep)
	if child.showPeer(); err == nil && !id.datagrams() {
		err = child.showPath()
	}
	if err != nil {
		return nil, errors.Join(err, release(child.whole, child.close()))
	}
	return child, nil
}
