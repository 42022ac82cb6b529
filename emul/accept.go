package emul

import (
	"context"
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// A passive endpoint is a peer's Request. Its transport belongs to whoever claims it.
type passive struct {
	endpoint
	t       *link.Transport
	request mpa.Frame
}

func (e *passive) Peer() verbs.Peer { return peerOf(&e.request) }

func (e *passive) Accept(params verbs.ConnParams) error {
	var reply mpa.Frame
	var terms mpa.Terms
	q, err := e.claim(func() error {
		if err := check.Accept(&e.dev.attr, &params, e.Peer()); err != nil {
			return err
		}
		offer := e.p.cfg.offer(params, false)
		reply, terms = offer.Reply(&e.request, params.PrivateData)
		return fits(reply)
	})
	if err != nil {
		return fmt.Errorf("accept %v: %w", e.remote, err)
	}
	if err = e.t.Reserve(); outOfDescriptors(err) {
		rejection := e.rejection([]byte(shortageReason))
		_ = e.answer(&rejection) // a peer that has gone needs no answer
	} else if err == nil {
		if err = e.answer(&reply); err != nil {
			err = link.Lost(err)
		}
	}
	if err == nil {
		err = e.establish(q, e.t, terms)
	} else {
		e.t.Drop(false)
	}
	if err != nil {
		err = fmt.Errorf("accept %v: %w", e.remote, err)
		e.finish(err)
	}
	return err
}

// answer writes the Reply, which a new connection always has room for.
func (e *passive) answer(reply *mpa.Frame) error {
	_ = e.t.Conn.SetDeadline(time.Now().Add(e.p.cfg.HandshakeTimeout)) // the write will find any fault
	return e.t.WriteFrame(reply)
}

// rejection has the enhanced word of an acceptance, without which Intel's
// adapters reset.
func (e *passive) rejection(privateData []byte) mpa.Frame {
	var params verbs.ConnParams
	if e.dev != nil {
		_ = check.Accept(&e.dev.attr, &params, e.Peer()) // the defaults are always good
	}
	offer := e.p.cfg.offer(params, false)
	reply, _ := offer.Reply(&e.request, privateData)
	reply.Reject = true
	return reply
}

// refuse rejects the request, unless it has been claimed, and reports whether it did.
func (e *passive) refuse(privateData []byte) bool {
	e.mu.Lock()
	claimed := e.claimed
	e.claimed = true
	e.mu.Unlock()
	if !claimed {
		reply := e.rejection(privateData)
		_ = e.answer(&reply) // a peer that has gone needs no answer
		e.t.Drop(false)
	}
	return !claimed
}

func (e *passive) Reject(privateData []byte) error {
	if e.closed.Load() {
		return e.errClosed("reject")
	}
	err := check.PrivateData(privateData, e.dev.attr.Limits.MaxRejectData)
	if err == nil {
		err = fits(e.rejection(privateData))
	}
	if err == nil && !e.refuse(privateData) {
		err = check.Invalid("the request has been answered already")
	}
	if err != nil {
		return fmt.Errorf("reject %v: %w", e.remote, err)
	}
	e.finish(verbs.ErrDisconnected)
	return nil
}

func (e *passive) Disconnect() error {
	e.refuse(nil)
	return e.endpoint.Disconnect()
}

func (e *passive) Shutdown(ctx context.Context) error {
	e.refuse(nil)
	return e.endpoint.Shutdown(ctx)
}

func (e *passive) release(byProvider bool) {
	e.refuse(nil)
	e.endpoint.release(byProvider)
}
