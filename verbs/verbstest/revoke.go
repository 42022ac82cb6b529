package verbstest

import (
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var invalidateTests = []test{
	{"ByPeer", func(f *fixture) { invalidateRegion(f, peerInvalidates) }},
	{"Locally", func(f *fixture) { invalidateRegion(f, ownerInvalidates) }},
	{"UnknownKey", invalidateUnknown},
	{"UnknownKeyLocally", invalidateUnknownLocally},
	{"SharedRegion", invalidateShared},
}

var windowTests = []test{
	{"GrantsItsRange", windowGrants},
	{"PastTheEnd", func(f *fixture) { windowRefuses(f, verbs.OpWrite, 1, "1/1/1") }},
	{"BeforeTheStart", func(f *fixture) { windowRefuses(f, verbs.OpWrite, -1, "1/1/1") }},
	{"NoRight", func(f *fixture) { windowRefuses(f, verbs.OpRead, 0, "0/1/2") }},
	{"OtherConnection", windowOtherConnection},
	{"InvalidatedByPeer", func(f *fixture) { invalidateWindow(f, peerInvalidates) }},
	{"InvalidatedLocally", func(f *fixture) { invalidateWindow(f, ownerInvalidates) }},
	{"Closed", windowClosed},
	{"BadArguments", bindArguments},
	{"BindErrors", bindErrors},
}

func peerInvalidates(c, s *end, key verbs.RKey) {
	f := c.f
	f.Helper()
	data := pattern(5000, 1)
	dst := s.alloc(len(data))
	s.recv(1, whole(dst))
	c.do(verbs.SendWR{Op: verbs.OpSendInvalidate, SGL: whole(c.region(data, 0)), Invalidate: key})
	wc := s.received(1, len(data))
	require.True(f, wc.Invalidated)
	f.equal(key, wc.InvalidatedKey)
	f.holds(data, dst.Bytes(), "the message")
}

func ownerInvalidates(_, s *end, key verbs.RKey) {
	s.f.Helper()
	s.do(verbs.SendWR{ID: 1, Op: verbs.OpLocalInvalidate, Invalidate: key})
}

// revoked checks that a key is good no more, which ends the connection.
func revoked(c, s *end, remote verbs.Remote, g guarded) {
	c.f.Helper()
	provoke(c, s, verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.alloc(8)), Remote: remote}, verbs.StatusRemoteAccess, "1/1/0")
	c.f.intact(g)
}

func invalidateRegion(f *fixture, invalidate func(c, s *end, key verbs.RKey)) {
	f.server.need(verbs.FeatureInvalidateMR)
	c, s := f.pair()
	g := s.guarded(s.pd, readWrite)
	f.holds(g.Bytes(), c.read(g.Remote(), span), "the region")
	invalidate(c, s, g.Remote().RKey)
	revoked(c, s, g.Remote(), g)
	f.close(g)
}

// cannotInvalidate sends a key that the server must not let the client revoke.
func cannotInvalidate(c, s *end, key verbs.RKey) {
	f := c.f
	f.Helper()
	s.recv(1, nil)
	c.post(verbs.SendWR{Op: verbs.OpSendInvalidate, Invalidate: key})
	require.NotEqual(f, verbs.StatusOK, f.next(s.rcq).Status)
	s.failed()
	if !s.departs(silentOnInvalidate) {
		// RFC 5040 §7.2 lists the code under two error types.
		terminated(c, s, "0/1/9", "0/2/9", "0/1/0")
	}
}

func invalidateUnknown(f *fixture) {
	c, s := f.pair()
	cannotInvalidate(c, s, s.alloc(8).Remote().RKey^0x5a5a5a00)
}

func invalidateUnknownLocally(f *fixture) {
	if !f.client.Features.Has(verbs.FeatureInvalidateMR) {
		f.client.need(verbs.FeatureMW)
	}
	c, _ := f.pair()
	c.post(verbs.SendWR{ID: 1, Op: verbs.OpLocalInvalidate, Invalidate: c.alloc(8).Remote().RKey ^ 0x5a5a5a00})
	c.faulted(c.scq, 1, verbs.StatusLocalProtection, verbs.StatusLocalOperation, verbs.StatusBindError)
	c.failed()
}

// One client must not be able to take a region from the others (RFC 5040 §8.1.1).
func invalidateShared(f *fixture) {
	f.server.skipIf(invalidatesShared)
	shared := terms{pd: f.server.newPD()}
	c, s := f.connect(terms{}, shared)
	other, _ := f.connect(terms{}, shared)
	g := s.guarded(s.pd, readWrite)
	if !s.emulated() && s.Features.Has(verbs.FeatureInvalidateMR) {
		f.Skip("libibverbs leaves it to the program which regions it shares")
	}
	cannotInvalidate(c, s, g.Remote().RKey)
	f.holds(g.Bytes(), other.read(g.Remote(), span), "the region")
}

// A window is bound to bytes 16 to 47 of a region that has no remote rights.
type window struct {
	verbs.MW
	g guarded
}

const windowStart, windowSize = 16, 32

func (e *end) newWindow() window {
	e.f.Helper()
	e.need(verbs.FeatureMW)
	return window{must(e.pd.AllocMW())(e.f), e.guarded(e.pd, verbs.LocalWrite|verbs.WindowBind)}
}

func (w window) bind(access verbs.Access) verbs.SendWR {
	return verbs.SendWR{ID: 7, Op: verbs.OpBindMW, Bind: verbs.Bind{
		MW: w.MW, MR: w.g.MR, Offset: windowStart, Length: windowSize, Access: access,
	}}
}

// grant connects, and gives the client a window on the server.
func (f *fixture) grant(access verbs.Access) (c, s *end, w window) {
	f.Helper()
	f.server.need(verbs.FeatureMW)
	c, s = f.pair()
	barrier(c, s)
	w = s.newWindow()
	s.do(w.bind(access))
	return c, s, w
}

func windowGrants(f *fixture) {
	c, s, w := f.grant(verbs.RemoteRead | verbs.RemoteWrite)
	want := pattern(3*span, 9)
	inside := want[span+windowStart:][:windowSize]
	f.holds(inside, c.read(w.Remote(), windowSize), "the window")
	copy(inside, pattern(windowSize, 1))
	c.do(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.region(inside, 0)), Remote: w.Remote()})
	barrier(c, s)
	f.holds(want, w.g.memory, "the memory behind the window")
}

func windowRefuses(f *fixture, op verbs.Opcode, offset int, code string) {
	if offset != 0 {
		f.server.skipIf(ignoresWindowRange)
	}
	c, s, w := f.grant(verbs.RemoteWrite)
	wr := verbs.SendWR{Op: op, SGL: whole(c.alloc(windowSize)), Remote: w.Remote().Add(offset)}
	provoke(c, s, wr, verbs.StatusRemoteAccess, code)
	f.intact(w.g)
}

func windowOtherConnection(f *fixture) {
	c, s, w := f.grant(verbs.RemoteRead | verbs.RemoteWrite)
	intruder, served := f.connect(terms{}, terms{pd: s.pd})
	wr := verbs.SendWR{Op: verbs.OpWrite, SGL: whole(intruder.alloc(8)), Remote: w.Remote()}
	provoke(intruder, served, wr, verbs.StatusRemoteAccess, "1/1/2")
	f.intact(w.g)
	c.read(w.Remote(), windowSize)
}

func invalidateWindow(f *fixture, invalidate func(c, s *end, key verbs.RKey)) {
	c, s, w := f.grant(verbs.RemoteWrite)
	first := w.Remote()
	invalidate(c, s, first.RKey)
	s.post(w.bind(verbs.RemoteRead | verbs.RemoteWrite))
	second := w.Remote() // known from the post on
	s.sent(7, verbs.OpBindMW)
	require.NotEqual(f, first.RKey, second.RKey)
	c.read(second, windowSize)
	f.busy(w.g)
	invalidate(c, s, second.RKey)
	f.close(w.g)
	revoked(c, s, second, w.g)
}

func windowClosed(f *fixture) {
	c, s, w := f.grant(verbs.RemoteWrite)
	remote := w.Remote()
	f.busy(w.g)
	f.close(w)
	revoked(c, s, remote, w.g)
	f.close(w.g)

	pd := s.newPD()
	unbound := must(pd.AllocMW())(f)
	f.busy(pd)
	f.close(unbound, pd)
}

func bindArguments(f *fixture) {
	c, s := f.pair()
	w := c.newWindow()
	for why, spoil := range map[string]func(*verbs.Bind){
		"no window":         func(b *verbs.Bind) { b.MW = nil },
		"no region":         func(b *verbs.Bind) { b.MR = nil },
		"a local right":     func(b *verbs.Bind) { b.Access = verbs.LocalWrite },
		"past the end":      func(b *verbs.Bind) { b.Length = span },
		"a negative offset": func(b *verbs.Bind) { b.Offset = -1 },
	} {
		wr := w.bind(verbs.RemoteRead)
		spoil(&wr.Bind)
		f.is(c.tryPost(wr), verbs.ErrInvalid, why)
	}
	barrier(c, s)
}

func bindErrors(f *fixture) {
	f.client.need(verbs.FeatureMW)
	for why, spoil := range map[string]func(*end, *window){
		"bound already":   func(c *end, w *window) { c.do(w.bind(verbs.RemoteRead)) },
		"no WindowBind":   func(c *end, w *window) { w.g = c.guarded(c.pd, readWrite) },
		"no LocalWrite":   func(c *end, w *window) { w.g = c.guarded(c.pd, verbs.WindowBind) },
		"region's own PD": func(c *end, w *window) { w.g = c.guarded(c.newPD(), verbs.LocalWrite|verbs.WindowBind) },
	} {
		f.Log(why)
		c, _ := f.pair()
		w := c.newWindow()
		spoil(c, &w)
		// A device may find the fault at the post, or when the request runs.
		if err := c.tryPost(w.bind(verbs.RemoteWrite)); err != nil {
			f.is(err, verbs.ErrInvalid)
			continue
		}
		c.faulted(c.scq, 7, verbs.StatusBindError)
		c.failed()
	}
}
