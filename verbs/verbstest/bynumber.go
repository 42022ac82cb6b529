package verbstest

import (
	"errors"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

func byNumberTests() []test {
	return slices.Concat([]test{
		{"States", numberStates},
		{"ToItself", toItself},
		{"PSNsWrap", psnsWrap},
		{"CompletionMeansDelivery", acknowledged},
		{"ReadSinkNeedsOnlyLocalWrite", localSink},
		{"NoORD", noORD},
		{"BadConfig", badQPConfig},
		{"BadParams", badQPParams},
		{"WrongTime", wrongTime},
		{"Drain", numberDrain},
		{"Close", numberClose},
		{"SRQDrain", numberSRQDrain},
		{"ConnectsOnce", connectsOnce},
	},
		withoutEndpoints("Transfer", transferTests),
		withoutEndpoints("Immediate", immediateTests, "32Bits", "Solicited"),
		withoutEndpoints("SendImmediate", sendImmediateTests, "Sizes"),
		withoutEndpoints("Atomic", atomicTests, "FetchAdd", "CmpSwap", "MaskedFetchAdd", "MaskedCmpSwap", "AcrossConnections", "Misaligned"),
		withoutEndpoints("Window", windowTests, "InvalidatedLocally", "InvalidatedByPeer"),
		withoutEndpoints("Post", postTests, "Inline", "Unsignaled", "SendSlotIsFreedByPoll", "BurstNeedsNoPoll"),
		withoutEndpoints("SRQ", srqTests, "Shared", "LimitEvent"),
		withoutEndpoints("Concurrent", concurrentTests, "PostersAndWaiters", "CloseRegionUnderWrites"),
		withoutEndpoints("NoAllocation", allocationTests))
}

// withoutEndpoints gives the named tests of a group, or all, with connections by number.
func withoutEndpoints(group string, tests []test, names ...string) (picked []test) {
	for _, tt := range tests {
		if len(names) == 0 || slices.Contains(names, tt.name) {
			picked = append(picked, test{group + tt.name, func(f *fixture) {
				f.byNumber = true
				tt.run(f)
			}})
		}
	}
	if len(picked) < len(names) {
		panic("verbstest: a test that is named is not in the group " + group)
	}
	return picked
}

// lone makes an end with no endpoint, and does not connect it.
func (n *node) lone(tm terms) *end {
	n.f.Helper()
	return n.newEnd(nil, tm)
}

func (e *end) join(peer *end, params verbs.QPParams) {
	e.f.Helper()
	e.f.ok(e.qp.Connect(peer.qp.Addr(), params))
}

// joined is a connection by number.
func (f *fixture) joined(client, server terms) (c, s *end) {
	f.Helper()
	c, s = f.client.lone(client), f.server.lone(server)
	s.join(c, server.link)
	c.join(s, client.link)
	return c, s
}

func numberStates(f *fixture) {
	c, s := f.client.lone(withReceive), f.server.lone(terms{})
	addr, port := c.qp.Addr(), must(c.dev.Port())(f)
	f.equal(verbs.QPAddr{GID: c.hostGID().GID, Num: c.qp.Num(), PSN: addr.PSN & verbs.PSN(ib.MaxPSN), LID: port.LID, MTU: uint16(port.MTU)}, addr)
	require.True(f, addr.Num > 1 && ib.QPN(addr.Num) < ib.MulticastQPN, "the number %#x is reserved", addr.Num)
	f.equal(verbs.RC, c.qp.Config().Type)
	c.inState(verbs.QPInit)
	c.join(s, verbs.QPParams{})
	c.inState(verbs.QPReadyToSend)
	s.inState(verbs.QPInit)
	s.join(c, verbs.QPParams{})
	s.do(verbs.SendWR{})
	wc := c.received(1, 0)
	require.Zero(f, wc.Source)
	f.ok(wc.Cause)
	f.equal(addr, c.qp.Addr())
	f.ok(c.qp.Err())
	silent(f, c.dev.NextEvent, "a connection is no event")
}

func toItself(f *fixture) {
	e := f.client.lone(terms{})
	e.join(e, verbs.QPParams{})
	for _, op := range []verbs.Opcode{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
		transfer(e, e, op, 70000)
	}
}

func psnsWrap(f *fixture) {
	const nearEnd = int(ib.MaxPSN) - 2
	for _, op := range []verbs.Opcode{verbs.OpSend, verbs.OpRead} {
		c, s := f.client.lone(terms{}), f.server.lone(terms{})
		client, server := c.qp.Addr(), s.qp.Addr()
		client.PSN, server.PSN = verbs.PSN(nearEnd), 0
		f.ok(c.qp.Connect(server, verbs.QPParams{PSN: nearEnd, MTU: 256}))
		f.ok(s.qp.Connect(client, verbs.QPParams{PSN: verbs.None, MTU: 256}))
		transfer(c, s, op, 2000)
		barrier(c, s)
		barrier(s, c)
	}
}

func acknowledged(f *fixture) {
	c, s := f.joined(terms{}, terms{})
	data := pattern(70000, 1)
	target, got := s.alloc(len(data)), make([]byte, len(data))
	c.do(verbs.SendWR{Op: verbs.OpWrite, SGL: whole(c.region(data, 0)), Remote: target.Remote()})
	f.ok(s.qp.Peek(target, 0, got))
	f.holds(data, got, "a Write that has completed")

	// What the peer has taken completes, though the peer goes at once.
	s.recv(1, nil)
	c.post(verbs.SendWR{ID: 2})
	s.received(1, 0)
	f.close(s.qp)
	c.sent(2, verbs.OpSend)
}

func localSink(f *fixture) {
	c, s := f.joined(terms{}, terms{})
	data := pattern(5000, 1)
	sink := c.region(make([]byte, len(data)), verbs.LocalWrite)
	c.do(verbs.SendWR{Op: verbs.OpRead, SGL: whole(sink), Remote: s.region(data, verbs.RemoteRead).Remote()})
	f.holds(data, sink.Bytes(), "the Read")
}

func noORD(f *fixture) {
	c, s := f.joined(terms{link: verbs.QPParams{ORD: verbs.None}}, terms{})
	f.is(c.tryPost(verbs.SendWR{Op: verbs.OpRead, SGL: whole(c.alloc(1)), Remote: s.alloc(1).Remote()}), verbs.ErrInvalid)
	barrier(c, s)
}

func badQPConfig(f *fixture) {
	e := f.client.lone(terms{})
	for why, cfg := range map[string]verbs.QPConfig{
		"no CQ":           {},
		"an unknown type": {SendCQ: e.scq, Type: 9},
		"a QKey on RC":    {SendCQ: e.scq, QKey: 1},
		"too deep":        {SendCQ: e.scq, SendDepth: e.Limits.MaxQueueDepth + 1},
	} {
		f.is(errOf(e.pd.CreateQP(cfg)), verbs.ErrInvalid, why)
	}
	ep := e.resolve(verbs.ResolveConfig{})
	for _, cfg := range []verbs.QPConfig{{SendCQ: e.scq, Type: verbs.UC}, {SendCQ: e.scq, Type: verbs.UD}, {SendCQ: e.scq, GID: e.hostGID()}} {
		f.is(errOf(ep.CreateQP(e.pd, cfg)), verbs.ErrInvalid, "an endpoint's QP with %+v", cfg)
	}
	f.close(e.qp, e.scq, e.rcq, e.pd) // the calls that failed kept no hold on them
	f.is(errOf(e.pd.CreateQP(verbs.QPConfig{SendCQ: e.newCQ(verbs.CQConfig{})})), verbs.ErrClosed)
}

func badQPParams(f *fixture) {
	c, s := f.client.lone(terms{}), f.server.lone(terms{})
	peer := s.qp.Addr()
	for _, params := range []verbs.QPParams{
		{MTU: 300}, {MTU: 2 * int(peer.MTU)}, {PSN: 1 << 24}, {Route: verbs.Route{ServiceLevel: 16}},
		{Timeout: 24 * time.Hour}, {Timeout: -time.Second}, {RetryCount: 8}, {RNRRetryCount: 8}, {RNRDelay: time.Second},
		{IRD: c.Limits.MaxIRD + 1}, {ORD: c.Limits.MaxORD + 1}, {Deny: verbs.LocalWrite},
	} {
		f.is(c.qp.Connect(peer, params), verbs.ErrInvalid, "%+v", params)
	}
	number, psn := peer, peer
	number.Num, psn.PSN = peer.Num|1<<24, 1<<24
	for _, addr := range []verbs.QPAddr{{Num: peer.Num}, number, psn} {
		f.is(c.qp.Connect(addr, verbs.QPParams{}), verbs.ErrInvalid, "%v", addr)
	}
	c.inState(verbs.QPInit)
	c.join(s, verbs.QPParams{})
	s.join(c, verbs.QPParams{})
	f.is(c.tryPost(verbs.SendWR{Dest: verbs.Dest{Num: peer.Num}}), verbs.ErrInvalid, "Dest on a connected QP")
	barrier(c, s)
}

func wrongTime(f *fixture) {
	c, s := f.client.lone(terms{}), f.server.lone(terms{})
	peer := s.qp.Addr()
	f.is(c.tryPost(verbs.SendWR{}), verbs.ErrInvalid, "a Send before Connect")
	c.join(s, verbs.QPParams{})
	s.join(c, verbs.QPParams{})
	f.is(c.qp.Connect(peer, verbs.QPParams{}), verbs.ErrInvalid, "a second Connect")
	barrier(c, s)
	f.ok(c.qp.Drain(f.ctx))
	f.is(c.qp.Connect(peer, verbs.QPParams{}), verbs.ErrInvalid, "Connect after Drain")
	f.close(c.qp)
	for call, err := range map[string]error{
		"Connect":  c.qp.Connect(peer, verbs.QPParams{}),
		"Reset":    c.qp.Reset(),
		"State":    errOf(c.qp.State()),
		"Drain":    c.qp.Drain(f.ctx),
		"PostSend": c.tryPost(verbs.SendWR{}),
		"PostRecv": errOf(c.qp.PostRecv([]verbs.RecvWR{{}})),
	} {
		f.is(err, verbs.ErrClosed, call)
	}

	c, s = f.pair()
	f.is(c.qp.Reset(), verbs.ErrInvalid, "Reset of an endpoint's QP")
	f.is(f.dial(terms{}).qp.Connect(peer, verbs.QPParams{}), verbs.ErrInvalid, "Connect of an endpoint's QP")
	barrier(c, s)
}

func numberDrain(f *fixture) {
	c, s := f.joined(withReceive, terms{})
	c.post(verbs.SendWR{ID: 2}, verbs.SendWR{ID: 3}) // they find no receive
	unconnected := f.client.lone(withReceive)
	for _, e := range []*end{c, unconnected} {
		f.ok(e.qp.Drain(f.ctx))
		e.inState(verbs.QPError)
		f.is(e.qp.Err(), verbs.ErrDisconnected)
		wcs := make([]verbs.Completion, 2)
		f.equal(1, must(e.rcq.Poll(wcs))(f), "receives that Drain has flushed")
		f.is(wcs[0].Cause, verbs.ErrDisconnected)
		e.recv(4, nil)
		e.flushed(e.rcq, 4)
	}
	c.post(verbs.SendWR{ID: 5})
	c.flushed(c.scq, 2, 3, 5)
	s.inState(verbs.QPReadyToSend)
}

// No message tells a peer of a Close.
func numberClose(f *fixture) {
	c, s := f.joined(withReceive, withReceive)
	f.busy(c.pd, c.scq, c.rcq)
	c.do(verbs.SendWR{})
	s.received(1, 0)
	s.recv(2, nil)
	f.close(c.qp)
	f.empty(c.rcq)
	f.close(c.scq, c.rcq, c.pd, c.provider)
	s.idle(s.rcq, "the peer's going flushes nothing")
	s.inState(verbs.QPReadyToSend)
}

func numberSRQDrain(f *fixture) {
	_, tm := f.newSRQ(2)
	leaver, left := f.joined(terms{}, tm)
	c, s := f.joined(terms{}, tm)
	leaver.do(verbs.SendWR{})
	f.ok(left.qp.Drain(f.ctx))
	f.equal(1, must(left.rcq.Poll(make([]verbs.Completion, 2)))(f), "only the receive that the QP consumed completes")
	f.same(left.qp, s.event(verbs.EventQPLastWR).QP, "the event's QP")
	c.do(verbs.SendWR{})
	s.received(1, 0)
}

func connectsOnce(f *fixture) {
	const callers = 4
	c, s := f.client.lone(terms{}), f.server.lone(terms{})
	var calls []func() error
	for range callers {
		calls = append(calls, f.start(func() error { return c.qp.Connect(s.qp.Addr(), verbs.QPParams{}) }))
	}
	refused := 0
	for _, wait := range calls {
		if err := wait(); errors.Is(err, verbs.ErrInvalid) {
			refused++
		} else {
			f.ok(err)
		}
	}
	f.equal(callers-1, refused, "Connects refused")
	s.join(c, verbs.QPParams{})
	barrier(c, s)
}
