package emul

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// A fabricQP is what a QP has on RoCE and InfiniBand, under the QP's lock.
type fabricQP struct {
	*ibconn.QP
	origin      origin
	attr        QPAttr // as last set
	psn         verbs.PSN
	qkey        atomic.Uint32 // that of attr, for an endpoint, whose lock comes after the QP's
	sendFailure error         // why it is in QPSendError
}

var services = [...]ib.Service{verbs.RC: ib.RC, verbs.UC: ib.UC, verbs.UD: ib.UD}

func randomPSN() verbs.PSN { return rand.N(verbs.PSN(ib.MaxPSN) + 1) }

func (p *pd) CreateQP(cfg verbs.QPConfig) (verbs.QP, error) {
	if err := check.Fabric(&p.dev.attr, "a QP with no endpoint"); err != nil {
		return nil, fmt.Errorf("create QP: %w", err)
	}
	q, err := newQP(nil, p, cfg, byNumber)
	if err != nil {
		return nil, err
	}
	return q, nil
}

// joinFabric gives a new QP its number and its lock.
func (q *qp) joinFabric(from origin) (err error) {
	d := q.dev
	if from == byNumber {
		if q.cfg.GID, err = d.source(q.cfg.GID); err != nil {
			return err
		}
	}
	f := &fabricQP{QP: d.fabric.NewQP(&q.queues, services[q.cfg.Type], q.cfg.SendDepth, q.groups()), origin: from}
	if from == forEndpoint {
		f.Isolate(ib.QPN(q.p.nextQPNum()), q.mu)
	} else if q.mu, err = f.Share(); err != nil {
		return err
	}
	q.fabric, q.transport, q.num = f, f.QP, uint32(f.Num())
	return nil
}

// start takes a QP from QPReset to where the call that made it leaves it.
func (q *qp) start() {
	f := q.fabric
	if f.psn = randomPSN(); f.origin == unattached {
		return
	}
	f.attr.QKey, f.attr.SendPSN = q.cfg.QKey, f.psn
	if q.enter(verbs.QPInit); q.cfg.Type == verbs.UD {
		q.enter(verbs.QPReadyToReceive)
		q.enter(verbs.QPReadyToSend)
	}
}

// withFabric calls f under the lock of an open QP, which what needs to be on a fabric.
func withFabric(queuePair verbs.QP, what string, f func(*qp) error) error {
	q, err := own[*qp](nil, "the QP", queuePair)
	if err == nil {
		err = check.Fabric(&q.dev.attr, what)
	}
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed.Load() {
		return fmt.Errorf("the QP is %w", verbs.ErrClosed)
	}
	return f(q)
}

func (q *qp) State() (verbs.QPState, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed.Load():
		return 0, q.errClosed("query state")
	case q.ended:
		return verbs.QPError, nil
	case q.fabric != nil:
		return q.fabric.State(), nil
	case q.transport == nil:
		return verbs.QPInit, nil
	}
	return verbs.QPReadyToSend, nil
}

func (q *qp) Addr() verbs.QPAddr {
	if q.fabric == nil || q.fabric.origin != byNumber {
		return verbs.QPAddr{}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.addr()
}

func (q *qp) addr() verbs.QPAddr {
	return verbs.QPAddr{
		GID: q.cfg.GID.GID, Num: q.num, PSN: q.fabric.psn, QKey: q.cfg.QKey, LID: q.dev.lid, MTU: uint16(ibconn.PortMTU.Bytes()),
	}
}

func (q *qp) Connect(peer verbs.QPAddr, params verbs.QPParams) error {
	err := withFabric(q, "connecting by QP number", func(*qp) error {
		f, d, port := q.fabric, q.dev, q.dev.portAttr()
		if err := check.ByNumber(&d.attr, f.origin == byNumber, "Connect"); err != nil {
			return err
		}
		if err := check.Connectable(q.cfg.Type, f.State()); err != nil {
			return err
		}
		t, err := check.QPParams(&d.attr, &port, q.addr(), peer, params)
		if err != nil {
			return err
		}
		return q.connect(QPAttr{
			Access: t.Access, Route: d.routeTo(q.cfg.GID, peer, t.Route), MTU: t.MTU.Bytes(), DestQP: peer.Num,
			RecvPSN: peer.PSN, SendPSN: verbs.PSN(t.PSN), IRD: t.IRD, ORD: t.ORD,
			Timeout: uint8(t.Timeout), RetryCount: t.RetryCount, RNRRetryCount: t.RNRRetryCount, RNRTimer: uint8(t.RNRTimer),
		})
	})
	if err != nil {
		return fmt.Errorf("connect to %v: %w", peer, err)
	}
	return nil
}

// connect takes a QP from QPInit to QPReadyToSend in one step.
func (q *qp) connect(attr QPAttr) (err error) {
	f := q.fabric
	if f.Path, err = q.dev.pathOf(&attr.Route); err != nil {
		return err
	}
	f.attr, f.psn = attr, attr.SendPSN
	q.enter(verbs.QPReadyToReceive)
	q.enter(verbs.QPReadyToSend)
	return nil
}

func (q *qp) Reset() error {
	err := withFabric(q, "resetting a QP", func(*qp) error {
		if err := check.ByNumber(&q.dev.attr, q.fabric.origin == byNumber, "Reset"); err != nil {
			return err
		}
		return q.reset()
	})
	if err != nil {
		return fmt.Errorf("reset: %w", err)
	}
	return nil
}

// reset drops all work, and makes the QP as new.
func (q *qp) reset() error {
	for _, c := range q.cqs() {
		if err := c.failure(); err != nil {
			return err
		}
	}
	if err := q.dev.failed(); err != nil {
		return err
	}
	f, s := q.fabric, &q.queues.Send
	q.silent = true
	f.Enter(verbs.QPReset)
	q.flushSends()
	q.flushReceives()
	q.observed()
	s.Freed.Add(uint64(s.Credit()))
	s.ForgetUnsignaled()
	for _, c := range q.cqs() {
		if c.freeSlots(q); f.origin == unattached {
			c.discard(q)
		}
	}
	if e := q.ep; e != nil {
		e.mu.Lock()
		e.qp = nil // so that its Close leaves the QP to its next use
		e.cancel(verbs.ErrDisconnected)
		e.mu.Unlock()
	}
	q.silent, q.ended, q.ep, f.attr, f.sendFailure = false, false, nil, QPAttr{}, nil
	q.cause.Store(nil)
	q.start()
	return nil
}
