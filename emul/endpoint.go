package emul

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/iwarpconn"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// An endpoint is what the active and the passive end share.
type endpoint struct {
	member
	remote  netip.AddrPort
	life    context.Context // ends with the connection
	endLife context.CancelCauseFunc
	// connecting interrupts a Connect. Making its context a child of life would cost memory for good.
	connecting atomic.Pointer[context.CancelFunc]

	mu      sync.Mutex // after the QP's lock, if both are held
	local   netip.AddrPort
	qp      *qp
	claimed bool // by Connect, Accept or Reject
	info    verbs.ConnInfo
	terms   *fabricTerms // on RoCE and InfiniBand, once the peer has spoken
	// unmanaged is set if the program takes the QP through its states.
	unmanaged bool
	keepsQP   bool // see KeepQP
	// After AttachNumber, these are what holds the connection, and what the peer is told.
	standIn   []io.Closer
	announced ib.QPN

	ackTimeout  atomic.Uint32
	established chan struct{} // closed under the QP's lock

	conn *iwarpconn.Conn // under the QP's lock; nil until connected
}

func (e *endpoint) init(d *device, local, remote netip.AddrPort) {
	e.dev, e.local, e.remote, e.established = d, local, remote, make(chan struct{})
	e.ackTimeout.Store(cmTimeout)
	e.life, e.endLife = context.WithCancelCause(context.Background())
}

// cancel ends the endpoint's life.
func (e *endpoint) cancel(cause error) {
	e.endLife(cause)
	if interrupt := e.connecting.Load(); interrupt != nil {
		(*interrupt)()
	}
}

func (e *endpoint) base() *endpoint            { return e }
func (e *endpoint) Device() verbs.Device       { return e.dev }
func (e *endpoint) RemoteAddr() netip.AddrPort { return e.remote }
func (e *endpoint) Done() <-chan struct{}      { return e.life.Done() }

func (e *endpoint) LocalAddr() netip.AddrPort {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.local
}

func (e *endpoint) Info() verbs.ConnInfo {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.info
}

func (e *endpoint) itsQP() *qp {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.qp
}

func (e *endpoint) Err() error {
	if q := e.itsQP(); q != nil && q.Err() != nil {
		<-e.life.Done() // whoever saw a flush must see the end, which is a moment behind
	}
	return context.Cause(e.life)
}

func (e *endpoint) CreateQP(domain verbs.PD, cfg verbs.QPConfig) (verbs.QP, error) {
	e.mu.Lock()
	err := e.vacant()
	e.mu.Unlock()
	if err = cmp.Or(err, check.EndpointQP(&e.dev.attr, &cfg)); err != nil {
		return nil, fmt.Errorf("create QP: %w", err)
	}
	q, err := newQP(e.dev, domain, cfg, forEndpoint)
	if err != nil {
		return nil, err
	}
	if err := e.attach(q, false); err != nil {
		_ = q.Close() // nothing uses it yet
		return nil, fmt.Errorf("create QP: %w", err)
	}
	return q, nil
}

// Attach makes a QP from [NewQP] the endpoint's one QP, as CreateQP would have.
// On RoCE and InfiniBand, Connect and Accept then take an RC or UC QP to
// QPReadyToSend. With a UD QP they only exchange addresses; see [ConnectionAttr].
func Attach(ep verbs.Endpoint, queuePair verbs.QP) error { return attach(ep, queuePair, false) }

// AttachUnmanaged is Attach for a program that takes the QP through its states
// itself, with [ConnectionAttr] and [ModifyQP]. After Connect, it calls [Establish].
func AttachUnmanaged(ep verbs.Endpoint, queuePair verbs.QP) error { return attach(ep, queuePair, true) }

type anyEndpoint interface {
	device() *device
	base() *endpoint
}

func attach(ep verbs.Endpoint, queuePair verbs.QP, unmanaged bool) error {
	end, err := own[anyEndpoint](nil, "the endpoint", ep)
	var q *qp
	if err == nil {
		q, err = own[*qp](end.device(), "the QP", queuePair)
	}
	if err == nil {
		err = end.base().attach(q, unmanaged)
	}
	if err != nil {
		return fmt.Errorf("attach QP: %w", err)
	}
	return nil
}

// usable needs e.mu.
func (e *endpoint) usable() error {
	switch {
	case e.closed.Load():
		return fmt.Errorf("the endpoint is %w", verbs.ErrClosed)
	case e.claimed:
		return check.Invalid("the endpoint has been connected, accepted or rejected already")
	case e.life.Err() != nil:
		return fmt.Errorf("%w: the endpoint has ended: %w", verbs.ErrInvalid, context.Cause(e.life))
	}
	return nil
}

// vacant needs e.mu.
func (e *endpoint) vacant() error {
	if err := e.usable(); err != nil || e.qp == nil {
		return err
	}
	return check.Invalid("the endpoint has a QP already")
}

func (e *endpoint) attach(q *qp, unmanaged bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	switch err := e.vacant(); {
	case err != nil:
		return err
	case q.ep != nil:
		return check.Invalid("the QP has an endpoint already")
	case q.ended:
		return fmt.Errorf("%w: the QP has ended: %w", verbs.ErrInvalid, q.Err())
	}
	e.qp, e.unmanaged, q.ep = q, unmanaged, e
	return nil
}

// claim starts the one Connect or Accept, if settle finds its parameters good.
func (e *endpoint) claim(settle func(*qp) error) (*qp, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.usable(); err != nil {
		return nil, err
	}
	if e.qp == nil {
		return nil, check.Invalid("the endpoint has no QP; call CreateQP first")
	}
	if err := settle(e.qp); err != nil {
		return nil, err
	}
	e.claimed = true
	return e.qp, nil
}

// finish ends the endpoint and its QP, unless they have ended.
func (e *endpoint) finish(cause error) {
	e.mu.Lock()
	q := e.qp
	if q == nil {
		e.cancel(cause)
	}
	e.mu.Unlock()
	if q != nil {
		q.disconnect(cause)
	}
}

func (e *endpoint) Disconnect() error {
	e.finish(verbs.ErrDisconnected)
	return nil
}

func (e *endpoint) Shutdown(ctx context.Context) error {
	var conn *iwarpconn.Conn
	if q := e.itsQP(); q != nil {
		q.mu.Lock()
		conn = e.conn
		q.mu.Unlock()
	}
	if conn == nil {
		return e.Disconnect()
	}
	conn.Delivery.Reported.Store(true)
	e.finish(verbs.ErrDisconnected)
	if err := conn.Delivery.Wait(ctx); err != nil {
		return fmt.Errorf("shut down: %w", err)
	}
	return nil
}

func (e *endpoint) release(byProvider bool) {
	if q := e.itsQP(); q != nil {
		_ = q.close(byProvider) // nothing keeps a QP busy
	}
	e.finish(verbs.ErrDisconnected)
	e.mu.Lock()
	standIn := e.standIn
	e.mu.Unlock()
	closeBackward(standIn)
}
