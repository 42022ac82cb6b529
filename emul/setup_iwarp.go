package emul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/goiwarp/iwarp/emul/internal/iwarpconn"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// planIWARP returns the rest of a Connect whose params package check has settled.
func (e *active) planIWARP(q *qp, params verbs.ConnParams) (func(context.Context) (verbs.Peer, error), error) {
	offer := e.p.cfg.offer(params, true)
	return func(ctx context.Context) (verbs.Peer, error) {
		return e.connectIWARP(ctx, q, offer, params.PrivateData)
	}, fits(offer.Request(params.PrivateData))
}

func (e *active) connectIWARP(ctx context.Context, q *qp, offer mpa.Offer, privateData []byte) (verbs.Peer, error) {
	cfg := &e.p.cfg
	t, reply, err := e.ask(ctx, offer.Request(privateData))
	// RFC 6581 §10: that is how a responder of revision 1 refuses revision 2.
	if errors.Is(err, errHungUp) && offer.Revision == 2 && !cfg.NoRedial {
		offer.Revision = 1
		if t, reply, err = e.ask(ctx, offer.Request(privateData)); errors.Is(err, syscall.ECONNREFUSED) {
			err = errHungUp
		}
	}
	if err != nil {
		return verbs.Peer{}, err
	}
	if reply.Reject {
		t.Drop(false)
		return verbs.Peer{}, &verbs.RejectError{Peer: peerOf(&reply)}
	}
	terms, err := offer.Conclude(&reply)
	if _, ok := errors.AsType[mpa.Error](err); ok {
		return verbs.Peer{}, fmt.Errorf("%w: %w", verbs.ErrProtocol, refuseReply(q, t, terms, err))
	}
	if err == nil && reply.Markers && cfg.Profile.RefuseMarkers {
		err = errors.New("the peer asks for markers, which this device does not send")
	}
	if err != nil {
		err = fmt.Errorf("%w: %w", verbs.ErrProtocol, err)
	} else if err = t.Reserve(); err != nil && reply.Enhanced {
		_ = refuseReply(q, t, terms, mpa.ErrCatastrophic) // RFC 6581 §9.3
		return verbs.Peer{}, err
	}
	if err != nil {
		t.Drop(false)
		return verbs.Peer{}, err
	}
	return peerOf(&reply), e.establish(q, t, terms)
}

// refuseReply closes a transport with a Terminate, which it returns.
func refuseReply(q *qp, t *link.Transport, terms mpa.Terms, reason error) error {
	q.mu.Lock() // while the QP stands, the provider is not yet waiting for its workers
	defer q.mu.Unlock()
	if q.ended {
		t.Drop(false)
		return reason
	}
	return iwarpconn.RefuseReply(t, terms, reason)
}

// An iwarpRequest is a request in MPA's own terms.
type iwarpRequest struct{ frame mpa.Frame }

func (c *Config) readIWARPRequest(f mpa.Frame) (request, error) {
	offer := c.offer(verbs.ConnParams{}, false)
	err := offer.CheckRequest(&f)
	if err == nil && c.Profile.RequireRTR && f.Revision == 2 && f.RTR&(mpa.RTRWrite|mpa.RTRRead) == 0 {
		err = errors.New("it offers no Write or Read RTR, which this device needs")
	}
	return &iwarpRequest{f}, err
}

func (r *iwarpRequest) peer(*passive) verbs.Peer { return peerOf(&r.frame) }

func (r *iwarpRequest) accept(e *passive, q *qp, params verbs.ConnParams) (mpa.Frame, func() error, error) {
	offer := e.p.cfg.offer(params, false)
	reply, terms := offer.Reply(&r.frame, params.PrivateData)
	return reply, func() error { return e.establish(q, e.t, terms) }, fits(reply)
}

// rejection has the enhanced word of an acceptance, without which Intel's
// adapters reset.
func (r *iwarpRequest) rejection(e *passive, privateData []byte) mpa.Frame {
	var params verbs.ConnParams
	if e.dev != nil {
		_ = check.Accept(&e.dev.attr, &params, e.Peer()) // the defaults are always good
	}
	offer := e.p.cfg.offer(params, false)
	reply, _ := offer.Reply(&r.frame, privateData)
	reply.Reject = true
	return reply
}

// establish hands a transport whose setup is over to the QP.
func (e *endpoint) establish(q *qp, t *link.Transport, terms mpa.Terms) error {
	e.mu.Lock()
	e.local = t.Local
	e.info = verbs.ConnInfo{IRD: int(terms.IRD), ORD: int(terms.ORD), MPA: verbs.MPAInfo{
		Revision: int(terms.Revision), CRC: terms.CRC, SendMarkers: terms.SendMarkers, RecvMarkers: terms.RecvMarkers,
		RTR: terms.RTR.String(),
	}}
	e.mu.Unlock()

	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ended {
		t.Drop(false)
		return q.Err()
	}
	setup := iwarpconn.Setup{Transport: t, Terms: terms, Groups: q.groups(), Trace: e.p.cfg.tracing()}
	e.conn = e.p.iwarp.NewConn(&q.queues, q.mu)
	q.transport = e.conn
	e.conn.Start(setup)
	return nil
}

// peerOf is what a frame tells the program.
func peerOf(f *mpa.Frame) verbs.Peer {
	depth := func(d mpa.Depth) int {
		if !f.Enhanced || d == mpa.NotNegotiated {
			return verbs.None
		}
		return int(d)
	}
	peer := verbs.Peer{IRD: depth(f.IRD), ORD: depth(f.ORD)}
	if len(f.PrivateData) > 0 {
		peer.PrivateData = slices.Clone(f.PrivateData)
	}
	return peer
}
