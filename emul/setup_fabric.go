package emul

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// What rdma_cm has room for in its messages, and pads private data to.
const (
	connectData, acceptData, rejectData = 56, 196, 148
	// cmTimeout is half a second, about what Linux gives a RoCE connection.
	cmTimeout = 17
)

// fabricTerms is what a connection of rdma_cm has made of its QP.
type fabricTerms struct {
	attr QPAttr
	kind verbs.QPType
}

// ConnectionAttr is rdma_init_qp_attr: the attributes that a connection on RoCE or
// InfiniBand gives its QP, and the type of the peer's. For UD, Route, DestQP and QKey
// are the peer's address. A passive endpoint has them at once, and an active one
// after Connect.
func ConnectionAttr(ep verbs.Endpoint) (QPAttr, verbs.QPType, error) {
	e, err := fabricEndpoint(ep, "a connection's QP attributes")
	if err != nil {
		return QPAttr{}, 0, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if p, ok := ep.(*passive); ok && e.terms == nil {
		var params verbs.ConnParams
		_ = check.Accept(&e.dev.attr, &params, p.Peer()) // the defaults are always good
		t := p.request.(*fabricRequest).terms(p, params)
		return t.attr, t.kind, nil
	}
	if e.terms == nil {
		return QPAttr{}, 0, check.Invalid("the endpoint is not connected yet")
	}
	return e.terms.attr, e.terms.kind, nil
}

// setupOf is what a side says of its QP. It needs e.mu.
func (e *endpoint) setupOf(q *qp, psn verbs.PSN, params verbs.ConnParams) ib.Setup {
	s := ib.Setup{
		Purpose: ib.Connect, Service: services[q.cfg.Type], QPN: ib.QPN(q.num), PSN: ib.PSN(psn), QKey: q.fabric.qkey.Load(),
		MTU: ibconn.PortMTU, IRD: uint8(params.IRD), ORD: uint8(params.ORD),
		RetryCount: uint8(params.RetryCount), RNRRetryCount: uint8(params.RNRRetryCount),
	}
	if e.standIn != nil {
		s.QPN = e.announced
	}
	return s
}

// termsWith gives the attributes of a QP whose peer said theirs.
func (e *endpoint) termsWith(t *link.Transport, theirs *ib.Setup, psn verbs.PSN, ird, ord int, retries uint8) *fabricTerms {
	return &fabricTerms{kind: verbs.QPType(slices.Index(services[:], theirs.Service)), attr: QPAttr{
		Access: check.RemoteAccess, Port: 1, QKey: verbs.QKey(theirs.QKey), Route: e.dev.routeBetween(t.Local.Addr(), t.Remote.Addr()),
		MTU: theirs.MTU.Bytes(), DestQP: uint32(theirs.QPN), RecvPSN: psn, SendPSN: verbs.PSN(theirs.PSN), IRD: ird, ORD: ord,
		Timeout: uint8(e.ackTimeout.Load()), RetryCount: retries, RNRRetryCount: theirs.RNRRetryCount,
	}}
}

// fabricPeer is what a setup tells the program.
func fabricPeer(s *ib.Setup, data []byte, room int) verbs.Peer {
	padded := make([]byte, max(room, len(data)))
	copy(padded, data)
	return verbs.Peer{PrivateData: padded, IRD: int(s.IRD), ORD: int(s.ORD)}
}

func parseConnect(f *mpa.Frame) (s ib.Setup, data []byte, err error) {
	s, data, err = ib.ParseSetup(f.PrivateData)
	if err == nil && !f.Reject && (!slices.Contains(services[:], s.Service) || !s.MTU.Valid()) {
		err = fmt.Errorf("its setup has %v and MTU code %d", s.Service, s.MTU)
	}
	return s, data, err
}

// planFabric returns the rest of a Connect whose params package check has settled.
func (e *active) planFabric(q *qp, params verbs.ConnParams) func(context.Context) (verbs.Peer, error) {
	psn, limits := randomPSN(), &check.Setup(&e.dev.attr, q.cfg.Type).Limits
	ours := e.setupOf(q, psn, params)
	ours.Confirms = e.unmanaged && q.cfg.Type != verbs.UD
	request := e.dev.fabric.Frame(ours, params.PrivateData)
	return func(ctx context.Context) (verbs.Peer, error) {
		t, reply, err := e.askListener(ctx, request)
		if err != nil {
			return verbs.Peer{}, err
		}
		theirs, data, err := parseConnect(&reply)
		switch {
		case err != nil:
			err = fmt.Errorf("%w: the peer's Reply is malformed: %w", verbs.ErrProtocol, err)
		case reply.Reject:
			err = &verbs.RejectError{Peer: fabricPeer(&theirs, data, limits.MaxRejectData)}
		case theirs.Service != services[q.cfg.Type]:
			err = fmt.Errorf("the peer's QP is %v, not %v: %w", theirs.Service, q.cfg.Type, syscall.ECONNREFUSED)
		default:
			err = t.Reserve()
		}
		if err != nil {
			t.Drop(false)
			return verbs.Peer{}, err
		}
		terms := e.termsWith(t, &theirs, psn, min(int(theirs.ORD), limits.MaxIRD), min(int(theirs.IRD), params.ORD), uint8(params.RetryCount))
		return fabricPeer(&theirs, data, limits.MaxAcceptData), e.establishFabric(q, t, terms, request.CRC || reply.CRC, ours.Confirms)
	}
}

// askListener is ask, for which a listener that declines is no better than none.
func (e *active) askListener(ctx context.Context, request mpa.Frame) (*link.Transport, mpa.Frame, error) {
	for start := time.Now(); ; time.Sleep(redialPause) {
		t, reply, err := e.ask(ctx, request)
		if s, _, _ := ib.ParseSetup(reply.PrivateData); err != nil || s.Purpose != ib.Declined {
			return t, reply, err
		}
		if t.Drop(false); time.Since(start) >= e.p.cfg.RefusedWait {
			return nil, reply, fmt.Errorf("the listener is for another type of QP or address family: %w", syscall.ECONNREFUSED)
		}
	}
}

// establishFabric hands a transport whose setup is over to the QP. If confirms is set,
// the active side has yet to say that it is ready.
func (e *endpoint) establishFabric(q *qp, t *link.Transport, terms *fabricTerms, crc, confirms bool) error {
	e.mu.Lock()
	e.local, e.terms, e.info = t.Local, terms, verbs.ConnInfo{IRD: terms.attr.IRD, ORD: terms.attr.ORD}
	unmanaged, manager := e.unmanaged, ibconn.Manager{Ready: e.setEstablished}
	if e.keepsQP {
		manager.Left = e.cancel
	}
	e.mu.Unlock()

	q.mu.Lock()
	defer q.mu.Unlock()
	f := q.fabric
	switch {
	case q.ended || q.ep != e:
		t.Drop(false)
		return context.Cause(e.life)
	case q.cfg.Type == verbs.UD:
		t.Drop(false)
		e.setEstablished()
		return nil
	case !unmanaged && f.State() > verbs.QPInit:
		t.Drop(false)
		return check.Invalid("the QP is in state %v, so it has been connected already", f.State())
	}
	if !confirms {
		e.setEstablished()
	}
	if f.Dedicate(t, crc, manager); unmanaged || q.ended {
		return nil
	}
	return q.connect(terms.attr)
}

// A fabricRequest is rdma_cm's REQ.
type fabricRequest struct {
	theirs ib.Setup
	data   []byte
	crc    bool
	psn    verbs.PSN // ours

	declined atomic.Bool
}

func readFabricRequest(f mpa.Frame) (request, error) {
	s, data, err := parseConnect(&f)
	return &fabricRequest{theirs: s, data: data, crc: f.CRC, psn: randomPSN()}, err
}

func (r *fabricRequest) peer(e *passive) verbs.Peer {
	return fabricPeer(&r.theirs, r.data, e.setupAttr().Limits.MaxConnectData)
}

func (r *fabricRequest) terms(e *passive, params verbs.ConnParams) *fabricTerms {
	return e.termsWith(e.t, &r.theirs, r.psn, params.IRD, min(params.ORD, int(r.theirs.IRD)), r.theirs.RetryCount)
}

func (r *fabricRequest) accept(e *passive, q *qp, params verbs.ConnParams) (mpa.Frame, func() error, error) {
	if r.theirs.Service != services[q.cfg.Type] {
		return mpa.Frame{}, nil, check.Invalid("the request is for a QP of type %v, not %v", r.theirs.Service, q.cfg.Type)
	}
	terms := r.terms(e, params)
	params.ORD = terms.attr.ORD
	reply := e.dev.fabric.Frame(e.setupOf(q, r.psn, params), params.PrivateData)
	reply.Reply = true
	return reply, func() error { return e.establishFabric(q, e.t, terms, r.crc || reply.CRC, r.theirs.Confirms) }, nil
}

func (r *fabricRequest) rejection(e *passive, privateData []byte) mpa.Frame {
	purpose := ib.Connect
	if r.declined.Load() {
		purpose = ib.Declined
	}
	reply := e.p.devices[0].fabric.Frame(ib.Setup{Purpose: purpose}, privateData) // e may have no device
	reply.Reply, reply.Reject = true, true
	return reply
}
