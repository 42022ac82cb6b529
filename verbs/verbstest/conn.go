package verbstest

import (
	"context"

	"github.com/goiwarp/iwarp/verbs"
)

var connTests = []test{
	{"Echo", connEcho},
	{"WriteAndRead", connWriteRead},
	{"RecvAfterClose", connEnd},
	{"CloseWakesRecv", connCloseWakes},
	{"RecvCanBeRetried", connRecvRetried},
	{"BadConfig", connBadConfig},
	{"BurstThenClose", connBurst},
	{"SendWaitsForRoom", connSendWaits},
	{"ReceivesAreAlwaysFree", connReceivesFree},
	{"BothWaysAtOnce", connBothWays},
	{"OwnSendsAreNotCounted", connOwnSends},
	{"AnswerWaitsForSlot", connFullSendQueue},
	{"EndedContextSendsNothing", connEndedContext},
	{"PeersMaxMessage", connPeersMax},
	{"WriteWithImmediate", connImmediate},
	{"CloseAfterPeer", connCloseAfterPeer},
	{"CloseReportsLoss", connCloseReportsLoss},
	{"CloseWakesSend", connCloseWakesSend},
	{"CloseWithoutReads", connCloseWithoutReads},
	{"PrivateData", connPrivateData},
	{"Request", connRequest},
	{"PeerIsNoConn", connPlainPeer},
	{"Raw", connRaw},
	{"ClosedRegionsAreFreed", connRegionsFreed},
}

// answered is a listener whose next request has already come.
type answered struct {
	verbs.Listener
	ep verbs.PassiveEndpoint
}

func (l answered) Next(context.Context) (verbs.PassiveEndpoint, error) { return l.ep, nil }

// dialConn starts a Dial, which sets *c, and returns a listener that has its request.
func (f *fixture) dialConn(c **verbs.Conn, cfg verbs.ConnConfig) (ln answered, outcome func() error) {
	f.Helper()
	ep, outcome, err := f.await(func() (err error) {
		*c, err = verbs.Dial(f.ctx, f.client.provider, f.address(), cfg)
		return err
	})
	return answered{f.ln, must(ep, err)(f)}, outcome
}

func (f *fixture) conns(cfg verbs.ConnConfig) (c, s *verbs.Conn) {
	f.Helper()
	return f.connsWith(cfg, cfg)
}

func (f *fixture) connsWith(client, server verbs.ConnConfig) (c, s *verbs.Conn) {
	f.Helper()
	ln, outcome := f.dialConn(&c, client)
	s = must(verbs.Accept(f.ctx, ln, server))(f)
	f.ok(outcome())
	return c, s
}

func connEcho(f *fixture) {
	hello := []byte("hello")
	c, s := f.conns(verbs.ConnConfig{Receives: 2, MaxMessage: 100, Params: verbs.ConnParams{PrivateData: hello}})
	f.client.heard(hello, c.Peer)
	f.server.heard(hello, s.Peer)
	beyond(f, c.Send(f.ctx, make([]byte, 101)), 100)
	for _, size := range []int{1, 100, 0, 7, 64} {
		data := pattern(size, byte(size))
		f.ok(c.Send(f.ctx, data))
		f.ok(s.Send(f.ctx, must(s.Recv(f.ctx))(f)))
		f.holds(data, must(c.Recv(f.ctx))(f), "the echo")
	}
	f.close(c, s)
}

func connWriteRead(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{})
	data := pattern(5000, 1)
	src, sink := must(c.Alloc(len(data), 0))(f), must(c.Alloc(len(data), writable))(f)
	remote := must(s.Alloc(len(data), readWrite))(f).Remote()
	copy(src.Bytes(), data)
	f.ok(c.Do(f.ctx, verbs.SendWR{Op: verbs.OpWrite, SGL: whole(src), Remote: remote, Flags: verbs.Unsignaled}))
	f.ok(c.Do(f.ctx, verbs.SendWR{Op: verbs.OpRead, SGL: whole(sink), Remote: remote}))
	f.holds(data, sink.Bytes(), "what was read back")
	f.close(c, s)
}

func connEnd(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{Receives: 2})
	f.ok(c.Send(f.ctx, []byte("bye")))
	f.close(c)
	f.equal("bye", string(must(s.Recv(f.ctx))(f)))
	for range 5 {
		f.is(errOf(s.Recv(f.ctx)), verbs.ErrDisconnected)
	}
	f.is(s.Send(f.ctx, nil), verbs.ErrDisconnected)
	f.is(errOf(c.Recv(f.ctx)), verbs.ErrClosed)
	f.close(s)
}

func connCloseWakes(f *fixture) {
	c, _ := f.conns(verbs.ConnConfig{})
	recv := f.blocked(func() error { return errOf(c.Recv(f.ctx)) })
	f.close(c)
	// The close may first flush the receive that Recv waits for.
	if err := recv(); !isAny(err, verbs.ErrClosed, verbs.ErrDisconnected) {
		f.Fatalf("Recv returned %v", err)
	}
}

func connRecvRetried(f *fixture) {
	c, s := f.conns(verbs.ConnConfig{})
	silent(f, s.Recv, "nothing was sent")
	f.ok(c.Send(f.ctx, []byte("late")))
	f.equal("late", string(must(s.Recv(f.ctx))(f)))
}

func connBadConfig(f *fixture) {
	for _, cfg := range []verbs.ConnConfig{{Receives: -1}, {MaxMessage: -1}, {CloseTimeout: -1}, {Receives: 1 << 20, MaxMessage: 1 << 20}} {
		f.is(errOf(verbs.Dial(f.ctx, f.client.provider, f.address(), cfg)), verbs.ErrInvalid, "%+v", cfg)
	}
}
