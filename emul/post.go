package emul

import (
	"fmt"

	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

func (q *qp) PostSend(wrs []verbs.SendWR) (int, error) { return q.post(wrs, false) }

// PostAll is QP.PostSend as ibv_wr_complete has it: if a request is bad or has no room,
// it takes none. Only a PostSend hook can stop it midway.
func PostAll(queuePair verbs.QP, wrs []verbs.SendWR) (int, error) {
	q, ok := queuePair.(*qp)
	if !ok {
		return 0, fmt.Errorf("post send: %w", check.Invalid("the QP does not belong to the emulator"))
	}
	return q.post(wrs, len(wrs) > 1)
}

func (q *qp) post(wrs []verbs.SendWR, allOrNone bool) (n int, err error) {
	for _, posting := range q.p.hooks.posting {
		posting(q.dev, q, wrs)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed.Load():
		return 0, q.errClosed("post send")
	case q.transport == nil && !q.ended:
		return 0, fmt.Errorf("post send: %w", check.Invalid("the QP is not connected yet"))
	case q.fabric != nil && q.fabric.State() < verbs.QPReadyToSend:
		return 0, fmt.Errorf("post send: %w", check.Invalid("the QP is not connected yet: its state is %v", q.fabric.State()))
	case allOrNone:
		if err := q.checkAll(wrs); err != nil {
			return 0, err
		}
	}
	var bytes uint64
	for ; n < len(wrs); n++ {
		var length uint32
		if length, err = q.postSend(&wrs[n]); err != nil {
			err = fmt.Errorf("post %v %d: %w", wrs[n].Op, wrs[n].ID, err)
			break
		}
		bytes += uint64(length)
	}
	switch {
	case q.ended:
		q.flushSends()
	case err != nil:
		q.transport.Flush()
	case n > 0:
		q.transport.Posted(bytes)
	}
	return n, err
}

func (q *qp) checkAll(wrs []verbs.SendWR) error {
	for i := range wrs {
		if _, err := q.checkSend(&wrs[i]); err != nil {
			return fmt.Errorf("post %v %d: %w", wrs[i].Op, wrs[i].ID, err)
		}
	}
	if room := q.queues.Send.Room(); room < len(wrs) {
		if !q.ended {
			q.transport.Flush()
		}
		return fmt.Errorf("post %d requests: %w: %d slots are free until a completion is polled", len(wrs), verbs.ErrQueueFull, room)
	}
	return nil
}

func (q *qp) postSend(wr *verbs.SendWR) (length uint32, err error) {
	if length, err = q.checkSend(wr); err == nil {
		err = q.admit(wr)
	}
	if err != nil {
		return 0, err
	}
	if q.queues.Send.Post(wr, length); wr.Op == verbs.OpBindMW {
		q.queues.Send.SetBind(bindingOf(&wr.Bind))
	} else if wr.Dest.AH != nil {
		key := wr.Dest.QKey
		if key == 0 && q.fabric.origin != unattached { // to libibverbs, 0 is a key like any other
			key = q.fabric.attr.QKey
		}
		q.fabric.SetDest(&wr.Dest.AH.(*ah).path, ib.QPN(wr.Dest.Num), uint32(key))
	}
	return length, nil
}

// checkSend checks a request, and returns its length.
func (q *qp) checkSend(wr *verbs.SendWR) (uint32, error) {
	length, err := check.Send(&q.dev.attr, &q.cfg, wr)
	switch {
	case err != nil:
	case wr.Op == verbs.OpBindMW:
		err = q.checkBind(&wr.Bind)
	case wr.Dest.AH != nil:
		err = q.checkAH(wr.Dest.AH)
	case check.Op(wr.Op).Kind.HasResponse() && !q.ended && !q.transport.AllowsReads():
		err = check.Invalid("the connection's ORD is 0, so it allows no Read or atomic")
	}
	return length, err
}

// admit finds a good request a place in the queue.
func (q *qp) admit(wr *verbs.SendWR) error {
	s := &q.queues.Send
	if s.AllUnsignaled() && !q.ended {
		if q.hazard(HazardUnsignaledFull); s.Full() {
			return fmt.Errorf("%w: all %d slots hold unsignaled work, which only a later completion frees; signal some requests",
				verbs.ErrQueueFull, q.cfg.SendDepth)
		}
	}
	if s.Full() {
		return fmt.Errorf("%w: all %d slots are in use until a completion is polled", verbs.ErrQueueFull, q.cfg.SendDepth)
	}
	for _, hook := range q.p.hooks.postSend {
		if err := hook(q, s.Posted, wr); err != nil {
			return err
		}
	}
	return nil
}

func (q *qp) PostRecv(wrs []verbs.RecvWR) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed.Load():
		return 0, q.errClosed("post receive")
	case q.srq != nil:
		return 0, fmt.Errorf("post receive: %w", check.Invalid("the QP takes its receives from an SRQ"))
	case q.fabric != nil && q.fabric.State() == verbs.QPReset:
		return 0, fmt.Errorf("post receive: %w", check.Invalid("the QP is in state RESET"))
	}
	n, err := q.dev.postReceives(&q.queues.Recv, q, wrs)
	if q.ended {
		q.flushReceives()
	} else if q.transport != nil {
		q.transport.ReceivePosted()
	}
	return n, err
}

// postReceives posts to the queue of a QP or an SRQ, whose lock is held.
func (d *device) postReceives(r *workq.RecvQueue, owner any, wrs []verbs.RecvWR) (int, error) {
	for i := range wrs {
		if err := d.postReceive(r, owner, &wrs[i]); err != nil {
			return i, fmt.Errorf("post receive %d: %w", wrs[i].ID, err)
		}
	}
	return len(wrs), nil
}

func (d *device) postReceive(r *workq.RecvQueue, owner any, wr *verbs.RecvWR) error {
	size, err := check.List(&d.attr, wr.SGL, r.MaxSGE)
	if err != nil {
		return err
	}
	if r.Full() {
		return fmt.Errorf("%w: all %d receives are posted or have completions not yet polled", verbs.ErrQueueFull, r.Depth)
	}
	for _, hook := range d.p.hooks.postRecv {
		if err := hook(owner, r.Posted, wr); err != nil {
			return err
		}
	}
	r.Post(wr, size)
	return nil
}
