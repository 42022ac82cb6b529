package perftest

import (
	"context"
	"errors"

	"github.com/goiwarp/iwarp/bench/internal/payload"
	"github.com/goiwarp/iwarp/verbs"
)

// A request is the one work request of a latency test. It is built once and
// signaled, and its completion is taken while the peer works.
type request struct {
	cfg  *Config
	set  *connSet
	conn *dataConn
	size int
	wr   [1]verbs.SendWR
	sge  [1]verbs.SGE
	// sending is set while the request is on the send queue.
	sending bool
}

func newRequest(set *connSet, size int) *request {
	dc := set.conns[0]
	r := &request{cfg: set.cfg, set: set, conn: dc, size: size}
	r.sge[0] = verbs.SGE{Buf: dc.local.Bytes()[:size], LKey: dc.local.LKey()}
	r.wr[0] = verbs.SendWR{Op: r.cfg.Op, SGL: r.sge[:], Remote: dc.target(), Dest: dc.dest}
	if size <= r.cfg.Inline {
		r.wr[0].Flags = verbs.Inline
	}
	return r
}

// newExchange returns this end's part in a latency test, and whether it leads.
func newExchange(r *request) (x exchange, leads bool) {
	switch {
	case r.cfg.sends():
		return &sendExchange{req: r}, r.cfg.client
	case r.cfg.writeLat():
		// perftest's server writes first. Ours need not, so it keeps iWARP's rule.
		return &writeExchange{req: r}, r.cfg.client != r.set.ctl.Stock
	}
	return fetchExchange{r}, true
}

func (r *request) send() error {
	r.sending = true
	r.conn.posted++
	_, err := r.conn.qp.PostSend(r.wr[:])
	return err
}

// awaitCompletion waits for the request's completion, when no other can come.
func (r *request) awaitCompletion(ctx context.Context) error {
	if !r.sending {
		return nil
	}
	wcs, err := r.set.nextCompletions(ctx)
	if err != nil {
		return err
	}
	r.sending = false
	return wcs[0].Err()
}

func (r *request) drive() error {
	n, err := r.set.cq.Poll(r.set.wcs[:1])
	if n == 0 {
		return err
	}
	if err = r.set.wcs[0].Err(); err == nil {
		err = errOutOfTurn
	}
	return err
}

var errOutOfTurn = errors.New("the peer sent out of turn: is it running the same test?")

// A sendExchange answers each Send with another.
type sendExchange struct {
	req *request
	// spent is the receive to put back, once that delays nothing.
	spent  [1]verbs.RecvWR
	repost bool
}

func (x *sendExchange) drive() error { return x.req.drive() }

func (x *sendExchange) post() error {
	r := x.req
	if r.cfg.Verify {
		payload.Fill(r.sge[0].Buf, r.conn.posted, r.cfg.client)
	}
	if err := r.send(); err != nil {
		return err
	}
	return x.putBack()
}

// putBack posts the receive that the last message took.
func (x *sendExchange) putBack() (err error) {
	if x.repost {
		x.repost = false
		_, err = x.req.conn.receives.PostRecv(x.spent[:])
	}
	return err
}

func (x *sendExchange) await(ctx context.Context) error {
	r := x.req
	for r.sending || !x.repost {
		wcs, err := r.set.nextCompletions(ctx)
		if err != nil {
			return err
		}
		for i := range wcs {
			switch wc := &wcs[i]; {
			case wc.Status != verbs.StatusOK:
				return wc.Err()
			case wc.Op != verbs.OpRecv && wc.Op != verbs.OpRecvImm:
				r.sending = false
			case x.repost:
				return errOutOfTurn
			default:
				if x.spent[0], err = r.set.takeMessage(r.conn, wc, r.size); err != nil {
					return err
				}
				x.repost = true
			}
		}
	}
	return nil
}

// A writeExchange puts the number of the round in the last byte of each Write, and
// watches that byte of its own buffer.
type writeExchange struct {
	req   *request
	round byte
	seen  [1]byte
}

func (x *writeExchange) drive() error { return x.req.drive() }

func (x *writeExchange) post() error {
	r := x.req
	buf := r.sge[0].Buf
	if r.cfg.Verify {
		payload.Fill(buf[:r.size-1], r.conn.posted, r.cfg.client)
	}
	x.round++
	buf[r.size-1] = x.round
	return r.send()
}

func (x *writeExchange) await(ctx context.Context) error {
	r := x.req
	if err := r.awaitCompletion(ctx); err != nil {
		return err
	}
	want := x.seen[0] + 1
	for n := 1; ; n++ {
		err := r.conn.qp.Peek(r.conn.exposed, r.size-1, x.seen[:])
		if x.seen[0] == want { // even from a peer that has closed since
			break
		}
		if err == nil {
			err = idle(ctx, n)
		}
		if err != nil {
			return err
		}
	}
	r.conn.received++
	if !r.cfg.Verify {
		return nil
	}
	got := r.set.verifier.received[:r.size-1]
	if err := r.conn.qp.Peek(r.conn.exposed, 0, got); err != nil {
		return err
	}
	return payload.Check(got, r.conn.received-1, !r.cfg.client)
}

// A fetchExchange makes Reads or atomics, which the peer's device answers alone.
type fetchExchange struct{ req *request }

func (x fetchExchange) drive() error { return x.req.drive() }

func (x fetchExchange) post() error {
	r := x.req
	if r.cfg.Verify {
		r.set.verifier.invalidate(r.sge[0].Buf, 0)
	}
	r.wr[0].Atomic = increment(r.conn.posted)
	return r.send()
}

func (x fetchExchange) await(ctx context.Context) error {
	r := x.req
	if err := r.awaitCompletion(ctx); err != nil || !r.cfg.Verify {
		return err
	}
	return r.set.verifier.checkFetched(r.sge[0].Buf, 0, r.conn.posted-1)
}

// increment holds the operands with which either atomic adds one to old.
func increment(old int64) verbs.Atomic {
	return verbs.Atomic{Add: 1, Compare: uint64(old), Swap: uint64(old + 1)}
}
