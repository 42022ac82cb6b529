package verbstest

import (
	"math"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// The size of what a refused request asks for, and of the guards around it.
const span = 64

// A guarded region lies in the middle of memory that nothing may change.
type guarded struct {
	verbs.MR
	memory []byte
}

func (e *end) guarded(pd verbs.PD, access verbs.Access) guarded {
	e.f.Helper()
	memory := pattern(3*span, 9)
	return guarded{must(pd.Register(memory[span:2*span], access))(e.f), memory}
}

func (f *fixture) intact(g guarded) {
	f.Helper()
	f.holds(pattern(3*span, 9), g.memory, "protected memory")
}

// A trespass is a way to name memory that one has no right to.
type trespass struct {
	name    string
	foreign bool         // the region is in another PD
	lacks   verbs.Access // the rights that it does without
	closed  bool
	key     uint32 // bits to flip in its key
	offset  int
	// The Terminates of RFC 5041 §7.2 for a Write, and RFC 5040 §7.2 for a Read.
	write, read []string
}

var trespasses = []trespass{
	{name: "UnknownKey", key: 0x5a5a5a00, write: []string{"1/1/0"}, read: []string{"0/1/0"}},
	{name: "WrongLowByteOfKey", key: 1, write: []string{"1/1/0"}, read: []string{"0/1/0"}},
	{name: "ClosedRegion", closed: true, write: []string{"1/1/0"}, read: []string{"0/1/0"}},
	{name: "PastTheEnd", offset: 1, write: []string{"1/1/1"}, read: []string{"0/1/1"}},
	{name: "BeforeTheStart", offset: -1, write: []string{"1/1/1"}, read: []string{"0/1/1"}},
	{name: "OtherPD", foreign: true, write: []string{"1/1/2"}, read: []string{"0/1/3"}},
	// DDP has no code for a missing right, so either layer may report it.
	{name: "NoRight", lacks: readWrite, write: []string{"1/1/0", "0/1/2"}, read: []string{"0/1/2"}},
}

// aim makes the region on e, and the local and remote names that trespass on it.
func (tp trespass) aim(e *end) (guarded, []verbs.SGE, verbs.Remote) {
	e.f.Helper()
	pd := e.pd
	if tp.foreign {
		pd = e.newPD()
	}
	g := e.guarded(pd, readWrite&^tp.lacks)
	local := verbs.SGE{Buf: g.memory[span+tp.offset:][:span], LKey: g.LKey() ^ verbs.LKey(tp.key)}
	remote := g.Remote().Add(tp.offset)
	remote.RKey ^= verbs.RKey(tp.key)
	if tp.closed {
		e.f.close(g)
	}
	return g, []verbs.SGE{local}, remote
}

func protectionTests() []test {
	tests := []test{
		{"SendWithNoReceive", noReceive},
		{"SendTooLong", sendTooLong},
		{"AddressWraps", addressWraps},
		{"ReadSinkNeedsRemoteWrite", readSink},
		{"AccessEvent", accessEvent},
		{"EventOfClosedQPIsDropped", eventDropped},
	}
	for _, tp := range trespasses {
		tests = append(tests,
			test{"Write" + tp.name, func(f *fixture) { remoteTrespass(f, tp, verbs.OpWrite, tp.write) }},
			test{"Read" + tp.name, func(f *fixture) { remoteTrespass(f, tp, verbs.OpRead, tp.read) }},
			test{"Receive" + tp.name, func(f *fixture) { receiveTrespass(f, tp) }})
		if tp.lacks == 0 { // local reading needs no right
			tests = append(tests, test{"Send" + tp.name, func(f *fixture) { sendTrespass(f, tp) }})
		}
	}
	return tests
}

// provoke posts a request that the server must refuse, and sees both ends' work
// flushed. The server must have no receive posted.
func provoke(c, s *end, wr verbs.SendWR, status verbs.Status, codes ...string) {
	c.f.Helper()
	c.recv(1, nil)
	s.recv(1, nil)
	c.post(wr)
	c.refused(wr, status)
	c.flushed(c.rcq, 1)
	s.flushed(s.rcq, 1)
	terminated(c, s, codes...)
}

func remoteTrespass(f *fixture, tp trespass, op verbs.Opcode, codes []string) {
	c, s := f.pair()
	local := c.alloc(span)
	g, _, remote := tp.aim(s)
	provoke(c, s, verbs.SendWR{ID: 2, Op: op, SGL: whole(local), Remote: remote}, verbs.StatusRemoteAccess, codes...)
	f.intact(g)
	f.holds(make([]byte, span), local.Bytes(), "the requester's memory")
}

func receiveTrespass(f *fixture, tp trespass) {
	c, s := f.pair()
	message := whole(c.alloc(span))
	g, local, _ := tp.aim(s)
	s.recv(1, local)
	s.recv(2, nil)
	c.post(verbs.SendWR{SGL: message})
	s.faulted(s.rcq, 1, verbs.StatusLocalProtection)
	s.flushed(s.rcq, 2)
	s.failed()
	_ = c.ended()
	f.intact(g)
}

func sendTrespass(f *fixture, tp trespass) {
	c, s := f.pair()
	dst := s.alloc(span)
	s.recv(1, whole(dst))
	_, local, _ := tp.aim(c)
	c.post(verbs.SendWR{ID: 2, SGL: local})
	c.faulted(c.scq, 2, verbs.StatusLocalProtection)
	c.failed()
	s.flushed(s.rcq, 1)
	f.holds(make([]byte, span), dst.Bytes(), "the peer's memory")
}

func noReceive(f *fixture) {
	c, s := f.connect(withReceive, terms{})
	wr := verbs.SendWR{ID: 2, SGL: whole(c.alloc(span))}
	c.post(wr)
	c.refused(wr, verbs.StatusRNRRetryExceeded)
	c.flushed(c.rcq, 1)
	terminated(c, s, "1/2/2")
}

func sendTooLong(f *fixture) {
	c, s := f.pair()
	g := s.guarded(s.pd, verbs.LocalWrite)
	s.recv(1, whole(g))
	s.recv(2, nil)
	// The receive's own bytes may change, so the message repeats them.
	wr := verbs.SendWR{SGL: whole(c.region(append(g.Bytes()[:span:span], ^g.memory[2*span]), 0))}
	c.post(wr)
	s.faulted(s.rcq, 1, verbs.StatusLocalLength)
	s.flushed(s.rcq, 2)
	if s.departs(vagueLength) {
		c.refused(wr, verbs.StatusRemoteInvalidRequest, verbs.StatusRemoteOperation)
	} else {
		c.refused(wr, verbs.StatusRemoteInvalidRequest)
	}
	code := "1/2/5"
	if s.departs(tooLongIsNoBuffer) {
		code = "1/2/2"
	}
	terminated(c, s, code)
	f.intact(g)
}

func addressWraps(f *fixture) {
	for op, codes := range map[verbs.Opcode][]string{verbs.OpWrite: {"1/1/3", "1/1/1"}, verbs.OpRead: {"0/1/4", "0/1/1"}} {
		c, s := f.pair()
		g := s.guarded(s.pd, readWrite)
		remote := verbs.Remote{Addr: math.MaxUint64 - span/2, RKey: g.Remote().RKey}
		wr := verbs.SendWR{Op: op, SGL: whole(c.alloc(span)), Remote: remote}
		if s.departs(missesWrap) {
			c.post(wr)
			_, _ = c.ended(), s.ended()
		} else {
			provoke(c, s, wr, verbs.StatusRemoteAccess, codes...)
		}
		f.intact(g)
	}
}

func readSink(f *fixture) {
	rights := []verbs.Access{0}
	if f.client.Transport == verbs.IWARP && !f.client.departs(laxReadSink) {
		rights = append(rights, verbs.LocalWrite)
	}
	for _, access := range rights {
		c, s := f.pair()
		g := c.guarded(c.pd, access)
		c.post(verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: whole(g), Remote: s.alloc(span).Remote()})
		c.expect(c.scq, 1, verbs.StatusLocalProtection)
		c.failed()
		f.intact(g)
	}
}

// breach makes the server's QP fail with an access error.
func breach(f *fixture) (s *end) {
	f.Helper()
	c, s := f.pair()
	c.post(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.alloc(span + 1)), Remote: s.alloc(span).Remote()})
	require.NoError(f, errOf(c.scq.Wait(f.ctx, make([]verbs.Completion, 1))))
	_, _ = s.ended(), c.ended()
	return s
}

func accessEvent(f *fixture) {
	f.server.skipIf(noAccessEvent)
	s := breach(f)
	ev := s.event(verbs.EventQPAccessError)
	f.same(s.qp, ev.QP, "the event's QP")
	require.Error(f, ev.Err)
	require.Nil(f, ev.CQ)
	require.Nil(f, ev.SRQ)
}

func eventDropped(f *fixture) {
	s := breach(f)
	f.close(s.qp)
	silent(f, s.dev.NextEvent, "the event's QP is closed")
}
