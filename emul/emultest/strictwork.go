package emultest

import (
	"hash/maphash"
	"slices"
	"time"
	"unsafe"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A request is a work request whose buffers the program has lent to the device.
//
// The emulator often finishes a request within its post, so the loan runs until
// the program can know that, and not just until it is so.
type request struct {
	Request
	seq     uint64
	posted  stack
	regions []verbs.MR
	ah      verbs.AH
	watched [][]byte // data that the program must leave alone
	sum     uint64
}

type sendQueue struct {
	lent        []*request // in order
	finished    uint64     // requests that the device is done with
	first, last *request
	held        *time.Timer // runs while the first request waits for the initiator
}

// release ends the wait for the initiator, and reports whether there was one.
func (sq *sendQueue) release() bool {
	held := sq.held
	if sq.held = nil; held != nil {
		held.Stop()
	}
	return held != nil
}

type recvQueue struct {
	lent map[uint64]*request // an SRQ's finish out of order
	last *request
}

func newRecvQueue() *recvQueue { return &recvQueue{lent: map[uint64]*request{}} }

func recvQueueOf(qp verbs.QP) any {
	if srq := qp.Config().SRQ; srq != nil {
		return srq
	}
	return qp
}

var sumSeed = maphash.MakeSeed()

func sum(bufs [][]byte) uint64 {
	var h maphash.Hash
	h.SetSeed(sumSeed)
	for _, b := range bufs {
		_, _ = h.Write(b)
	}
	return h.Sum64()
}

// span gives the addresses of b, which does not move: it has escaped to the heap
// or is not Go's.
func span(b []byte) (start, end uintptr) {
	start = uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return start, start + uintptr(len(b))
}

func overlap(a, b []byte) bool {
	aStart, aEnd := span(a)
	bStart, bEnd := span(b)
	return max(aStart, bStart) < min(aEnd, bEnd)
}

// lend notes the regions of sgl in r. An element outside its region is left
// alone, since it may not be memory at all, and the device will refuse it.
func (c *checker) lend(r *request, sgl []verbs.SGE, watch bool) {
	for _, sge := range sgl {
		start, end := span(sge.Buf)
		for _, mr := range c.regions[sge.LKey] {
			if lo, hi := span(mr.Bytes()); lo <= start && start < end && end <= hi {
				r.regions = append(r.regions, mr)
				if watch {
					r.watched = append(r.watched, sge.Buf)
				}
				break
			}
		}
	}
	r.sum = sum(r.watched)
}

// verify checks the data of r, and stops watching it.
func (c *checker) verify(qp verbs.QP, r *request) {
	if r.watched != nil && sum(r.watched) != r.sum {
		c.found(BufferChanged, qp, r, "the program changed the data before it saw the request complete, "+
			"and an adapter may still be reading it")
	}
	r.watched = nil
}

// settle ends the loans of the requests before seq.
func (c *checker) settle(qp verbs.QP, sq *sendQueue, seq uint64) {
	for len(sq.lent) > 0 && sq.lent[0].seq < seq {
		c.verify(qp, sq.lent[0])
		sq.lent[0], sq.lent = nil, sq.lent[1:]
	}
}

func (c *checker) onPostSend(qp verbs.QP, seq uint64, wr *verbs.SendWR) error {
	r := &request{Request: Request{ID: wr.ID, Op: wr.Op}, seq: seq, ah: wr.Dest.AH, posted: callers()}
	c.mu.Lock()
	defer c.mu.Unlock()
	sq := c.sends[qp]
	if sq == nil {
		return nil
	}
	if wr.Flags&verbs.Inline != 0 {
		for _, sge := range wr.SGL {
			c.checkOpen(sge.Buf, "sent inline", qp, r)
		}
	} else if kind := check.Op(wr.Op).Kind; kind != check.Local {
		c.lend(r, wr.SGL, kind == check.Data)
	}
	if sq.first == nil {
		sq.first = r
	}
	sq.lent, sq.last = append(sq.lent, r), r
	return nil
}

func (c *checker) onPostRecv(queue any, seq uint64, wr *verbs.RecvWR) error {
	r := &request{Request: Request{ID: wr.ID, Op: verbs.OpRecv}, seq: seq, posted: callers()}
	c.mu.Lock()
	defer c.mu.Unlock()
	if rq := c.recvs[queue]; rq != nil {
		c.lend(r, wr.SGL, false)
		rq.lent[seq], rq.last = r, r
	}
	return nil
}

func (c *checker) onRetire(r emul.Retired) verbs.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.Recv {
		if rq := c.recvs[recvQueueOf(r.QP)]; rq != nil {
			delete(rq.lent, r.Seq)
		}
	} else if sq := c.sends[r.QP]; sq != nil {
		sq.finished = r.Seq + 1
		if sq.release() && r.Status == verbs.StatusFlushed {
			c.submit(sendFirst(r.QP), sq.first) // one side gave up waiting
		}
		if r.Status != verbs.StatusOK {
			c.settle(r.QP, sq, sq.finished)
		}
	}
	return r.Status
}

func (c *checker) onPolled(r emul.Retired) {
	if r.Recv {
		c.onObserved(r.QP) // the message may be the peer's answer
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if sq := c.sends[r.QP]; sq != nil {
		c.settle(r.QP, sq, r.Seq+1)
	}
}

func (c *checker) onObserved(qp verbs.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sq := c.sends[qp]
	if sq == nil {
		return
	}
	c.settle(qp, sq, sq.finished)
	// The peer's answer to a Send or Write can overtake its acknowledgement.
	for c.fabric && len(sq.lent) > 0 && check.Op(sq.lent[0].Op).Kind == check.Data {
		c.settle(qp, sq, sq.lent[0].seq+1)
	}
}

func (c *checker) closeAH(ah any, at stack) {
	for _, sq := range c.sends {
		if i := slices.IndexFunc(sq.lent, func(r *request) bool { return r.ah == ah }); i >= 0 {
			c.found(AHInUse, ah, sq.lent[i], "the address handle was closed at %s with a request outstanding; "+
				"wait for its completion first", at.site())
		}
	}
}

// onPlacing takes a last look at data that a peer is about to overwrite, as an
// answer may, so that the program is not blamed for the change.
func (c *checker) onPlacing(b []byte) {
	overlaps := func(data []byte) bool { return overlap(b, data) }
	c.mu.Lock()
	defer c.mu.Unlock()
	for qp, sq := range c.sends {
		for _, r := range sq.lent {
			if slices.ContainsFunc(r.watched, overlaps) {
				c.verify(qp, r)
			}
		}
	}
}

func (c *checker) closeRegion(mr verbs.MR, at stack, quietly bool) {
	key := mr.LKey()
	if c.regions[key] = slices.DeleteFunc(c.regions[key], func(o verbs.MR) bool { return o == mr }); len(c.regions[key]) == 0 {
		delete(c.regions, key)
	}
	var oldest *request
	release := func(r *request) {
		if slices.Contains(r.regions, mr) {
			r.watched = nil // the memory may be unmapped
			if oldest == nil || r.seq < oldest.seq {
				oldest = r
			}
		}
	}
	for _, sq := range c.sends {
		for _, r := range sq.lent {
			release(r)
		}
	}
	for _, rq := range c.recvs {
		for _, r := range rq.lent {
			release(r)
		}
	}
	if oldest != nil && !quietly {
		c.found(MRInUse, mr, oldest, "the region was closed at %s with a request outstanding; "+
			"wait for its completion, or drain or close its queue first", at.site())
	}
}
