package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// Dial connects to a "host:port" address.
func Dial(ctx context.Context, p Provider, address string, cfg ConnConfig) (*Conn, error) {
	ep, err := p.Resolve(ctx, address, cfg.Resolve)
	if err != nil {
		return nil, err
	}
	return newConn(ep, cfg, !cfg.Raw, func(c *Conn) error {
		params, err := c.announce(roleRequest, ep.Device().Attr().Limits.MaxConnectData, cfg.Params.IRD != None)
		if err != nil {
			return fmt.Errorf("connect: %w", err)
		}
		c.Peer, err = ep.Connect(ctx, params)
		var theirs []byte
		if reject, ok := errors.AsType[*RejectError](err); ok {
			if reject.Peer.PrivateData, theirs = cutTrailer(reject.Peer.PrivateData, roleReject); theirs != nil {
				return fmt.Errorf("connect to %s: %w", address, reject) // the backend's words quote the trailer
			}
		}
		if err != nil {
			return err
		}
		if c.Peer.PrivateData, theirs = cutTrailer(c.Peer.PrivateData, roleAccept); theirs == nil || cfg.Raw {
			return nil
		}
		return c.flow.start(theirs)
	})
}

// Accept waits for the listener's next request and accepts it.
func Accept(ctx context.Context, ln Listener, cfg ConnConfig) (*Conn, error) {
	r, err := NextRequest(ctx, ln)
	if err != nil {
		return nil, err
	}
	return r.Accept(cfg)
}

// A Request is a connection request that a server can look at before it becomes
// a [Conn]. Call either Accept or Reject.
type Request struct {
	// Endpoint gives the addresses and the device.
	Endpoint PassiveEndpoint
	// Peer is what the client's program said.
	Peer Peer

	trailer []byte // nil unless the client offered flow control
	turn    turn   // taken by the answer, for good
}

// NextRequest waits for the listener's next request.
func NextRequest(ctx context.Context, ln Listener) (*Request, error) {
	ep, err := ln.Next(ctx)
	if err != nil {
		return nil, err
	}
	r := &Request{Endpoint: ep, Peer: ep.Peer(), turn: make(turn, 1)}
	r.Peer.PrivateData, r.trailer = cutTrailer(r.Peer.PrivateData, roleRequest)
	return r, nil
}

func (r *Request) answer() error {
	select {
	case r.turn <- struct{}{}:
		return nil
	default:
		return fmt.Errorf("%w: the request has been answered already, or is not from NextRequest", ErrInvalid)
	}
}

// Accept makes the connection. If it fails, the request is rejected.
func (r *Request) Accept(cfg ConnConfig) (*Conn, error) {
	if err := r.answer(); err != nil {
		return nil, fmt.Errorf("accept: %w", err)
	}
	return newConn(r.Endpoint, cfg, r.trailer != nil && !cfg.Raw, func(c *Conn) error {
		c.Peer = r.Peer
		readable := cfg.Params.IRD > 0 || cfg.Params.IRD == 0 && r.Peer.ORD != 0
		params, err := c.announce(roleAccept, r.Endpoint.Device().Attr().Limits.MaxAcceptData, readable)
		if err == nil && c.flow.offered() {
			err = c.flow.start(r.trailer)
		}
		if err != nil {
			return fmt.Errorf("accept: %w", err)
		}
		return r.Endpoint.Accept(params)
	})
}

// Reject refuses the request and releases it. The client's Dial fails with a
// [*RejectError] that has the private data, or none if that is too long.
func (r *Request) Reject(privateData []byte) error {
	if err := r.answer(); err != nil {
		return fmt.Errorf("reject: %w", err)
	}
	// Here the trailer only shows where the data ends and RoCE's padding begins.
	if r.trailer != nil && len(privateData)+trailerLen <= r.Endpoint.Device().Attr().Limits.MaxRejectData {
		privateData = trailer{}.behind(privateData, roleReject)
	}
	return errors.Join(r.Endpoint.Reject(privateData), r.Endpoint.Close())
}

// newConn makes the queues, with room for flow control if offer is set, and then
// calls establish.
func newConn(ep Endpoint, cfg ConnConfig, offer bool, establish func(*Conn) error) (*Conn, error) {
	c := &Conn{Endpoint: ep, cfg: cfg, messageTurn: make(turn, 1), requestTurn: make(turn, 1), closeTurn: make(turn, 1)}
	err := c.cfg.complete()
	if err == nil {
		err = c.build(offer)
	}
	if err == nil {
		err = establish(c)
	}
	if err != nil {
		return nil, errors.Join(err, c.release())
	}
	return c, nil
}

func (cfg *ConnConfig) complete() error {
	cfg.Receives = cmp.Or(cfg.Receives, 16)
	cfg.MaxMessage = cmp.Or(cfg.MaxMessage, 4096)
	cfg.CloseTimeout = cmp.Or(cfg.CloseTimeout, 10*time.Second)
	const maxBytes = 1 << 30
	if cfg.Receives < 0 || cfg.MaxMessage < 0 || cfg.Receives >= maxBytes/cfg.MaxMessage {
		return fmt.Errorf("%w: %d receives of %d bytes: both must be positive, and need under 1 GiB",
			ErrInvalid, cfg.Receives, cfg.MaxMessage)
	}
	if cfg.CloseTimeout < 0 {
		return fmt.Errorf("%w: CloseTimeout is %v, but must not be negative", ErrInvalid, cfg.CloseTimeout)
	}
	return nil
}

func (c *Conn) build(offer bool) (err error) {
	dev := c.Endpoint.Device()
	limits := dev.Attr().Limits
	deepest := min(limits.MaxQueueDepth, limits.MaxCQDepth)
	if c.cfg.Receives > deepest {
		return fmt.Errorf("%w: Receives is %d, but the device allows %d", ErrInvalid, c.cfg.Receives, deepest)
	}
	sends, receives, size, access := DefaultQueueDepth, c.cfg.Receives, c.cfg.MaxMessage, LocalWrite
	if offer {
		sends, receives, size = sends+controlSends, min(2*receives+controlReceives, deepest), max(size, controlLen)
		// The peer Reads a byte when it closes, and so does this side. The region
		// holds only what passes between the two.
		access |= RemoteRead | RemoteWrite
		c.flow.token, c.flow.interval = rand.Uint64(), min((receives-controlReceives)/2, math.MaxUint16)
		if c.flow.interval < 1 {
			return fmt.Errorf("%w: flow control needs %d receives, but the device allows %d; set ConnConfig.Raw",
				ErrInvalid, 2+controlReceives, deepest)
		}
	}
	sends = min(sends, deepest)

	if c.PD, err = dev.AllocPD(); err != nil {
		return err
	}
	// A device may grant a queue up to twice the depth that is asked for.
	cq, err := dev.CreateCQ(CQConfig{Depth: min(2*sends, limits.MaxCQDepth)})
	if err != nil {
		return err
	}
	c.sends.init(c, cq)
	c.SendCQ = &c.sends
	if c.RecvCQ, err = dev.CreateCQ(CQConfig{Depth: receives}); err != nil {
		return err
	}
	if err := c.pool.init(c.PD, receives, size, access); err != nil {
		return err
	}
	c.QP, err = c.Endpoint.CreateQP(c.PD, QPConfig{SendCQ: cq, RecvCQ: c.RecvCQ, SendDepth: sends, RecvDepth: receives})
	c.inbox.init(c, receives)
	for i := 0; i < receives && err == nil; i++ {
		err = c.postRecv(uint64(i))
	}
	return err
}

// announce returns the program's parameters, with the trailer if flow control is offered.
func (c *Conn) announce(as role, limit int, readable bool) (ConnParams, error) {
	params := c.cfg.Params
	if !c.flow.offered() {
		return params, nil
	}
	if n := len(params.PrivateData); n+trailerLen > limit {
		return params, fmt.Errorf("%w: %d bytes of private data, but the device allows %d and flow control takes %d of them; "+
			"shorten the data, or set ConnConfig.Raw", ErrInvalid, n, limit, trailerLen)
	}
	t := trailer{token: c.flow.token, maxMessage: uint32(c.cfg.MaxMessage), interval: uint16(c.flow.interval)}
	if readable {
		t.probe = c.pool.probe()
	}
	params.PrivateData = t.behind(params.PrivateData, as)
	return params, nil
}
