package verbstest

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var srqTests = []test{
	{"Limits", srqLimits},
	{"Shared", srqShared},
	{"Empty", srqEmpty},
	{"LimitEvent", srqLimitEvent},
	{"DrainLeavesTheRest", srqDrain},
	{"LastWREvent", srqLastWR},
	{"Close", srqClose},
}

// newSRQ returns an SRQ with n empty receives numbered from 0, and the terms of
// a server that uses it.
func (f *fixture) newSRQ(n int) (verbs.SRQ, terms) {
	f.Helper()
	f.server.need(verbs.FeatureSRQ)
	pd := f.server.newPD()
	srq := must(pd.CreateSRQ(verbs.SRQConfig{Depth: 8}))(f)
	for id := range uint64(n) {
		must(srq.PostRecv([]verbs.RecvWR{{ID: id}}))(f)
	}
	return srq, terms{pd: pd, qp: verbs.QPConfig{SRQ: srq}}
}

func srqLimits(f *fixture) {
	srq, tm := f.newSRQ(0)
	lim, granted := f.server.Limits, srq.Config()
	beyond(f, errOf(tm.pd.CreateSRQ(verbs.SRQConfig{Depth: lim.MaxSRQDepth + 1})), lim.MaxSRQDepth)
	beyond(f, errOf(tm.pd.CreateSRQ(verbs.SRQConfig{MaxSGE: lim.MaxSGE + 1})), lim.MaxSGE)
	require.GreaterOrEqual(f, must(tm.pd.CreateSRQ(verbs.SRQConfig{}))(f).Config().Depth, min(verbs.DefaultQueueDepth, lim.MaxSRQDepth))
	require.GreaterOrEqual(f, granted.Depth, 8)

	sgl := slices.Repeat(whole(must(tm.pd.Alloc(1, verbs.LocalWrite))(f)), granted.MaxSGE+1)
	beyond(f, errOf(srq.PostRecv([]verbs.RecvWR{{SGL: sgl}})), granted.MaxSGE)
	f.is(srq.SetLimit(-1), verbs.ErrInvalid)
	f.is(srq.SetLimit(granted.Depth+1), verbs.ErrInvalid)
	overfill(f, srq.PostRecv, granted.Depth)

	_, s := f.connect(terms{}, tm)
	f.same(srq, s.qp.Config().SRQ, "the QP's SRQ")
	f.is(errOf(s.qp.PostRecv([]verbs.RecvWR{{}})), verbs.ErrInvalid, "PostRecv on a QP with an SRQ")
}

func srqShared(f *fixture) {
	const size = 3000
	srq, tm := f.newSRQ(0)
	c1, s1 := f.connect(terms{}, tm)
	c2, s2 := f.connect(terms{}, tm)
	// Several times the depth, so that slots must come back.
	for id := range uint64(3 * srq.Config().Depth) {
		c, s := c1, s1
		if id%3 == 0 {
			c, s = c2, s2
		}
		data, dst := pattern(size, byte(id)), s.alloc(size)
		must(srq.PostRecv([]verbs.RecvWR{{ID: id, SGL: whole(dst)}}))(f)
		c.do(verbs.SendWR{SGL: whole(c.region(data, 0))})
		s.received(id, size)
		f.holds(data, dst.Bytes(), "the message")
	}
}

func srqEmpty(f *fixture) {
	_, tm := f.newSRQ(0)
	c, s := f.connect(terms{}, tm)
	c.post(verbs.SendWR{})
	c.refused(verbs.SendWR{}, verbs.StatusRNRRetryExceeded)
	terminated(c, s, "1/2/2")
}

func srqLimitEvent(f *fixture) {
	srq, tm := f.newSRQ(6)
	c, s := f.connect(terms{}, tm)
	consume := func(id uint64) {
		c.do(verbs.SendWR{})
		s.received(id, 0)
	}
	f.ok(srq.SetLimit(5))
	consume(0)
	silent(f, s.dev.NextEvent, "5 receives are left")
	consume(1)
	ev := s.event(verbs.EventSRQLimit)
	f.same(srq, ev.SRQ, "the event's SRQ")
	f.ok(ev.Err)
	consume(2)
	silent(f, s.dev.NextEvent, "the event comes once")
	f.ok(srq.SetLimit(3))
	f.ok(srq.SetLimit(0))
	consume(3)
	silent(f, s.dev.NextEvent, "the limit was withdrawn")
}

func srqDrain(f *fixture) {
	_, tm := f.newSRQ(3)
	leaver, left := f.connect(terms{}, tm)
	c, s := f.connect(terms{}, tm)
	leaver.do(verbs.SendWR{})
	leaver.read(left.alloc(1).Remote(), 1)
	f.ok(left.qp.Drain(f.ctx))
	wcs := make([]verbs.Completion, 3)
	f.equal(1, must(left.rcq.Poll(wcs))(f), "only the receive that the QP consumed completes")
	f.same(left.qp, wcs[0].QP, "the completion's QP")
	f.close(left.ep)
	for id := uint64(1); id < 3; id++ {
		c.do(verbs.SendWR{})
		s.received(id, 0)
	}
}

func srqLastWR(f *fixture) {
	_, tm := f.newSRQ(1)
	c, s := f.connect(terms{}, tm)
	f.ok(c.ep.Disconnect())
	f.same(s.qp, s.event(verbs.EventQPLastWR).QP, "the event's QP")
	silent(f, func(ctx context.Context) (int, error) { return s.rcq.Wait(ctx, make([]verbs.Completion, 1)) },
		"the SRQ's receives are not flushed")
}

func srqClose(f *fixture) {
	srq, tm := f.newSRQ(1)
	f.busy(tm.pd)
	_, s := f.connect(terms{}, tm)
	f.busy(srq)
	f.close(s.ep, srq, tm.pd)
	f.is(errOf(srq.PostRecv([]verbs.RecvWR{{}})), verbs.ErrClosed)
	f.is(srq.SetLimit(1), verbs.ErrClosed)
}
