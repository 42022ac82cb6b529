package emul

import (
	"fmt"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

type srq struct {
	member
	maxSGE int
	depth  atomic.Int64 // the queue's, for those who cannot take its lock
	queue  workq.SharedQueue
}

func (p *pd) CreateSRQ(cfg verbs.SRQConfig) (verbs.SRQ, error) {
	if err := check.SRQ(&p.dev.attr, &cfg); err != nil {
		return nil, fmt.Errorf("create SRQ: %w", err)
	}
	s := &srq{member: member{dev: p.dev}, maxSGE: cfg.MaxSGE}
	s.depth.Store(int64(cfg.Depth))
	s.queue.Init(max(cfg.Depth, 1), cfg.MaxSGE)
	s.queue.Domain = &p.domain
	s.queue.BelowLimit = func() { s.dev.raise(verbs.Event{Type: verbs.EventSRQLimit, SRQ: s}, &s.object) }
	if err := p.dev.adopt(&s.object, "SRQ", s, &p.object); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *srq) Config() verbs.SRQConfig {
	return verbs.SRQConfig{Depth: int(s.depth.Load()), MaxSGE: s.maxSGE}
}

func (s *srq) release(bool) {}

func (s *srq) PostRecv(wrs []verbs.RecvWR) (int, error) {
	if s.closed.Load() {
		return 0, s.errClosed("post receive")
	}
	s.queue.Lock()
	defer s.queue.Unlock()
	return s.dev.postReceives(&s.queue.RecvQueue, s, wrs)
}

func (s *srq) SetLimit(n int) error {
	if s.closed.Load() {
		return s.errClosed("set limit")
	}
	s.queue.Lock()
	defer s.queue.Unlock()
	if depth := s.Config().Depth; n < 0 || n > depth {
		return fmt.Errorf("set limit: %w", check.Invalid("the limit is %d, but the SRQ allows 0 to %d", n, depth))
	}
	s.queue.Limit = n
	return nil
}

// ResizeSRQ gives an SRQ another depth. It keeps its receives and its limit, for which
// depth must have room.
func ResizeSRQ(queue verbs.SRQ, depth int) error {
	s, err := own[*srq](nil, "the SRQ", queue)
	if err != nil {
		return fmt.Errorf("resize SRQ: %w", err)
	}
	if s.closed.Load() {
		return s.errClosed("resize SRQ")
	}
	q := &s.queue
	q.Lock()
	defer q.Unlock()
	if used, top := int(q.Posted-q.Freed.Load()), s.dev.attr.Limits.MaxSRQDepth; depth < max(used, q.Limit, 1) || depth > top {
		return fmt.Errorf("resize SRQ: %w", check.Invalid(
			"the depth is %d, but %d receives are in use, the limit is %d, and the device allows 1 to %d", depth, used, q.Limit, top))
	}
	q.Resize(depth)
	s.depth.Store(int64(depth))
	return nil
}
