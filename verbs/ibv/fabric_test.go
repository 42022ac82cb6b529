//go:build ibverbs

package ibv

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/ibv/internal/standin"
)

// These tests cover what the contract suite cannot show on rxe.

func gid(text string) verbs.GID { return netip.MustParseAddr(text).As16() }

var (
	roce = standin.Config{Model: standin.RoCE, GIDs: []verbs.GIDEntry{
		{Index: 0, GID: gid("fe80::1"), Type: verbs.GIDRoCEv1},
		{Index: 1, GID: gid("fe80::1"), Type: verbs.GIDRoCEv2},
		{Index: 2, GID: gid("127.0.0.1"), Type: verbs.GIDRoCEv1},
		{Index: 3, GID: gid("127.0.0.1"), Type: verbs.GIDRoCEv2},
		{Index: 6, GID: gid("192.0.2.1"), Type: verbs.GIDRoCEv2},
	}}
	infiniBand = standin.Config{Model: standin.InfiniBand, GIDs: []verbs.GIDEntry{{GID: gid("fe80::1"), Type: verbs.GIDInfiniBand}}}
	// The stand-in has no network, so nothing is sent to this address.
	rocePeer = verbs.QPAddr{GID: gid("192.0.2.2"), Num: 0x123456, PSN: 0xabcdef, MTU: 512}
)

func (b *bench) lone(kind verbs.QPType) *end {
	cq := must(b.dev.CreateCQ(verbs.CQConfig{}))
	qp := must(b.pd.CreateQP(verbs.QPConfig{SendCQ: cq, Type: kind}))
	return &end{bench: b, cq: cq, qp: qp, peer: b.adapter.Newest()}
}

func (b *bench) joined() *end {
	e := b.lone(verbs.RC)
	require.NoError(b, e.qp.Connect(rocePeer, verbs.QPParams{}))
	return e
}

func TestAnInfiniBandPort(t *testing.T) {
	b := newBench(t, infiniBand)
	require.Equal(t, verbs.PortAttr{State: verbs.PortActive, LinkLayer: verbs.LinkInfiniBand, MTU: 4096, LID: standin.LID, Gbps: 100}, must(b.dev.Port()))
	require.Equal(t, infiniBand.GIDs[0], must(b.dev.GIDFor(netip.MustParseAddr("127.0.0.1"))))
	require.EqualValues(t, standin.LID, b.lone(verbs.RC).qp.Addr().LID)
}

func TestGIDFor(t *testing.T) {
	t.Run("picks", func(t *testing.T) {
		b := newBench(t, roce)
		require.Equal(t, roce.GIDs, must(b.dev.GIDs()))
		require.Equal(t, 6, must(b.dev.GIDFor(netip.Addr{})).Index)
		// This host reaches 127.0.0.2 from 127.0.0.1.
		for addr, index := range map[string]int{"0.0.0.0": 6, "fe80::1%lo": 1, "::ffff:127.0.0.1": 3, "127.0.0.2": 3} {
			require.Equal(t, index, must(b.dev.GIDFor(netip.MustParseAddr(addr))).Index, addr)
		}
	})
	t.Run("an address of another interface", func(t *testing.T) {
		_, err := newBench(t, standin.Config{Model: standin.RoCE, GIDs: roce.GIDs[4:]}).dev.GIDFor(netip.MustParseAddr("127.0.0.2"))
		require.ErrorIs(t, err, verbs.ErrInvalid)
		require.ErrorContains(t, err, "device roce0 has no GID for 127.0.0.2, which this host reaches from 127.0.0.1")
	})
	t.Run("an empty table", func(t *testing.T) {
		b := newBench(t, standin.Config{Model: standin.RoCE})
		_, err := b.pd.CreateQP(verbs.QPConfig{SendCQ: must(b.dev.CreateCQ(verbs.CQConfig{}))})
		require.ErrorContains(t, err, "device roce0 has no GID")
	})
}

func TestConnectGivesTheDeviceItsTerms(t *testing.T) {
	const write, read, atomic = 2, 4, 8
	b := newBench(t, roce)
	e := b.joined()
	path := standin.Path{Global: true, GID: rocePeer.GID, SourceIndex: 6, HopLimit: 64}
	require.Equal(t, standin.Terms{
		Path: path, Peer: 0x123456, MTU: 2, RecvPSN: 0xabcdef, SendPSN: int(e.qp.Addr().PSN), Access: write | read | atomic,
		IRD: 32, ORD: 32, Timeout: 14, RetryCount: 7, RNRRetryCount: 7, RNRTimer: 12,
	}, e.peer.Terms())

	params := verbs.QPParams{
		MTU: 256, PSN: 5, Route: verbs.Route{ServiceLevel: 3, TrafficClass: 96, HopLimit: 2}, Timeout: time.Second,
		RetryCount: 2, RNRRetryCount: 4, RNRDelay: 10 * time.Microsecond, IRD: 8, ORD: 16, Deny: verbs.RemoteRead,
	}
	path.ServiceLevel, path.TrafficClass, path.HopLimit = 3, 96, 2
	for kind, want := range map[verbs.QPType]standin.Terms{
		verbs.RC: {Access: write | atomic, IRD: 8, ORD: 16, Timeout: 18, RetryCount: 2, RNRRetryCount: 4, RNRTimer: 1},
		verbs.UC: {Access: write},
	} {
		e = b.lone(kind)
		require.NoError(t, e.qp.Connect(rocePeer, params))
		want.Path, want.Peer, want.MTU, want.RecvPSN, want.SendPSN = path, 0x123456, 1, 0xabcdef, 5
		require.Equal(t, want, e.peer.Terms(), "%v", kind)
	}
}

func TestInfiniBandRoutesGloballyOnlyIfItMust(t *testing.T) {
	for name, tc := range map[string]struct {
		peer             verbs.GID
		needsGRH, global bool
	}{
		"no GID":                 {},
		"the same subnet":        {peer: gid("fe80::2")},
		"another subnet":         {peer: gid("fec0::2"), global: true},
		"a port that needs GRHs": {peer: gid("fe80::2"), needsGRH: true, global: true},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, peer, want := infiniBand, verbs.QPAddr{GID: tc.peer, LID: 9, Num: 2}, standin.Path{LID: 9}
			if cfg.NeedsGRH = tc.needsGRH; tc.global {
				want.Global, want.GID, want.HopLimit = true, tc.peer, 64
			}
			e := newBench(t, cfg).lone(verbs.RC)
			require.NoError(t, e.qp.Connect(peer, verbs.QPParams{}))
			require.Equal(t, want, e.peer.Terms().Path)
			must(e.pd.CreateAH(peer, verbs.AHConfig{}))
			require.Equal(t, want, e.adapter.NewestPath())
		})
	}
}

func TestConnectExplainsTheKernelsRefusal(t *testing.T) {
	e := newBench(t, roce).lone(verbs.RC)
	e.peer.RefuseState(verbs.QPReadyToReceive, syscall.ETIMEDOUT)
	err := e.qp.Connect(rocePeer, verbs.QPParams{})
	require.ErrorIs(t, err, syscall.ETIMEDOUT)
	require.ErrorContains(t, err, "192.0.2.2 can be reached from 192.0.2.1")
	e.peer.RefuseState(verbs.QPReadyToReceive, syscall.EINVAL)
	require.ErrorContains(t, e.qp.Connect(verbs.QPAddr{GID: gid("fe80::2")}, verbs.QPParams{}), "only one is IPv4")
	require.Equal(t, verbs.QPInit, must(e.qp.State()))

	e.peer.RefuseState(verbs.QPReadyToSend, syscall.ENOMEM)
	e.postRecv(1, nil)
	require.ErrorIs(t, e.qp.Connect(rocePeer, verbs.QPParams{}), syscall.ENOMEM)
	require.ErrorIs(t, e.wantDone(verbs.StatusFlushed, 1).Cause, syscall.ENOMEM)
}

func TestResetKeepsWhatTheDeviceWouldTakeFromItsCQ(t *testing.T) {
	e := newBench(t, roce).joined()
	e.post(verbs.SendWR{ID: 1}, verbs.SendWR{ID: 2, Op: verbs.OpRead})
	require.NoError(t, e.qp.Reset())
	e.wantDone(verbs.StatusOK, 1)
	e.wantFlushed()
}

func TestAFailedResetEndsTheQP(t *testing.T) {
	e := newBench(t, roce).joined()
	e.postRecv(1, nil)
	e.peer.RefuseState(verbs.QPReset, syscall.EAGAIN)
	require.ErrorIs(t, e.qp.Reset(), syscall.EAGAIN)
	require.ErrorIs(t, e.qp.Err(), syscall.EAGAIN)
	e.wantFlushed(1)
	e.peer.RefuseState(verbs.QPReset, 0)
	require.NoError(t, e.qp.Reset())
	require.NoError(t, e.qp.Err())
}

func TestAUDQPOutlivesFailedWork(t *testing.T) {
	e := newBench(t, roce).lone(verbs.UD)
	to := verbs.Dest{AH: must(e.pd.CreateAH(rocePeer, verbs.AHConfig{})), Num: 2}
	e.postRecv(1, nil)
	e.postRecv(2, e.region("...."))
	e.peer.DeliverTooMuch()
	require.ErrorContains(t, e.wantDone(verbs.StatusLocalLength, 1).Cause, "work request 1")
	require.Equal(t, verbs.QPReadyToSend, must(e.qp.State()))

	e.peer.FailNextSend()
	e.post(verbs.SendWR{ID: 3, Dest: to}, verbs.SendWR{ID: 4, Dest: to})
	e.wantDone(verbs.StatusLocalLength, 3)
	require.ErrorContains(t, e.wantDone(verbs.StatusFlushed, 4).Cause, "work request 3")
	require.Equal(t, verbs.QPSendError, must(e.qp.State()))
	e.peer.Deliver("data")
	e.wantDone(verbs.StatusOK, 2)
	require.NoError(t, e.qp.Err())

	require.NoError(t, e.qp.Reset())
	e.post(verbs.SendWR{ID: 5, Dest: to})
	e.wantDone(verbs.StatusOK, 5)
}

func TestEventsOfAFabric(t *testing.T) {
	e := newBench(t, roce).joined()
	e.postRecv(1, nil)
	for _, want := range []verbs.Event{
		{Type: verbs.EventQPEstablished, QP: e.qp}, {Type: verbs.EventQPDrained, QP: e.qp}, {Type: verbs.EventGIDChange}, {Type: verbs.EventLIDChange},
	} {
		e.peer.Raise(want.Type)
		require.True(t, want == must(e.dev.NextEvent(e.ctx)), "%v", want.Type)
	}
	require.NoError(t, e.qp.Err())
	e.peer.Raise(verbs.EventQPAccessError)
	ev := must(e.dev.NextEvent(e.ctx))
	require.NoError(t, e.qp.Drain(e.ctx))
	require.NoError(t, e.qp.Reset())
	require.Equal(t, ev.Err, e.wantDone(verbs.StatusFlushed, 1).Cause)
	require.NoError(t, e.qp.Err())
}
