package emul

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// maxSGE bounds the lists of any profile.
const maxSGE = 64

// ringSize is the least power of two that holds depth slots.
func ringSize(depth int) int { return 1 << bits.Len(uint(depth-1)) }

// A receive is a posted receive request.
type receive struct {
	id   uint64
	seq  uint64
	size uint32
	sgl  []verbs.SGE
}

// A recvQueue is the receive queue of a QP or an SRQ, under its owner's lock.
type recvQueue struct {
	slots         []receive
	depth, maxSGE int
	posted, taken uint64
	freed         atomic.Uint64 // slots that can be posted to again
}

func (r *recvQueue) init(depth, sges int) {
	r.slots, r.depth, r.maxSGE = make([]receive, ringSize(depth)), depth, sges
	lists := make([]verbs.SGE, len(r.slots)*sges)
	for i := range r.slots {
		r.slots[i].sgl = lists[i*sges:][:0:sges]
	}
}

func (r *recvQueue) slot(seq uint64) *receive { return &r.slots[seq&uint64(len(r.slots)-1)] }

func (r *recvQueue) post(d *device, owner any, wrs []verbs.RecvWR) (int, error) {
	for i := range wrs {
		if err := r.postOne(d, owner, &wrs[i]); err != nil {
			return i, fmt.Errorf("post receive %d: %w", wrs[i].ID, err)
		}
	}
	return len(wrs), nil
}

func (r *recvQueue) postOne(d *device, owner any, wr *verbs.RecvWR) error {
	size, err := check.List(&d.attr, wr.SGL, r.maxSGE)
	if err != nil {
		return err
	}
	if r.posted-r.freed.Load() >= uint64(r.depth) {
		return fmt.Errorf("%w: all %d receives are posted or have completions not yet polled", verbs.ErrQueueFull, r.depth)
	}
	for i := range d.p.cfg.Hooks {
		if hook := d.p.cfg.Hooks[i].PostRecv; hook != nil {
			if err := hook(owner, r.posted, wr); err != nil {
				return err
			}
		}
	}
	s := r.slot(r.posted)
	s.id, s.seq, s.size, s.sgl = wr.ID, r.posted, size, append(s.sgl[:0], wr.SGL...)
	r.posted++
	return nil
}

// take moves the oldest receive to dst.
func (r *recvQueue) take(dst *receive) bool {
	if r.taken == r.posted {
		return false
	}
	s := r.slot(r.taken)
	dst.id, dst.seq, dst.size, dst.sgl = s.id, s.seq, s.size, append(dst.sgl[:0], s.sgl...)
	r.taken++
	return true
}

type srq struct {
	member
	pd  *pd
	cfg verbs.SRQConfig

	mu    sync.Mutex
	queue recvQueue
	limit int
}

func (p *pd) CreateSRQ(cfg verbs.SRQConfig) (verbs.SRQ, error) {
	if err := check.SRQ(&p.dev.attr, &cfg); err != nil {
		return nil, fmt.Errorf("create SRQ: %w", err)
	}
	s := &srq{member: member{dev: p.dev}, pd: p, cfg: cfg}
	s.queue.init(max(cfg.Depth, 1), cfg.MaxSGE)
	if err := p.dev.adopt(&s.object, "SRQ", s, &p.object); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *srq) Config() verbs.SRQConfig { return s.cfg }
func (s *srq) release(bool)            {}

func (s *srq) PostRecv(wrs []verbs.RecvWR) (int, error) {
	if s.closed.Load() {
		return 0, s.errClosed("post receive")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.post(s.dev, s, wrs)
}

func (s *srq) SetLimit(n int) error {
	if s.closed.Load() {
		return s.errClosed("set limit")
	}
	if n < 0 || n > s.cfg.Depth {
		return fmt.Errorf("set limit: %w", check.Invalid("the limit is %d, but the SRQ allows 0 to %d", n, s.cfg.Depth))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = n
	return nil
}

func (s *srq) take(dst *receive) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	ok := s.queue.take(dst)
	if ok && s.queue.posted-s.queue.taken < uint64(s.limit) {
		s.limit = 0
		s.dev.raise(verbs.Event{Type: verbs.EventSRQLimit, SRQ: s}, &s.object)
	}
	return ok
}
