package emul

import (
	"fmt"
	"sync/atomic"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A request is a posted send request.
type request struct {
	verbs.SendWR
	length   uint32
	status   verbs.Status // what it is to be flushed with
	awaiting bool         // a Read or atomic with no whole response yet
	msn      ddp.MSN      // of that Read or atomic
	end      uint64       // where its last byte is in the stream, once framed
}

func (r *request) needsResponse() bool { return r.Op >= verbs.OpRead && r.Op <= verbs.OpMaskedCmpSwap }

// A sendQueue numbers its requests from 0: retired <= framed <= posted.
type sendQueue struct {
	slots                   []request
	inline                  []byte
	posted, framed, retired uint64
	credited                uint64 // requests whose slots a completion has taken charge of
	lastSignaled            uint64 // the number after that of the newest signaled request
	freed                   atomic.Uint64
}

func (s *sendQueue) init(cfg *verbs.QPConfig) {
	s.slots = make([]request, ringSize(cfg.SendDepth))
	s.inline = make([]byte, len(s.slots)*cfg.MaxInline)
	lists := make([]verbs.SGE, len(s.slots)*cfg.MaxSendSGE)
	for i := range s.slots {
		s.slots[i].SGL = lists[i*cfg.MaxSendSGE:][:0:cfg.MaxSendSGE]
	}
}

func (s *sendQueue) index(seq uint64) int     { return int(seq & uint64(len(s.slots)-1)) }
func (s *sendQueue) slot(seq uint64) *request { return &s.slots[s.index(seq)] }

func (q *qp) PostSend(wrs []verbs.SendWR) (n int, err error) {
	for i := range q.p.cfg.Hooks {
		if posting := q.p.cfg.Hooks[i].Posting; posting != nil {
			posting(q.dev, q, wrs)
		}
	}
	q.lock()
	defer q.unlock()
	switch {
	case q.closed.Load():
		return 0, q.errClosed("post send")
	case q.link == nil && !q.ended:
		return 0, fmt.Errorf("post send: %w", check.Invalid("the QP is not connected yet"))
	}
	for ; n < len(wrs); n++ {
		if err = q.postSend(&wrs[n]); err != nil {
			err = fmt.Errorf("post %v %d: %w", wrs[n].Op, wrs[n].ID, err)
			break
		}
	}
	switch {
	case q.ended:
		q.flushSends()
	case err != nil:
		q.transmit()
	case n > 0:
		q.checkSendFirst()
		q.link.posted(q.inBurst())
	}
	return n, err
}

// inBurst reports whether the program has posted already since it last polled.
func (q *qp) inBurst() bool {
	polls := q.sendCQ.poller.polls.Load() + q.recvCQ.poller.polls.Load() + q.tx.peeks + 1
	burst := polls == q.tx.polls
	q.tx.polls = polls
	return burst
}

func (q *qp) postSend(wr *verbs.SendWR) error {
	length, err := check.Send(&q.dev.attr, &q.cfg, wr)
	if err == nil {
		err = q.admit(wr)
	}
	if err != nil {
		return err
	}
	s := &q.sq
	r := s.slot(s.posted)
	own := r.SGL[:0]
	r.SendWR, r.length, r.status, r.awaiting = *wr, length, verbs.StatusFlushed, false
	if wr.Flags&verbs.Inline == 0 {
		r.SGL = append(own, wr.SGL...)
	} else {
		data := s.inline[s.index(s.posted)*q.cfg.MaxInline:][:0]
		for i := range wr.SGL {
			data = append(data, wr.SGL[i].Buf...)
		}
		r.SGL = append(own, verbs.SGE{Buf: data})
	}
	if wr.Op == verbs.OpBindMW {
		r.Remote = nextKey(&wr.Bind)
	}
	s.posted++
	if wr.Flags&verbs.Unsignaled == 0 {
		s.lastSignaled = s.posted
	}
	q.tx.unframed += uint64(length)
	return nil
}

// admit makes the checks that depend on the QP's state.
func (q *qp) admit(wr *verbs.SendWR) error {
	s := &q.sq
	switch {
	case wr.Op == verbs.OpBindMW:
		if err := q.checkBind(&wr.Bind); err != nil {
			return err
		}
	case wr.Op >= verbs.OpRead && wr.Op <= verbs.OpMaskedCmpSwap && q.opening.terms.ORD == 0 && !q.ended:
		return check.Invalid("the connection's ORD is 0, so it allows no Read or atomic")
	}
	depth := uint64(q.cfg.SendDepth)
	if s.posted-s.lastSignaled >= depth && !q.ended {
		q.hazard(HazardUnsignaledFull)
		if s.posted-s.freed.Load() >= depth {
			return fmt.Errorf("%w: all %d slots hold unsignaled work, which only a later completion frees; signal some requests",
				verbs.ErrQueueFull, depth)
		}
	}
	if s.posted-s.freed.Load() >= depth {
		return fmt.Errorf("%w: all %d slots are in use until a completion is polled", verbs.ErrQueueFull, depth)
	}
	for i := range q.p.cfg.Hooks {
		if hook := q.p.cfg.Hooks[i].PostSend; hook != nil {
			if err := hook(q, s.posted, wr); err != nil {
				return err
			}
		}
	}
	return nil
}

func (q *qp) PostRecv(wrs []verbs.RecvWR) (int, error) {
	q.lock()
	defer q.unlock()
	switch {
	case q.closed.Load():
		return 0, q.errClosed("post receive")
	case q.srq != nil:
		return 0, fmt.Errorf("post receive: %w", check.Invalid("the QP takes its receives from an SRQ"))
	}
	n, err := q.rq.post(q.dev, q, wrs)
	if q.ended {
		q.flushReceives()
	} else if q.rx.stalled != nil {
		q.link.resume()
	}
	return n, err
}
