//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A sharedQueue is an ibv_srq.
type sharedQueue struct {
	subject
	c       *C.struct_ibv_srq
	srq     verbs.SRQ
	context *deviceContext
	limit   atomic.Uint32 // zero once its event has fired
	recvs   receiver
}

func (d *domain) createSRQ(init *C.struct_ibv_srq_init_attr) (*sharedQueue, error) {
	if init == nil {
		return nil, errNull
	}
	if init.attr.max_wr == 0 {
		return nil, check.Invalid("max_wr is 0")
	}
	srq, err := d.pd.CreateSRQ(verbs.SRQConfig{Depth: int(init.attr.max_wr), MaxSGE: int(init.attr.max_sge)})
	if err != nil {
		return nil, err
	}
	s, granted := &sharedQueue{srq: srq, context: d.context}, srq.Config()
	s.recvs.maxSGE, s.recvs.take = granted.MaxSGE, srq.PostRecv
	init.attr.max_wr, init.attr.max_sge = C.uint32_t(granted.Depth), C.uint32_t(granted.MaxSGE)
	s.c = publish[C.struct_ibv_srq](s)
	s.c.context, s.c.srq_context, s.c.pd = d.context.c, init.srq_context, d.c
	objects.Store(srq, s)
	return s, nil
}

//export goCreateSRQ
func goCreateSRQ(c *C.struct_ibv_pd, init *C.struct_ibv_srq_init_attr, out **C.struct_ibv_srq) C.int {
	return with("ibv_create_srq", c, func(d *domain) error {
		s, err := d.createSRQ(init)
		if err == nil {
			*out = s.c
		}
		return err
	})
}

//export goModifySRQ
func goModifySRQ(c *C.struct_ibv_srq, attr *C.struct_ibv_srq_attr, mask C.int) C.int {
	return with("ibv_modify_srq", c, func(s *sharedQueue) error {
		switch {
		case attr == nil:
			return errNull
		case mask&^(C.IBV_SRQ_MAX_WR|C.IBV_SRQ_LIMIT) != 0:
			return check.Invalid("the mask %#x", mask)
		case mask&C.IBV_SRQ_MAX_WR != 0:
			if mask&C.IBV_SRQ_LIMIT != 0 && attr.srq_limit > attr.max_wr { // before anything has changed
				return check.Invalid("srq_limit is %d, but max_wr only %d", attr.srq_limit, attr.max_wr)
			}
			if err := emul.ResizeSRQ(s.srq, int(attr.max_wr)); err != nil {
				return err
			}
		}
		if mask&C.IBV_SRQ_LIMIT == 0 {
			return nil
		}
		old := s.limit.Swap(uint32(attr.srq_limit)) // first, since the event may come at once
		err := s.srq.SetLimit(int(attr.srq_limit))
		if err != nil {
			s.limit.CompareAndSwap(uint32(attr.srq_limit), old)
		}
		return err
	})
}

//export goQuerySRQ
func goQuerySRQ(c *C.struct_ibv_srq, out *C.struct_ibv_srq_attr) C.int {
	return with("ibv_query_srq", c, func(s *sharedQueue) error {
		if out == nil {
			return errNull
		}
		cfg := s.srq.Config()
		out.max_wr, out.max_sge, out.srq_limit = C.uint32_t(cfg.Depth), C.uint32_t(cfg.MaxSGE), C.uint32_t(s.limit.Load())
		return nil
	})
}

//export goDestroySRQ
func goDestroySRQ(c *C.struct_ibv_srq) C.int {
	return with("ibv_destroy_srq", c, func(s *sharedQueue) error {
		err := s.destroy("ibv_destroy_srq", s.srq.Close, s.context.events)
		if err == nil {
			objects.Delete(s.srq)
		}
		return release(c, err)
	})
}
