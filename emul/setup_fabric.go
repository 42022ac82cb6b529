package emul

import (
	"context"
	"fmt"
	"slices"
	"syscall"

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
	end, err := own[anyEndpoint](nil, "the endpoint", ep)
	if err == nil {
		err = check.Fabric(&end.device().attr, "a connection's QP attributes")
	}
	if err != nil {
		return QPAttr{}, 0, err
	}
	e := end.base()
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

// setupOf is what a side says of its QP.
func setupOf(q *qp, psn verbs.PSN, params verbs.ConnParams) ib.Setup {
	return ib.Setup{
		Purpose: ib.Connect, Service: services[q.cfg.Type], QPN: ib.QPN(q.num), PSN: ib.PSN(psn), QKey: q.fabric.qkey.Load(),
		MTU: ibconn.PortMTU, IRD: uint8(params.IRD), ORD: uint8(params.ORD),
		RetryCount: uint8(params.RetryCount), RNRRetryCount: uint8(params.RNRRetryCount),
	}
}

// termsWith gives the attributes of a QP whose peer said theirs.
func (e *endpoint) termsWith(t *link.Transport, theirs *ib.Setup, psn verbs.PSN, ird, ord int, retries uint8) *fabricTerms {
	d := e.dev
	source, ok := check.PickGID(d.fabric.GIDs(), t.Local.Addr().As16())
	peer := verbs.QPAddr{GID: t.Remote.Addr().As16(), LID: d.lid}
	if !ok {
		source, _ = d.source(verbs.GIDEntry{})
	}
	if d.lid != 0 && t.Remote.Addr().IsLoopback() {
		peer.GID = ibconn.GIDOf(d.lid)
	}
	return &fabricTerms{kind: verbs.QPType(slices.Index(services[:], theirs.Service)), attr: QPAttr{
		Access: check.RemoteAccess, Port: 1, QKey: verbs.QKey(theirs.QKey), Route: d.routeTo(source, peer, verbs.Route{HopLimit: 64}),
		MTU: theirs.MTU.Bytes(), DestQP: uint32(theirs.QPN), RecvPSN: psn, SendPSN: verbs.PSN(theirs.PSN), IRD: ird, ORD: ord,
		Timeout: cmTimeout, RetryCount: retries, RNRRetryCount: theirs.RNRRetryCount,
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
	return func(ctx context.Context) (verbs.Peer, error) {
		psn := randomPSN()
		request := e.dev.fabric.Frame(setupOf(q, psn, params), params.PrivateData)
		t, reply, err := e.ask(ctx, request)
		if err != nil {
			return verbs.Peer{}, err
		}
		theirs, data, err := parseConnect(&reply)
		switch {
		case err != nil:
			err = fmt.Errorf("%w: the peer's Reply is malformed: %w", verbs.ErrProtocol, err)
		case reply.Reject:
			err = &verbs.RejectError{Peer: fabricPeer(&theirs, data, rejectData)}
		case theirs.Service != services[q.cfg.Type]:
			err = fmt.Errorf("the peer's QP is %v, not %v: %w", theirs.Service, q.cfg.Type, syscall.ECONNREFUSED)
		default:
			err = t.Reserve()
		}
		if err != nil {
			t.Drop(false)
			return verbs.Peer{}, err
		}
		limits := &e.dev.attr.Limits
		terms := e.termsWith(t, &theirs, psn, min(int(theirs.ORD), limits.MaxIRD), min(int(theirs.IRD), params.ORD), uint8(params.RetryCount))
		return fabricPeer(&theirs, data, acceptData), e.establishFabric(q, t, terms, request.CRC || reply.CRC)
	}
}

// establishFabric hands a transport whose setup is over to the QP.
func (e *endpoint) establishFabric(q *qp, t *link.Transport, terms *fabricTerms, crc bool) error {
	e.mu.Lock()
	e.local, e.terms, e.info = t.Local, terms, verbs.ConnInfo{IRD: terms.attr.IRD, ORD: terms.attr.ORD}
	unmanaged := e.unmanaged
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
		return nil
	case !unmanaged && f.State() > verbs.QPInit:
		t.Drop(false)
		return check.Invalid("the QP is in state %v, so it has been connected already", f.State())
	}
	if f.Dedicate(t, crc); unmanaged || q.ended {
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
}

func readFabricRequest(f mpa.Frame) (request, error) {
	s, data, err := parseConnect(&f)
	return &fabricRequest{theirs: s, data: data, crc: f.CRC, psn: randomPSN()}, err
}

func (r *fabricRequest) peer(*passive) verbs.Peer { return fabricPeer(&r.theirs, r.data, connectData) }

func (r *fabricRequest) terms(e *passive, params verbs.ConnParams) *fabricTerms {
	return e.termsWith(e.t, &r.theirs, r.psn, params.IRD, min(params.ORD, int(r.theirs.IRD)), r.theirs.RetryCount)
}

func (r *fabricRequest) accept(e *passive, q *qp, params verbs.ConnParams) (mpa.Frame, func() error, error) {
	if r.theirs.Service != services[q.cfg.Type] {
		return mpa.Frame{}, nil, check.Invalid("the request is for a QP of type %v, not %v", r.theirs.Service, q.cfg.Type)
	}
	terms := r.terms(e, params)
	params.ORD = terms.attr.ORD
	reply := e.dev.fabric.Frame(setupOf(q, r.psn, params), params.PrivateData)
	reply.Reply = true
	return reply, func() error { return e.establishFabric(q, e.t, terms, r.crc || reply.CRC) }, nil
}

func (r *fabricRequest) rejection(e *passive, privateData []byte) mpa.Frame {
	reply := e.p.devices[0].fabric.Frame(ib.Setup{Purpose: ib.Connect}, privateData) // e may have no device
	reply.Reply, reply.Reject = true, true
	return reply
}
