package emul

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// A qp is a queue pair and its connection. Whoever holds its lock may frame,
// write, read and place: a caller that posts or polls, or the driver. Nothing
// blocks under it.
type qp struct {
	member
	num            uint32
	cfg            verbs.QPConfig
	pd             *pd
	sendCQ, recvCQ *cq
	srq            *srq
	cause          atomic.Pointer[error] // set as it ends

	mu      sync.Mutex
	waiting atomic.Int32 // callers blocked on mu, whom spinning pollers must let in

	ep         *endpoint
	link       link // nil until connected
	ended      bool
	stream     rdmap.Stream
	sq         sendQueue
	rq         recvQueue
	tx         sender
	rx         receiver
	opening    opening
	windows    []*mw
	recentKeys [4]*grant
	counters   Counters
	delivery   delivery // once ended
	trace      bool     // log each message
}

func (q *qp) lock() {
	if !q.mu.TryLock() {
		q.waiting.Add(1)
		q.mu.Lock()
		q.waiting.Add(-1)
	}
}

func (q *qp) tryLock() bool { return q.waiting.Load() == 0 && q.mu.TryLock() }
func (q *qp) unlock()       { q.mu.Unlock() }

// NewQP makes a QP that has no endpoint yet, as ibv_create_qp does. It takes
// receives at once; [Attach] gives it an endpoint.
func NewQP(domain verbs.PD, cfg verbs.QPConfig) (verbs.QP, error) {
	q, err := newQP(nil, domain, cfg)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func newQP(d *device, domain verbs.PD, cfg verbs.QPConfig) (*qp, error) {
	q := &qp{cfg: cfg}
	parents, err := q.resolve(d, domain)
	if err != nil {
		return nil, fmt.Errorf("create QP: %w", err)
	}
	d = q.dev
	q.sq.init(&q.cfg)
	if q.srq == nil {
		q.rq.init(q.cfg.RecvDepth, q.cfg.MaxRecvSGE)
	}
	q.rx.recv.sgl = make([]verbs.SGE, 0, max(q.cfg.MaxRecvSGE, 1))
	q.p = d.p
	q.pd.qps.Add(1)
	q.lock() // others can find it from here on
	d.mu.Lock()
	d.lastQP = d.lastQP%(1<<24-1) + 1
	q.num = d.lastQP
	d.qps[q] = struct{}{}
	d.mu.Unlock()
	q.unlock()
	if err := d.adopt(&q.object, "QP", q, parents...); err != nil {
		return nil, err
	}
	return q, nil
}

// resolve checks the config, and finds the objects that it names.
func (q *qp) resolve(d *device, domain verbs.PD) (parents []*object, err error) {
	if q.pd, err = own[*pd](d, "the PD", domain); err != nil {
		return nil, err
	}
	q.dev = q.pd.dev
	if err = check.QP(&q.dev.attr, &q.cfg); err != nil {
		return nil, err
	}
	if q.sendCQ, err = own[*cq](q.dev, "SendCQ", q.cfg.SendCQ); err != nil {
		return nil, err
	}
	if q.recvCQ, err = own[*cq](q.dev, "RecvCQ", q.cfg.RecvCQ); err != nil {
		return nil, err
	}
	parents = []*object{&q.pd.object}
	for _, c := range q.cqs() {
		if c != nil {
			if err = c.failure(); err != nil {
				return nil, err
			}
			parents = append(parents, &c.object)
		}
	}
	if q.cfg.SRQ != nil {
		if q.srq, err = own[*srq](q.dev, "SRQ", q.cfg.SRQ); err != nil {
			return nil, err
		}
		parents = append(parents, &q.srq.object)
	}
	return parents, nil
}

// cqs gives the send CQ, and the receive CQ if it is another.
func (q *qp) cqs() [2]*cq {
	if q.recvCQ == q.sendCQ {
		return [2]*cq{q.sendCQ}
	}
	return [2]*cq{q.sendCQ, q.recvCQ}
}

func (q *qp) Num() uint32            { return q.num }
func (q *qp) Config() verbs.QPConfig { return q.cfg }

func (q *qp) Err() error {
	if cause := q.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (q *qp) Peek(region verbs.MR, offset int, dst []byte) error {
	m, err := own[*mr](q.dev, "the MR", region)
	if err == nil {
		err = check.Range(offset, len(dst), len(m.grant.buf))
	}
	if err != nil {
		return fmt.Errorf("peek: %w", err)
	}
	seen := q.p.naps.generation()
	q.lock()
	q.tx.peeks++
	if q.live() {
		q.link.peek()
	}
	if m.users.enter() {
		copyRacing(dst, m.grant.buf[offset:])
		m.users.leave()
	} else {
		err = m.errClosed("peek")
	}
	q.observed()
	q.unlock()
	switch {
	case q.closed.Load():
		return q.errClosed("peek")
	case err != nil:
		return err
	}
	q.sendCQ.peeked(seen)
	return q.Err()
}

func (q *qp) observed() {
	for i := range q.p.cfg.Hooks {
		if observed := q.p.cfg.Hooks[i].Observed; observed != nil {
			observed(q)
		}
	}
}

func (q *qp) hazard(h Hazard) {
	for i := range q.p.cfg.Hooks {
		if hazard := q.p.cfg.Hooks[i].Hazard; hazard != nil {
			hazard(q, h)
		}
	}
}

// Drain never has to wait: ending a QP flushes it at once.
func (q *qp) Drain(context.Context) error {
	if q.closed.Load() {
		return q.errClosed("drain")
	}
	q.disconnect(verbs.ErrDisconnected)
	return nil
}

func (q *qp) release(bool) {
	q.disconnect(verbs.ErrDisconnected)
	q.lock()
	for len(q.windows) > 0 {
		q.windows[0].unbind()
	}
	for _, c := range q.cqs() {
		if c != nil {
			c.poller.forget(q)
		}
	}
	q.recentKeys = [len(q.recentKeys)]*grant{}
	d := q.dev
	d.mu.Lock()
	delete(d.qps, q)
	d.past.add(&q.counters)
	d.mu.Unlock()
	q.unlock()
	q.pd.qps.Add(-1)
}

// live reports whether the QP has a connection.
func (q *qp) live() bool { return q.link != nil && !q.ended }

func (q *qp) log(level slog.Level, msg string, args ...any) {
	if logger := q.p.cfg.Logger; logger.Enabled(context.Background(), level) {
		logger.Log(context.Background(), level, msg, append([]any{"device", q.dev.attr.Name, "qp", q.num}, args...)...)
	}
}
