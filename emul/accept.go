package emul

import (
	"context"
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// A passive endpoint is a peer's Request. Its transport belongs to whoever claims it.
type passive struct {
	endpoint
	t       *link.Transport
	request request
}

// A request is what an initiator asks for, in the terms of its fabric.
type request interface {
	peer(e *passive) verbs.Peer
	// accept returns the Reply for params that package check has settled, and what
	// starts the connection once that has been sent.
	accept(e *passive, q *qp, params verbs.ConnParams) (reply mpa.Frame, start func() error, err error)
	rejection(e *passive, privateData []byte) mpa.Frame
}

func (e *passive) Peer() verbs.Peer { return e.request.peer(e) }

// setupAttr is the device's attributes as they apply to the request.
func (e *passive) setupAttr() *verbs.DeviceAttr {
	if r, ok := e.request.(*fabricRequest); ok && r.theirs.Service == ib.UD {
		return check.Setup(&e.dev.attr, verbs.UD)
	}
	return &e.dev.attr
}

func (e *passive) Accept(params verbs.ConnParams) error {
	var reply mpa.Frame
	var start func() error
	_, err := e.claim(func(q *qp) (err error) {
		if err = check.Accept(e.setupAttr(), &params, e.Peer()); err == nil {
			reply, start, err = e.request.accept(e, q, params)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("accept %v: %w", e.remote, err)
	}
	if err = e.t.Reserve(); link.OutOfDescriptors(err) {
		rejection := e.request.rejection(e, []byte(shortageReason))
		_ = e.answer(&rejection) // a peer that has gone needs no answer
	} else if err == nil {
		if err = e.answer(&reply); err != nil {
			err = link.Lost(err)
		}
	}
	if err == nil {
		err = start()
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

// refuse rejects the request, unless it has been claimed, and reports whether it did.
func (e *passive) refuse(privateData []byte) bool {
	e.mu.Lock()
	claimed := e.claimed
	e.claimed = true
	e.mu.Unlock()
	if !claimed {
		reply := e.request.rejection(e, privateData)
		_ = e.answer(&reply) // a peer that has gone needs no answer
		e.t.Drop(false)
	}
	return !claimed
}

func (e *passive) Reject(privateData []byte) error {
	if e.closed.Load() {
		return e.errClosed("reject")
	}
	err := check.PrivateData(privateData, e.setupAttr().Limits.MaxRejectData)
	if err == nil {
		err = fits(e.request.rejection(e, privateData))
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
