package verbstest

import (
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var teardownTests = []test{
	{"ClientDisconnects", func(f *fixture) { disconnect(f.pair()) }},
	{"ServerDisconnects", func(f *fixture) { c, s := f.pair(); disconnect(s, c) }},
	{"BothDisconnect", bothDisconnect},
	{"CompletedWorkIsDelivered", completedIsDelivered},
	{"Shutdown", shutdown},
	{"LaterWorkIsFlushed", laterWork},
	{"EndpointClose", func(f *fixture) { closeEnds(f, func(c *end) closer { return c.ep }) }},
	{"QPClose", func(f *fixture) { closeEnds(f, func(c *end) closer { return c.qp }) }},
	{"Drain", drain},
	{"DrainBeforeConnect", drainUnconnected},
	{"FailureFlushesInOrder", failureFlushes},
	{"FirstErrorIsKept", firstError},
	{"SharedCQOutlivesAFailure", sharedCQ},
}

func disconnect(leaver, other *end) {
	f := leaver.f
	for _, e := range []*end{leaver, other} {
		for id := range uint64(3) {
			e.recv(id, nil)
		}
	}
	f.ok(leaver.ep.Disconnect())
	for _, e := range []*end{other, leaver} {
		f.is(e.ended(), verbs.ErrDisconnected)
		f.is(e.ep.Err(), verbs.ErrDisconnected)
		e.flushed(e.rcq, 0, 1, 2)
		f.ok(e.ep.Disconnect())
		f.empty(e.rcq)
		f.empty(e.scq)
	}
}

func bothDisconnect(f *fixture) {
	c, s := f.pair()
	barrier(c, s)
	other := f.start(s.ep.Disconnect)
	f.ok(c.ep.Disconnect())
	f.ok(other())
	f.is(c.ended(), verbs.ErrDisconnected)
	f.is(s.ended(), verbs.ErrDisconnected)
}

func completedIsDelivered(f *fixture) {
	const count, size = 16, 1000
	c, s := f.pair()
	data := pattern(count*size, 1)
	src, dst := c.region(data, 0), s.alloc(len(data))
	for i := range count {
		s.recv(uint64(i), part(dst, i*size, size))
		c.post(verbs.SendWR{ID: uint64(i), SGL: part(src, i*size, size)})
	}
	s.recv(count, nil)
	for i := range uint64(count) {
		c.sent(i, verbs.OpSend)
	}
	f.close(c.ep)
	f.is(s.ended(), verbs.ErrDisconnected)
	for i := range uint64(count) {
		s.received(i, size)
	}
	s.flushed(s.rcq, count)
	f.holds(data, dst.Bytes(), "the messages")
}

func laterWork(f *fixture) {
	c, s := f.pair()
	f.ok(c.ep.Disconnect())
	for _, e := range []*end{c, s} {
		_ = e.ended()
		e.post(verbs.SendWR{ID: 1, Flags: verbs.Unsignaled}, verbs.SendWR{ID: 2})
		e.recv(3, nil)
		e.flushed(e.scq, 1, 2)
		wc := e.expect(e.rcq, 3, verbs.StatusFlushed)
		var failure *verbs.CompletionError
		require.ErrorAs(f, wc.Err(), &failure)
		f.equal(wc.ID, failure.ID)
		f.is(failure, verbs.ErrDisconnected)
	}
}

func closeEnds(f *fixture, pick func(*end) closer) {
	c, s := f.connect(withReceive, withReceive)
	f.close(pick(c))
	_ = c.ended()
	s.flushed(s.rcq, 1)
	_ = s.ended()
	f.is(c.tryPost(verbs.SendWR{}), verbs.ErrClosed)
	f.close(c.scq, c.rcq, c.pd)
}

func drain(f *fixture) {
	const count = 8
	c, s := f.pair()
	sink, source := c.alloc(16<<10), s.alloc(16<<10)
	for id := range uint64(count) {
		c.recv(id, nil)
		c.post(verbs.SendWR{ID: id, Op: verbs.OpRead, SGL: whole(sink), Remote: source.Remote()})
	}
	f.ok(c.qp.Drain(f.ctx))
	require.Error(f, c.qp.Err())
	for _, cq := range []verbs.CQ{c.scq, c.rcq} {
		wcs := make([]verbs.Completion, 2*count)
		f.equal(count, must(cq.Poll(wcs))(f), "completions ready when Drain returns")
		flushing := cq == c.rcq
		for id, wc := range wcs[:count] {
			f.equal(uint64(id), wc.ID)
			if flushing = flushing || wc.Status != verbs.StatusOK; flushing {
				f.equal(verbs.StatusFlushed, wc.Status)
			}
		}
	}
	f.ok(c.qp.Drain(f.ctx))
	f.empty(c.scq)
	_ = s.ended()
}

func drainUnconnected(f *fixture) {
	c := f.dial(withReceive)
	f.ok(c.qp.Drain(f.ctx))
	c.neverConnected()
}

// badKey is an SGL whose key names no region.
func (e *end) badKey(n int) []verbs.SGE {
	e.f.Helper()
	sgl := whole(e.alloc(n))
	sgl[0].LKey ^= 0x5a5a5a00
	return sgl
}

func failureFlushes(f *fixture) {
	c, s := f.connect(withReceive, withReceive)
	s.recv(2, nil)
	c.do(verbs.SendWR{ID: 1})
	s.received(1, 0)
	c.post(verbs.SendWR{ID: 2, SGL: c.badKey(8), Flags: verbs.Unsignaled},
		verbs.SendWR{ID: 3, Flags: verbs.Unsignaled}, verbs.SendWR{ID: 4})
	c.faulted(c.scq, 2, verbs.StatusLocalProtection)
	c.flushed(c.scq, 3, 4)
	c.flushed(c.rcq, 1)
	s.flushed(s.rcq, 2)
	c.failed()
}

func firstError(f *fixture) {
	c, s := f.pair()
	c.post(verbs.SendWR{ID: 1, SGL: c.badKey(8)})
	wc := c.faulted(c.scq, 1, verbs.StatusLocalProtection)
	first := c.qp.Err()
	require.Error(f, first, "QP.Err once a failed completion has been polled")
	f.is(wc.Err(), first)
	_ = s.ended()
	f.ok(c.ep.Disconnect())
	f.ok(c.qp.Drain(f.ctx))
	f.close(c.qp)
	f.is(c.qp.Err(), first)
}

func sharedCQ(f *fixture) {
	cq := f.server.newCQ(verbs.CQConfig{})
	shared := terms{pd: f.server.newPD(), qp: verbs.QPConfig{SendCQ: cq, RecvCQ: cq}}
	good, served := f.connect(terms{}, shared)
	bad, victim := f.connect(terms{}, shared)
	victim.recv(7, nil)
	bad.post(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(bad.alloc(8)), Remote: victim.region(make([]byte, 8), 0).Remote()})
	victim.flushed(cq, 7)
	f.close(victim.ep)

	// The next QP may get the number of the one that was closed.
	next, heir := f.connect(terms{}, shared)
	require.True(f, heir.qp != victim.qp, "a new QP equals a closed one")
	barrier(next, heir)
	barrier(good, served)
}

func shutdown(f *fixture) {
	c, s := f.pair()
	data := pattern(50000, 1)
	sink := s.alloc(len(data))
	s.recv(1, whole(sink))
	c.do(verbs.SendWR{SGL: whole(c.region(data, 0))})
	f.ok(c.ep.Shutdown(f.ctx))
	f.is(c.ep.Err(), verbs.ErrDisconnected)
	s.received(1, len(data))
	f.holds(data, sink.Bytes(), "the receive")
	f.ok(c.ep.Shutdown(f.ctx))
	f.ok(s.ep.Shutdown(f.ctx))
}
