package verbstest

import (
	"errors"
	"runtime"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// flowControlData is the private data that flow control takes.
const flowControlData = 32

func withData(data []byte) verbs.ConnConfig {
	return verbs.ConnConfig{Params: verbs.ConnParams{PrivateData: data}}
}

// Between two Conns the data is exact, even where RoCE would pad it.
func connPrivateData(f *fixture) {
	limit := min(f.client.Limits.MaxConnectData, f.server.Limits.MaxConnectData)
	for _, data := range [][]byte{nil, {0}, []byte("zeros\x00\x00"), pattern(limit-flowControlData, 1)} {
		c, s := f.conns(withData(data))
		f.holds(data, c.Peer.PrivateData, "the server's data")
		f.holds(data, s.Peer.PrivateData, "the client's data")
	}
	limit = f.client.Limits.MaxConnectData
	err := errOf(verbs.Dial(f.ctx, f.client.provider, f.address(), withData(make([]byte, limit-flowControlData+1))))
	beyond(f, err, limit)
	require.ErrorContains(f, err, "Raw", "the message must give the remedy")
}

func connRequest(f *fixture) {
	var c *verbs.Conn
	ln, outcome := f.dialConn(&c, withData([]byte("wrong")))
	r := must(verbs.NextRequest(f.ctx, ln))(f)
	f.equal("wrong", string(r.Peer.PrivateData))
	f.ok(r.Reject([]byte("no\x00")))
	f.is(errOf(r.Accept(verbs.ConnConfig{})), verbs.ErrInvalid, "a second answer")
	err := outcome()
	reject, ok := errors.AsType[*verbs.RejectError](err)
	require.True(f, ok, "Dial returned %v", err)
	f.equal("no\x00", string(reject.Peer.PrivateData))
	require.ErrorContains(f, err, `"no\x00"`)

	ln, outcome = f.dialConn(&c, withData([]byte("right")))
	r = must(verbs.NextRequest(f.ctx, ln))(f)
	s := must(r.Accept(verbs.ConnConfig{}))(f)
	f.ok(outcome())
	f.equal("right", string(s.Peer.PrivateData))
	f.is(r.Reject(nil), verbs.ErrInvalid, "a second answer")
	f.ok(sendSeries(f.ctx, c, 0, 32))
	f.ok(recvSeries(f.ctx, s, 0, 32))
	f.close(c, s)
}

// converse shows that a Conn sends a peer with its own queues nothing but the
// program's messages, well beyond where a marker would come.
func converse(f *fixture, c *verbs.Conn, e *end, connFirst bool) {
	f.Helper()
	buf := e.alloc(200)
	toPeer := func(i int) {
		e.recv(1, whole(buf))
		f.ok(sendSeries(f.ctx, c, i, i+1))
		e.received(1, len(numbered(i)))
		f.holds(numbered(i), buf.Bytes()[:len(numbered(i))], "the message")
	}
	if connFirst {
		toPeer(0)
	}
	for i := range 10 {
		e.do(verbs.SendWR{SGL: part(buf, 0, copy(buf.Bytes(), numbered(i)))})
		f.ok(recvSeries(f.ctx, c, i, i+1))
		toPeer(i)
	}
	e.recv(2, whole(buf))
	f.close(c)
	e.flushed(e.rcq, 2)
}

func connPlainPeer(f *fixture) {
	cfg := withData([]byte("conn"))
	cfg.Receives = 1

	r := f.request(f.ctx, terms{params: verbs.ConnParams{PrivateData: []byte("plain")}})
	s := must(verbs.Accept(f.ctx, answered{f.ln, r.PassiveEndpoint}, cfg))(f)
	f.ok(r.outcome())
	f.server.heard([]byte("plain"), s.Peer)
	f.client.heard([]byte("conn"), r.client.peer)
	converse(f, s, r.client, false)

	// A server that echoes the trailer has not agreed to anything.
	var c *verbs.Conn
	ln, outcome := f.dialConn(&c, cfg)
	e := f.server.newEnd(ln.ep, terms{})
	f.ok(ln.ep.Accept(verbs.ConnParams{PrivateData: ln.ep.Peer().PrivateData}))
	f.ok(outcome())
	converse(f, c, e, true)
}

func connRaw(f *fixture) {
	data := pattern(min(f.client.Limits.MaxConnectData, f.server.Limits.MaxConnectData), 1)
	cfg := withData(data)
	cfg.Raw, cfg.Receives = true, 1
	var c *verbs.Conn
	ln, outcome := f.dialConn(&c, cfg)
	f.server.heard(data, ln.ep.Peer())
	e := f.server.newEnd(ln.ep, terms{})
	f.ok(ln.ep.Accept(verbs.ConnParams{}))
	f.ok(outcome())
	converse(f, c, e, true)

	// A raw server turns the offer down, so the client may pass its own window.
	c, s := f.connsWith(verbs.ConnConfig{Receives: 1}, verbs.ConnConfig{Raw: true})
	f.client.heard(nil, c.Peer)
	f.holds(nil, s.Peer.PrivateData, "the client's data")
	for range 3 {
		f.ok(sendSeries(f.ctx, c, 0, 16))
		f.ok(recvSeries(f.ctx, s, 0, 16))
	}
	f.close(c, s)
}

func connRegionsFreed(f *fixture) {
	c, _ := f.conns(verbs.ConnConfig{})
	var closed []weak.Pointer[byte]
	var kept verbs.Remote
	for i := range 20 {
		mr := must(c.Alloc(64<<10, 0))(f)
		if i == 3 {
			kept = mr.Remote() // the program forgets this one
			continue
		}
		if f.client.emulated() { // otherwise the memory is not Go's
			closed = append(closed, weak.Make(&mr.Bytes()[0]))
		}
		f.close(mr)
	}
	runtime.GC()
	for i, p := range closed {
		require.True(f, p.Value() == nil, "closed region %d is still in memory", i)
	}
	require.NoError(f, c.Close(), "the region at %v must not keep the PD busy", kept)
}
