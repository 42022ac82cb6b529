package emul_test

import (
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// Each worker has QPs of its own on one stream, and takes a region or a QP away in the
// middle of their traffic. The others must not notice.
func TestRevokingDuringTrafficHarmsNoOtherQP(t *testing.T) {
	t.Parallel()
	onTCP(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		cfg.SocketBuffer, cfg.Spin = 64<<10, 20
		near, far := newRig(t, cfg), newRig(t, cfg)
		var workers sync.WaitGroup
		for worker := range uint64(3) {
			workers.Go(func() {
				t.Run("worker", func(t *testing.T) {
					near, far, rng := *near, *far, rand.New(rand.NewPCG(worker, 0))
					near.t, far.t = t, t
					for range 12 {
						revokeDuringTraffic(&near, &far, rng)
					}
				})
			})
		}
		workers.Wait()
	}))
}

func revokeDuringTraffic(near, far *rig, rng *rand.Rand) {
	const size, requests = 200 << 10, 8
	a, b := joinByNumber(near, far, impatient)
	local, remote := a.blank(size), b.blank(size)
	for id := range uint64(requests) {
		op := []verbs.Opcode{verbs.OpWrite, verbs.OpRead}[rng.IntN(2)]
		a.post(verbs.SendWR{ID: id, Op: op, Flags: verbs.Fence, SGL: local.whole(), Remote: remote.Remote()})
	}
	a.expect(a.scq, 0, verbs.StatusOK)
	// The race detector sees any use of memory that has been taken back.
	switch rng.IntN(4) {
	case 0:
		require.NoError(a.t, local.Close())
		clear(local.Bytes())
	case 1:
		require.NoError(a.t, remote.Close())
		clear(remote.Bytes())
	case 2:
		b.do(verbs.SendWR{Op: verbs.OpLocalInvalidate, Invalidate: remote.Remote().RKey})
		clear(remote.Bytes())
	default:
		require.NoError(a.t, b.qp.Close())
		clear(remote.Bytes())
	}
	got := collect(a, a.scq, requests-1)
	require.Len(a.t, got, requests-1)
	for i, wc := range got {
		assert.EqualValues(a.t, i+1, wc.ID)
		assert.Equal(a.t, i > 0 && got[i-1].Status != verbs.StatusOK, wc.Status == verbs.StatusFlushed, "%v", wc.Err())
	}
	require.NoError(a.t, a.qp.Close())
	require.NoError(a.t, b.qp.Close())
}
