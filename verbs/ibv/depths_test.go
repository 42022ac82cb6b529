//go:build ibverbs

package ibv

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/ibv/internal/standin"
)

// wantDepths checks both what the adapter uses and what the program is told.
func (e *end) wantDepths(ird, ord int) {
	e.Helper()
	want := verbs.ConnInfo{IRD: ird, ORD: ord}
	ird, ord = e.peer.Depths()
	assert.Equal(e, want, verbs.ConnInfo{IRD: ird, ORD: ord}, "the adapter")
	assert.Equal(e, want, e.ep.Info(), "Info")
}

func TestConnectsDefaultDepths(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg      standin.Config
		ird, ord int
	}{
		"a small pool":        {standin.Config{MaxQP: 16, IRDPool: 64}, 4, 4},
		"a pool of one each":  {standin.Config{MaxQP: 16, IRDPool: 16}, 1, 1},
		"a pool that is huge": {standin.Config{MaxQP: 16, IRDPool: 1 << 20}, 32, 32},
		"a modest peer":       {standin.Config{MaxQP: 16, PeerORD: 2}, 2, 32},
		"no pool":             {standin.Config{MaxQP: 16, Model: standin.E810}, 127, 254},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, tc.cfg)
			for range tc.cfg.MaxQP {
				b.connect().wantDepths(tc.ird, tc.ord)
			}
		})
	}
}

func TestAnEmptyIRDPoolIsNamed(t *testing.T) {
	b := newBench(t, standin.Config{MaxQP: 16, IRDPool: 40})
	greedy := verbs.ConnParams{IRD: 32, ORD: 32}
	first, err := b.tryConnect(greedy)
	require.NoError(t, err)
	first.wantDepths(32, 32)

	_, connectErr := b.tryConnect(greedy)
	_, request := b.request(32, 32)
	for _, err := range []error{connectErr, request.Accept(verbs.ConnParams{})} {
		assert.ErrorIs(t, err, syscall.ENOMEM)
		assert.NotErrorIs(t, err, verbs.ErrProtocol)
		assert.ErrorContains(t, err, "an IRD of 40 among all its connections")
	}
	require.NoError(t, first.ep.Close())
	_, err = b.tryConnect(greedy)
	require.NoError(t, err)
}

func TestAcceptOnAT6CoversThePeersORD(t *testing.T) {
	e, request := newBench(t, standin.Config{}).request(8, 4)
	require.Equal(t, verbs.Peer{IRD: 8, ORD: 4}, request.Peer())
	require.NoError(t, request.Accept(verbs.ConnParams{IRD: 2}))
	e.wantDepths(4, 8)
}

func TestAcceptOnAnE810(t *testing.T) {
	b := newBench(t, standin.Config{Model: standin.E810})
	e, request := b.request(8, 4)
	assert.Equal(t, verbs.Peer{IRD: verbs.None, ORD: verbs.None}, request.Peer())
	require.NoError(t, request.Accept(verbs.ConnParams{}))
	e.wantDepths(127, 8)

	for _, tc := range []struct{ peerIRD, ord int }{{0, 0}, {8, verbs.None}} {
		e, request = b.request(tc.peerIRD, 4)
		require.NoError(t, request.Accept(verbs.ConnParams{ORD: tc.ord}))
		_, err := e.qp.PostSend([]verbs.SendWR{{Op: verbs.OpRead}})
		assert.ErrorIs(t, err, verbs.ErrInvalid, "a Read with %+v", tc)
	}
}
