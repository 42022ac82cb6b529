//go:build ibverbs

package ibv

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/ibv/internal/standin"
)

// A bench is a provider on a stand-in for an adapter.
type bench struct {
	*testing.T
	ctx     context.Context // its deadline only stops a hang
	adapter *standin.Adapter
	rdma    verbs.Provider
	dev     verbs.Device
	pd      verbs.PD
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newBench(t *testing.T, cfg standin.Config) *bench {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	b := &bench{T: t, ctx: ctx, adapter: standin.Install(t, cfg), rdma: must(Open(Config{}))}
	t.Cleanup(func() { assert.NoError(t, b.rdma.Close()) })
	b.dev = must(b.rdma.Devices())[0]
	b.pd = must(b.dev.AllocPD())
	return b
}

// region returns a list that names a new region which holds data.
func (b *bench) region(data string) []verbs.SGE {
	mr := must(b.pd.Alloc(len(data), verbs.LocalWrite|verbs.RemoteWrite))
	copy(mr.Bytes(), data)
	return []verbs.SGE{mr.SGE()}
}

// An end is the program's side of a connection.
type end struct {
	*bench
	ep   verbs.Endpoint
	cq   verbs.CQ
	qp   verbs.QP
	peer *standin.Conn
}

func (b *bench) prepare(ep verbs.Endpoint, peer *standin.Conn) *end {
	cq := must(b.dev.CreateCQ(verbs.CQConfig{}))
	return &end{b, ep, cq, must(ep.CreateQP(b.pd, verbs.QPConfig{SendCQ: cq, MaxSendSGE: 2, MaxInline: 16})), peer}
}

// The stand-in has no network, so nothing is sent to or bound on this address.
const nowhere = "127.0.0.1:1"

func (b *bench) tryConnect(params verbs.ConnParams) (*end, error) {
	ep := must(b.rdma.Resolve(b.ctx, nowhere, verbs.ResolveConfig{}))
	e := b.prepare(ep, b.adapter.Newest())
	_, err := ep.Connect(b.ctx, params)
	return e, err
}

func (b *bench) connect() *end {
	b.Helper()
	e, err := b.tryConnect(verbs.ConnParams{})
	require.NoError(b, err)
	return e
}

// request returns the request of a peer with the given depths.
func (b *bench) request(ird, ord int) (*end, verbs.PassiveEndpoint) {
	ln := must(b.rdma.Listen(nowhere, verbs.ListenConfig{}))
	defer ln.Close()
	peer := b.adapter.Request(ird, ord)
	ep := must(ln.Next(b.ctx))
	return b.prepare(ep, peer), ep
}

func (e *end) post(wrs ...verbs.SendWR) {
	e.Helper()
	n, err := e.qp.PostSend(wrs)
	require.NoError(e, err)
	require.Equal(e, len(wrs), n)
}

func (e *end) postRecv(id uint64, sgl []verbs.SGE) {
	e.Helper()
	n, err := e.qp.PostRecv([]verbs.RecvWR{{ID: id, SGL: sgl}})
	require.NoError(e, err)
	require.Equal(e, 1, n)
}

// wantDone checks that the next completions are those of ids, with status.
func (e *end) wantDone(status verbs.Status, ids ...uint64) (last verbs.Completion) {
	e.Helper()
	var wc [1]verbs.Completion
	for _, id := range ids {
		_, err := e.cq.Wait(e.ctx, wc[:])
		require.NoError(e, err, "waiting for request %d", id)
		require.Equal(e, id, wc[0].ID)
		require.Equal(e, status, wc[0].Status, "request %d", id)
	}
	return wc[0]
}

func (e *end) wantNoCompletion() {
	e.Helper()
	var wc [1]verbs.Completion
	require.Zero(e, must(e.cq.Poll(wc[:])), "a completion: %+v", &wc[0])
}

// wantSent checks the next messages that leave. It does not poll.
func (e *end) wantSent(messages ...standin.Message) {
	e.Helper()
	for _, want := range messages {
		select {
		case got := <-e.peer.Sent():
			require.Equal(e, want, got)
		case <-e.ctx.Done():
			require.FailNow(e, "never sent", "%+v", want)
		}
	}
}

// wantFlushed drains the QP, and checks that just ids are flushed.
func (e *end) wantFlushed(ids ...uint64) {
	e.Helper()
	require.NoError(e, e.qp.Drain(e.ctx))
	e.wantDone(verbs.StatusFlushed, ids...)
	e.wantNoCompletion()
}
