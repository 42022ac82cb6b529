package emul

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/emul/internal/iwarpconn"
	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A qp is a queue pair: what verbs means by one, whatever carries its messages.
// Nothing blocks under its lock.
type qp struct {
	member
	num            uint32
	cfg            verbs.QPConfig
	pd             *pd
	sendCQ, recvCQ *cq
	srq            *srq
	cause          atomic.Pointer[error] // set as it ends

	mu        *progress.Mutex // ownMu, or the device's if the QP can share a stream
	ownMu     progress.Mutex
	queues    workq.Pair
	ep        *endpoint
	transport transport // on iWARP, nil until connected
	fabric    *fabricQP // nil on iWARP
	ended     bool
	silent    bool // work is being dropped, and gives no completion

	succeeded, failed, flushed uint64
}

// A transport carries a QP's messages. Its methods run under the QP's lock, and
// none blocks. It tells the QP of its end through workq.Owner.
type transport interface {
	// AllowsReads reports whether any Read or atomic can start.
	AllowsReads() bool
	// Posted transmits new requests, which have the given bytes, now or soon.
	Posted(bytes uint64)
	// Flush transmits them now.
	Flush()
	ReceivePosted()
	// Peek receives what has come, for a caller that polls memory.
	Peek()
	// These end it: in good order, for a fault of this side, and for a dead device.
	Disconnect(cause error)
	Fail(cause error)
	Reset(cause error)
}

var (
	_ transport = (*iwarpconn.Conn)(nil)
	_ transport = (*ibconn.QP)(nil)
)

// An origin is the call that made a QP.
type origin uint8

const (
	forEndpoint origin = iota // Endpoint.CreateQP
	byNumber                  // PD.CreateQP
	unattached                // NewQP
)

// NewQP makes a QP that has no endpoint yet, as ibv_create_qp does. [Attach] gives it
// one. On iWARP it takes receives at once. On RoCE and InfiniBand it is in QPReset,
// and [ModifyQP] takes it further. Its datagrams take the QP's own Q_Key only if the top
// bit of Dest.QKey is set.
func NewQP(domain verbs.PD, cfg verbs.QPConfig) (verbs.QP, error) {
	q, err := newQP(nil, domain, cfg, unattached)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func newQP(d *device, domain verbs.PD, cfg verbs.QPConfig, from origin) (*qp, error) {
	q := &qp{cfg: cfg}
	parents, err := q.resolve(d, domain)
	if err != nil {
		return nil, fmt.Errorf("create QP: %w", err)
	}
	d = q.dev
	q.p, q.mu = d.p, &q.ownMu
	if d.fabric == nil {
		q.num = d.p.nextQPNum()
	} else if err := q.joinFabric(from); err != nil {
		return nil, fmt.Errorf("create QP: %w", err)
	}
	q.mu.Lock() // others can find it from here on
	q.initQueues()
	if q.fabric != nil {
		q.start()
	}
	d.mu.Lock()
	d.qps[q] = struct{}{}
	d.mu.Unlock()
	q.mu.Unlock()
	if err := d.adopt(&q.object, "QP", q, parents...); err != nil {
		return nil, err
	}
	return q, nil
}

func (q *qp) initQueues() {
	w := &q.queues
	w.Owner, w.Watched, w.ReadSink = (*owner)(q), len(q.p.hooks.placing) > 0, verbs.LocalWrite
	// On iWARP a Read Response is placed as a Write is.
	if q.fabric == nil && !q.p.cfg.Profile.LaxReadSink {
		w.ReadSink |= verbs.RemoteWrite
	}
	w.Memory.Open(&q.pd.domain, q.mu)
	w.Send.Init(&q.cfg)
	sges := q.cfg.MaxRecvSGE
	if q.srq == nil {
		w.Recv.Init(q.cfg.RecvDepth, sges)
	} else {
		w.Shared, sges = &q.srq.queue, q.srq.maxSGE
	}
	w.Current.SGL = make([]verbs.SGE, sges)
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
		if err = c.failure(); err != nil {
			return nil, err
		}
		parents = append(parents, &c.object)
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
func (q *qp) cqs() []*cq {
	if q.recvCQ == q.sendCQ {
		return []*cq{q.sendCQ}
	}
	return []*cq{q.sendCQ, q.recvCQ}
}

func (q *qp) groups() (all []*progress.Group) {
	for _, c := range q.cqs() {
		all = append(all, &c.group)
	}
	return all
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
		err = check.Range(offset, len(dst), len(m.Bytes()))
	}
	if err != nil {
		return fmt.Errorf("peek: %w", err)
	}
	seen := q.p.links.Engine.Generation()
	q.mu.Lock()
	if q.live() {
		q.transport.Peek()
	}
	open := m.region.Peek(dst, offset)
	q.observed()
	q.mu.Unlock()
	switch {
	case q.closed.Load():
		return q.errClosed("peek")
	case !open:
		return m.errClosed("peek")
	}
	q.sendCQ.group.Peeked(seen)
	return q.Err()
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
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queues.Memory.Close(); q.fabric != nil {
		q.fabric.Destroy()
	}
	d := q.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.qps, q)
	d.past.add(q.counters())
}

// live reports whether the QP has a connection.
func (q *qp) live() bool { return q.transport != nil && !q.ended }

// disconnect ends the QP in good order.
func (q *qp) disconnect(cause error) { q.endBy(transport.Disconnect, cause, 0) }

// fail ends the QP for a cause that is found outside it.
func (q *qp) fail(cause error) { q.endBy(transport.Fail, cause, verbs.EventQPFatal) }

// endBy has the transport end the QP, or without one ends it with the given event.
func (q *qp) endBy(end func(transport, error), cause error, event verbs.EventType) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.live() {
		end(q.transport, cause)
	} else if !q.ended {
		q.end(cause, event)
	}
}

// end flushes all work, and tells the program. Any transport has ended.
func (q *qp) end(cause error, event verbs.EventType) {
	q.ended = true
	q.cause.CompareAndSwap(nil, &cause)
	switch cause := q.Err(); {
	case q.transport == nil || q.fabric != nil && q.ep == nil && errors.Is(cause, verbs.ErrDisconnected):
	case errors.Is(cause, verbs.ErrDisconnected):
		q.log(slog.LevelInfo, "disconnected")
	default:
		q.log(slog.LevelWarn, "connection failed", "err", cause)
	}
	q.flushSends()
	q.flushReceives()
	q.observed()
	if !q.closed.Load() {
		if event != 0 {
			q.dev.raise(verbs.Event{Type: event, QP: q, Err: q.Err()}, &q.object)
		}
		if q.srq != nil {
			q.dev.raise(verbs.Event{Type: verbs.EventQPLastWR, QP: q}, &q.object)
		}
	}
	if q.ep != nil {
		q.ep.cancel(q.Err())
	}
}

func (q *qp) log(level slog.Level, msg string, args ...any) {
	if logger := q.p.cfg.Logger; logger.Enabled(context.Background(), level) {
		logger.Log(context.Background(), level, msg, append([]any{"device", q.dev.attr.Name, "qp", q.num}, args...)...)
	}
}
