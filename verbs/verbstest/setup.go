package verbstest

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var setupTests = []test{
	{"Addresses", addresses},
	{"SourceDeviceAndTOS", sourceAddress},
	{"WildcardListener", wildcardListener},
	{"BadAddresses", badAddresses},
	{"AddressInUse", addressInUse},
	{"NobodyListening", nobodyListening},
	{"ResolveSendsNothing", resolveSendsNothing},
	{"PrivateData", privateData},
	{"BadParametersLeaveEndpointUsable", badParameters},
	{"Reject", reject},
	{"CloseRejects", closeRejects},
	{"ConnectCanceled", connectCanceled},
	{"CloseWakesConnect", closeWakesConnect},
	{"CallsOutOfTurn", outOfTurn},
	{"Depths", depths},
	{"ReadWithoutORD", readWithoutORD},
	{"ReceivesPostedEarly", earlyReceives},
	{"ServerSendsFirst", serverSendsFirst},
	{"AnswersOutOfOrder", answersOutOfOrder},
	{"ListenerClose", listenerClose},
}

func addresses(f *fixture) {
	host := must(netip.ParseAddr(f.cfg.Host))(f)
	f.equal(host, f.ln.Addr().Addr())
	require.NotZero(f, f.ln.Addr().Port())
	c, s := f.pair()
	f.equal(f.ln.Addr(), c.ep.RemoteAddr())
	f.equal(f.ln.Addr(), s.ep.LocalAddr())
	f.equal(c.ep.LocalAddr(), s.ep.RemoteAddr())
	require.NotZero(f, c.ep.LocalAddr().Port())
	for _, e := range []*end{c, s} {
		f.ok(e.ep.Err())
		f.ok(e.qp.Err())
		select {
		case <-e.ep.Done():
			f.Fatal("Done is closed on a live connection")
		default:
		}
	}
}

func sourceAddress(f *fixture) {
	host, tos := f.ln.Addr().Addr(), uint8(0x20)
	if runtime.GOOS == "windows" && host.Is6() {
		tos = 0 // it has no traffic class
	}
	f.ln = f.listen(f.cfg.Host, verbs.ListenConfig{Device: f.server.dev, TOS: tos, Backlog: 2})
	c, s := f.connect(terms{
		resolve: verbs.ResolveConfig{Source: netip.AddrPortFrom(host, 0), Device: f.client.dev, TOS: tos},
	}, terms{})
	f.equal(host, s.ep.RemoteAddr().Addr())
	f.same(f.client.dev, c.ep.Device(), "the client's device")
	f.same(f.server.dev, s.ep.Device(), "the server's device")
	barrier(c, s)
}

func wildcardListener(f *fixture) {
	host := f.ln.Addr().Addr()
	if host.IsLoopback() {
		f.Skip("on a loopback Host the suite listens nowhere else")
	}
	f.ln = f.listen("", verbs.ListenConfig{})
	c, s := f.pair()
	f.same(f.server.dev, s.ep.Device(), "the request's device")
	f.equal(host, s.ep.LocalAddr().Addr())
	barrier(c, s)
}

func badAddresses(f *fixture) {
	for _, address := range []string{"", f.cfg.Host, net.JoinHostPort(f.cfg.Host, "65536"), net.JoinHostPort(f.cfg.Host, "-1")} {
		f.is(errOf(f.client.provider.Resolve(f.ctx, address, verbs.ResolveConfig{})), verbs.ErrInvalid, "Resolve %q", address)
		f.is(errOf(f.server.provider.Listen(address, verbs.ListenConfig{})), verbs.ErrInvalid, "Listen %q", address)
	}
	f.is(errOf(f.server.provider.Listen(net.JoinHostPort(f.cfg.Host, "0"), verbs.ListenConfig{Backlog: -2})), verbs.ErrInvalid)
}

func addressInUse(f *fixture) {
	f.is(errOf(f.server.provider.Listen(f.address(), verbs.ListenConfig{})), syscall.EADDRINUSE)
}

// withReceive leaves receive 1 on the QP for a failure to flush.
var withReceive = terms{prepare: func(e *end) { e.recv(1, nil) }}

// neverConnected checks what a failed Connect leaves of an end made withReceive.
func (e *end) neverConnected() {
	e.f.Helper()
	e.flushed(e.rcq, 1)
	_ = e.ended()
	require.Error(e.f, e.connect(e.f.ctx, verbs.ConnParams{}), "a second Connect")
}

func nobodyListening(f *fixture) {
	f.close(f.ln)
	c := f.dial(withReceive)
	f.is(c.connect(f.ctx, verbs.ConnParams{}), syscall.ECONNREFUSED)
	c.neverConnected()
}

func resolveSendsNothing(f *fixture) {
	c := f.dial(terms{})
	f.equal(f.ln.Addr(), c.ep.RemoteAddr())
	silent(f, f.ln.Next, "nobody has called Connect")
}

// heard compares private data, which only iWARP carries without padding.
func (n *node) heard(want []byte, peer verbs.Peer) {
	n.f.Helper()
	got := peer.PrivateData
	if n.Transport != verbs.IWARP && len(got) > len(want) {
		want = placed(len(got), 0, want)
	}
	n.f.holds(want, got, "private data")
}

func privateData(f *fixture) {
	cl, sl := f.client.Limits, f.server.Limits
	for _, size := range [][2]int{{0, 0}, {1, 3}, {min(cl.MaxConnectData, sl.MaxConnectData), min(cl.MaxAcceptData, sl.MaxAcceptData)}} {
		hello, welcome := pattern(size[0], 1), pattern(size[1], 2)
		c, s := f.connect(terms{params: verbs.ConnParams{PrivateData: hello}}, terms{params: verbs.ConnParams{PrivateData: welcome}})
		barrier(c, s) // later traffic must not overwrite it
		s.heard(hello, s.peer)
		c.heard(welcome, c.peer)
	}
}

func badParameters(f *fixture) {
	refusals := func(lim verbs.Limits, maxData int, try func(verbs.ConnParams) error) {
		beyond(f, try(verbs.ConnParams{PrivateData: make([]byte, maxData+1)}), maxData)
		beyond(f, try(verbs.ConnParams{IRD: lim.MaxIRD + 1}), lim.MaxIRD)
		beyond(f, try(verbs.ConnParams{ORD: lim.MaxORD + 1}), lim.MaxORD)
		beyond(f, try(verbs.ConnParams{ORD: -2}), lim.MaxORD)
		beyond(f, try(verbs.ConnParams{RetryCount: 8}), 7)
		beyond(f, try(verbs.ConnParams{RNRRetryCount: 8}), 7)
	}
	r := f.request(f.ctx, terms{prepare: func(c *end) {
		refusals(c.Limits, c.Limits.MaxConnectData, func(p verbs.ConnParams) error { return c.connect(f.ctx, p) })
	}})
	barrier(f.accept(r, terms{prepare: func(s *end) {
		refusals(s.Limits, s.Limits.MaxAcceptData, r.Accept)
		beyond(f, r.Reject(make([]byte, s.Limits.MaxRejectData+1)), s.Limits.MaxRejectData)
	}}))
}

func reject(f *fixture) {
	for _, size := range []int{0, 5, min(f.client.Limits.MaxRejectData, f.server.Limits.MaxRejectData)} {
		why := bytes.Repeat([]byte{'n'}, size)
		r := f.request(f.ctx, withReceive)
		f.ok(r.Reject(why))
		var rejected *verbs.RejectError
		require.ErrorAs(f, r.outcome(), &rejected)
		f.client.heard(why, rejected.Peer)
		r.client.neverConnected()
		require.Error(f, r.Err(), "Reject ends the endpoint")
		require.Error(f, r.Accept(verbs.ConnParams{}), "Accept after Reject")
		f.close(r)
	}
	barrier(f.pair())
}

func closeRejects(f *fixture) {
	r := f.request(f.ctx, withReceive)
	f.close(r)
	var rejected *verbs.RejectError
	require.ErrorAs(f, r.outcome(), &rejected)
	r.client.neverConnected()
}

func connectCanceled(f *fixture) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	r := f.request(ctx, withReceive)
	cancel()
	f.is(r.outcome(), context.Canceled)
	r.client.neverConnected()
	f.close(r, r.client.ep)
	barrier(f.pair())
}

func closeWakesConnect(f *fixture) {
	r := f.request(f.ctx, terms{})
	// A kernel may hold up the Close itself until the request has its answer.
	closed := f.start(r.client.ep.Close)
	f.is(r.outcome(), verbs.ErrClosed)
	f.close(r)
	f.ok(closed())
}

func outOfTurn(f *fixture) {
	f.is(errOf(f.client.resolve(verbs.ResolveConfig{}).Connect(f.ctx, verbs.ConnParams{})), verbs.ErrInvalid, "Connect with no QP")
	tooSoon := terms{prepare: func(e *end) { f.is(e.tryPost(verbs.SendWR{}), verbs.ErrInvalid, "PostSend with no connection") }}
	r := f.request(f.ctx, tooSoon)
	f.is(r.Accept(verbs.ConnParams{}), verbs.ErrInvalid, "Accept with no QP")
	c, s := f.accept(r, tooSoon)
	f.is(c.connect(f.ctx, verbs.ConnParams{}), verbs.ErrInvalid, "a second Connect")
	f.is(r.Accept(verbs.ConnParams{}), verbs.ErrInvalid, "a second Accept")
	f.is(r.Reject(nil), verbs.ErrInvalid, "Reject after Accept")
	barrier(c, s)
}

func depths(f *fixture) {
	type pair [2]int
	info := func(e *end) pair { return pair{e.ep.Info().IRD, e.ep.Info().ORD} }
	said := func(e *end) pair { return pair{e.peer.IRD, e.peer.ORD} }
	asks := terms{params: verbs.ConnParams{IRD: 8, ORD: 4}}

	c, s := f.connect(asks, terms{})
	f.equal(pair{8, 4}, info(c), "the client's depths")
	if said(s) == (pair{verbs.None, verbs.None}) {
		f.Skip("these ends do not exchange IRD and ORD")
	}
	f.equal(pair{8, 4}, said(s), "the request")
	f.equal(pair{4, 8}, info(s), "Accept's defaults")
	f.equal(pair{4, 8}, said(c), "the answer")

	c, s = f.connect(asks, terms{params: verbs.ConnParams{IRD: 4, ORD: 2}})
	f.equal(pair{4, 2}, info(s), "the server's depths")
	f.equal(pair{4, 2}, said(c), "the answer")

	c, s = f.connect(asks, terms{params: verbs.ConnParams{IRD: 2}})
	require.LessOrEqual(f, info(c)[1], info(s)[0], "the client's ORD is above the server's IRD")

	_, s = f.pair()
	f.equal(pair{min(c.Limits.MaxIRD, s.Limits.MaxORD), min(c.Limits.MaxORD, s.Limits.MaxIRD)},
		pair{info(s)[1], info(s)[0]}, "Connect's defaults")
}

func readWithoutORD(f *fixture) {
	c, s := f.connect(terms{}, terms{params: verbs.ConnParams{ORD: verbs.None}})
	require.Zero(f, s.ep.Info().ORD)
	barrier(c, s)
	err := s.tryPost(verbs.SendWR{Op: verbs.OpRead, SGL: whole(s.alloc(8)), Remote: c.alloc(8).Remote()})
	if err != nil {
		f.is(err, verbs.ErrInvalid)
		return
	}
	require.NotEqual(f, verbs.StatusOK, f.next(s.scq).Status)
	s.failed()
}

func earlyReceives(f *fixture) {
	c, s := f.connect(withReceive, withReceive)
	c.do(verbs.SendWR{})
	s.received(1, 0)
	s.do(verbs.SendWR{})
	c.received(1, 0)
}

func serverSendsFirst(f *fixture) {
	c, s := f.pair()
	barrier(s, c)
}

func answersOutOfOrder(f *fixture) {
	first, second := f.request(f.ctx, terms{}), f.request(f.ctx, terms{})
	barrier(f.accept(second, terms{}))
	barrier(f.accept(first, terms{}))
}

func listenerClose(f *fixture) {
	c, s := f.pair()
	r := f.request(f.ctx, terms{})
	next := f.blocked(func() error { return errOf(f.ln.Next(f.ctx)) })
	f.close(f.ln)
	f.is(next(), verbs.ErrClosed)
	f.is(errOf(f.ln.Next(f.ctx)), verbs.ErrClosed)
	barrier(c, s)
	barrier(f.accept(r, terms{}))
}
