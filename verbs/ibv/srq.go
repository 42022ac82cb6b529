//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

type srq struct {
	resource
	cfg verbs.SRQConfig

	mu      sync.Mutex
	batch   *C.struct_recv_batch // nil once closed
	scratch scratch
	// Receives complete in any order across QPs, so the device knows each by an
	// index into ids.
	ids    []uint64
	vacant []uint32
}

func (p *pd) CreateSRQ(cfg verbs.SRQConfig) (verbs.SRQ, error) {
	d := p.dev
	s := &srq{resource: resource{dev: d}}
	return result[verbs.SRQ]("create SRQ", s, p.p.create(&s.object, s, func() error {
		if err := check.SRQ(&d.attr, &cfg); err != nil {
			return err
		}
		if cfg.MaxSGE > d.srqSGE {
			return check.Invalid("MaxSGE is %d, but the device allows an SRQ 0 to %d", cfg.MaxSGE, d.srqSGE)
		}
		var init C.struct_ibv_srq_init_attr
		init.attr.max_wr, init.attr.max_sge = C.uint32_t(cfg.Depth), C.uint32_t(cfg.MaxSGE)
		c, err := C.ibv_create_srq(p.c, &init)
		if c == nil {
			return diagnoseMemory(failure("ibv_create_srq", err))
		}
		s.cfg = verbs.SRQConfig{Depth: max(int(init.attr.max_wr), cfg.Depth), MaxSGE: max(int(init.attr.max_sge), cfg.MaxSGE)}
		s.batch, s.scratch = newBatch[C.struct_recv_batch](d, s.cfg.MaxSGE, 0)
		s.batch.srq = c
		s.ids, s.vacant = make([]uint64, s.cfg.Depth), make([]uint32, s.cfg.Depth)
		for i := range s.vacant {
			s.vacant[i] = uint32(i)
		}
		d.subscribe(address(c), s)
		return nil
	}, &p.object))
}

func (s *srq) Config() verbs.SRQConfig { return s.cfg }

func (s *srq) PostRecv(wrs []verbs.RecvWR) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batch == nil {
		err = verbs.ErrClosed
	}
	for n < len(wrs) && err == nil {
		var taken int
		taken, err = s.post(wrs[n:min(n+C.BATCH, len(wrs))])
		n += taken
	}
	if err != nil {
		return n, postError("post receive", errRecvFull, err)
	}
	return n, nil
}

func (s *srq) post(wrs []verbs.RecvWR) (n int, err error) {
	room := s.scratch
	for ; n < len(wrs); n++ {
		if _, err = check.List(&s.dev.attr, wrs[n].SGL, s.cfg.MaxSGE); err != nil {
			break
		}
		if n == len(s.vacant) {
			err = verbs.ErrQueueFull
			break
		}
		index := s.vacant[len(s.vacant)-1-n]
		s.ids[index] = wrs[n].ID
		s.batch.requests[n] = C.struct_recv_request{id: C.uint64_t(index) | idSRQ, num_sge: room.add(wrs[n].SGL)}
	}
	if n > 0 {
		if res := C.post_recv(address(s.batch), C.int(n)); res.err != 0 {
			n, err = int(res.taken), code("ibv_post_srq_recv", res.err, nil)
		}
	}
	s.vacant = s.vacant[:len(s.vacant)-n]
	return n, err
}

// complete frees an index, and returns the ID of its receive.
func (s *srq) complete(index uint32) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vacant = append(s.vacant, index)
	return s.ids[index]
}

func (s *srq) SetLimit(n int) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.batch == nil:
		err = verbs.ErrClosed
	case n < 0 || n > s.cfg.Depth:
		err = check.Invalid("a limit of %d, but the SRQ's depth is %d", n, s.cfg.Depth)
	default:
		rc, errno := C.ibv_modify_srq(s.batch.srq, &C.struct_ibv_srq_attr{srq_limit: C.uint32_t(n)}, C.IBV_SRQ_LIMIT)
		err = code("ibv_modify_srq", rc, errno)
	}
	if err != nil {
		return fmt.Errorf("set SRQ limit: %w", err)
	}
	return nil
}

func (s *srq) Close() error {
	return s.release("SRQ", func() error {
		s.dev.unsubscribe(address(s.batch.srq))
		s.mu.Lock()
		defer s.mu.Unlock()
		rc, errno := C.ibv_destroy_srq(s.batch.srq)
		if err := s.dev.unlessRemoved(code("ibv_destroy_srq", rc, errno)); err != nil {
			return err
		}
		free(s.batch)
		s.batch, s.scratch = nil, scratch{}
		return nil
	})
}
