package emul

import (
	"fmt"

	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

type srq struct {
	member
	cfg   verbs.SRQConfig
	queue workq.SharedQueue
}

func (p *pd) CreateSRQ(cfg verbs.SRQConfig) (verbs.SRQ, error) {
	if err := check.SRQ(&p.dev.attr, &cfg); err != nil {
		return nil, fmt.Errorf("create SRQ: %w", err)
	}
	s := &srq{member: member{dev: p.dev}, cfg: cfg}
	s.queue.Init(max(cfg.Depth, 1), cfg.MaxSGE)
	s.queue.Domain = &p.domain
	s.queue.BelowLimit = func() { s.dev.raise(verbs.Event{Type: verbs.EventSRQLimit, SRQ: s}, &s.object) }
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
	s.queue.Lock()
	defer s.queue.Unlock()
	return s.dev.postReceives(&s.queue.RecvQueue, s, wrs)
}

func (s *srq) SetLimit(n int) error {
	if s.closed.Load() {
		return s.errClosed("set limit")
	}
	if n < 0 || n > s.cfg.Depth {
		return fmt.Errorf("set limit: %w", check.Invalid("the limit is %d, but the SRQ allows 0 to %d", n, s.cfg.Depth))
	}
	s.queue.Lock()
	defer s.queue.Unlock()
	s.queue.Limit = n
	return nil
}
