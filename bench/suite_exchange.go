package bench

import (
	"context"
	"errors"

	"github.com/goiwarp/iwarp/verbs"
)

// A volley is the exchange of a latency test on a QP. Its one request is built
// once and signaled, and that completion is reaped while the peer works.
type volley struct {
	*session
	*lane
	size int
	wr   [1]verbs.SendWR
	sge  [1]verbs.SGE
	// sending is set while the request is on the send queue.
	sending bool
	// spent is the receive to put back, once that delays nothing.
	spent  [1]verbs.RecvWR
	repost bool
	round  byte
	seen   [1]byte
}

// A qpExchange is an exchange whose last word needs seeing off.
type qpExchange interface {
	exchange
	settle(ctx context.Context) error
}

// newExchange returns this end's part in a latency test, and whether it leads.
func (s *session) newExchange(size int) (x qpExchange, leads bool) {
	l := s.lanes[0]
	v := &volley{session: s, lane: l, size: size}
	v.sge[0] = verbs.SGE{Buf: l.local.Bytes()[:size], LKey: l.local.LKey()}
	v.wr[0] = verbs.SendWR{Op: s.opcode(), SGL: v.sge[:], Remote: l.peer}
	if size <= s.Inline {
		v.wr[0].Flags = verbs.Inline
	}
	switch s.Test {
	case SendLat:
		return sendVolley{v}, s.client
	case WriteLat:
		// perftest's server writes first. Ours need not, so it keeps iWARP's rule.
		return writeVolley{v}, s.client != s.ctl.Stock
	}
	return fetchVolley{v}, true
}

func (v *volley) send() error {
	v.sending = true
	v.posted++
	_, err := v.qp.PostSend(v.wr[:])
	return err
}

// settle waits for the request's completion, when no other can come.
func (v *volley) settle(ctx context.Context) error {
	if !v.sending {
		return nil
	}
	wcs, err := v.reap(ctx)
	if err != nil {
		return err
	}
	v.sending = false
	return wcs[0].Err()
}

func (v *volley) drive() error {
	n, err := v.cq.Poll(v.wcs[:1])
	if n == 0 {
		return err
	}
	if err = v.wcs[0].Err(); err == nil {
		err = errOutOfTurn
	}
	return err
}

var errOutOfTurn = errors.New("the peer sent out of turn: is it running the same test?")

type sendVolley struct{ *volley }

func (v sendVolley) post() error {
	if v.Verify {
		fillPayload(v.sge[0].Buf, v.posted, v.client)
	}
	err := v.send()
	if v.repost && err == nil {
		v.repost = false
		_, err = v.receives.PostRecv(v.spent[:])
	}
	return err
}

func (v sendVolley) await(ctx context.Context) error {
	for v.sending || !v.repost {
		wcs, err := v.reap(ctx)
		if err != nil {
			return err
		}
		for i := range wcs {
			switch wc := &wcs[i]; {
			case wc.Status != verbs.StatusOK:
				return wc.Err()
			case wc.Op != verbs.OpRecv:
				v.sending = false
			case v.repost:
				return errOutOfTurn
			default:
				if v.spent[0], err = v.take(v.lane, wc, v.size); err != nil {
					return err
				}
				v.repost = true
			}
		}
	}
	return nil
}

// A writeVolley puts the number of the round in the last byte of each Write, and
// watches that byte of its own buffer.
type writeVolley struct{ *volley }

func (v writeVolley) post() error {
	buf := v.sge[0].Buf
	if v.Verify {
		fillPayload(buf[:v.size-1], v.posted, v.client)
	}
	v.round++
	buf[v.size-1] = v.round
	return v.send()
}

func (v writeVolley) await(ctx context.Context) error {
	if err := v.settle(ctx); err != nil {
		return err
	}
	want := v.seen[0] + 1
	for n := 1; ; n++ {
		err := v.qp.Peek(v.exposed, v.size-1, v.seen[:])
		if v.seen[0] == want { // even from a peer that has closed since
			break
		}
		if err == nil {
			err = idle(ctx, n)
		}
		if err != nil {
			return err
		}
	}
	v.received++
	if !v.Verify {
		return nil
	}
	got := v.scratch[:v.size-1]
	if err := v.qp.Peek(v.exposed, 0, got); err != nil {
		return err
	}
	return checkPayload(got, v.received-1, !v.client)
}

// A fetchVolley makes Reads or atomics, which the peer's device answers alone.
type fetchVolley struct{ *volley }

func (v fetchVolley) post() error {
	if v.Verify {
		v.spoil(v.sge[0].Buf, 0)
	}
	v.wr[0].Atomic = increment(v.posted)
	return v.send()
}

func (v fetchVolley) await(ctx context.Context) error {
	if err := v.settle(ctx); err != nil || !v.Verify {
		return err
	}
	return v.checkFetched(v.sge[0].Buf, 0, v.posted-1)
}

// increment holds the operands with which either atomic adds one to old.
func increment(old int64) verbs.Atomic {
	return verbs.Atomic{Add: 1, Compare: uint64(old), Swap: uint64(old + 1)}
}
