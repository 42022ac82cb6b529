package emul_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// requireUnanswered requires a Send to end in status 12, and its error to match cause.
func (s *side) requireUnanswered(cause string) {
	s.t.Helper()
	s.post(verbs.SendWR{ID: 12}, verbs.SendWR{ID: 13})
	wc := s.expect(s.scq, 12, verbs.StatusRetryExceeded)
	require.Regexp(s.t, cause, wc.Err().Error())
	require.Equal(s.t, wc.Cause, s.qp.Err())
	s.expect(s.scq, 13, verbs.StatusFlushed)
}

func TestStatus12NamesItsCause(t *testing.T) {
	// A mistake changes the address that a is about to connect to, or its peer b.
	type mistake func(a, b *side, peer *verbs.QPAddr)
	afterConnecting := func(m mistake) mistake {
		return func(a, b *side, peer *verbs.QPAddr) {
			b.connectTo(a.qp.Addr(), verbs.QPParams{})
			m(a, b, peer)
		}
	}
	address := func(change func(*verbs.QPAddr)) mistake {
		return afterConnecting(func(_, _ *side, peer *verbs.QPAddr) { change(peer) })
	}
	peerDoes := func(act func(*side) error) mistake {
		return afterConnecting(func(_, b *side, _ *verbs.QPAddr) { require.NoError(b.t, act(b)) })
	}
	gid := func(text string) mistake {
		return address(func(p *verbs.QPAddr) { p.GID = netip.MustParseAddr(text).As16() })
	}
	for _, tc := range []struct {
		name, cause string
		only        verbs.Transport
		mistake     mistake
	}{
		{"slot", "there is no such QP", 0, address(func(p *verbs.QPAddr) { p.Num++ })},
		{"port", "nothing listens at .* QP number is wrong", 0, address(func(p *verbs.QPAddr) { p.Num += 1000 << 8 })},
		{"small number", "there is no such QP", 0, address(func(p *verbs.QPAddr) { p.Num = 17 })},
		{"rdma_cm's port", "rdma_cm listener's, so there is no such QP", 0,
			func(_, b *side, p *verbs.QPAddr) { p.Num = uint32(b.ln.Addr().Port()) << 8 }},
		{"GID", "GID fe80::99 is not the peer's", 0, gid("fe80::99")},
		{"another GID of the peer", "has GID ::ffff:127.0.0.1 .* sends to ::1", verbs.RoCE, gid("::1")},
		{"GID of another host", "loopback address.*--emul-address", 0, gid("192.0.2.1")},
		{"multicast GID", "no port can have the peer's GID", 0, gid("ff0e::1")},
		{"LID", "LID 0x7 is not the peer's", verbs.InfiniBand, address(func(p *verbs.QPAddr) { p.GID, p.LID = verbs.GID{}, 7 })},
		{"PSN", "the PSNs differ: the peer expects 0x.*, and this side sent 0x", 0, func(a, b *side, _ *verbs.QPAddr) {
			wrong := a.qp.Addr()
			wrong.PSN ^= 4
			b.connectTo(wrong, verbs.QPParams{})
		}},
		{"INIT", "still in INIT", 0, func(*side, *side, *verbs.QPAddr) {}},
		{"connected to another", "is connected to QP .*, and not to this one", 0,
			func(_, b *side, _ *verbs.QPAddr) { b.connectTo(b.qp.Addr(), verbs.QPParams{}) }},
		{"type", "of type UC", 0,
			func(_, b *side, p *verbs.QPAddr) { *p = b.numbered(nil, verbs.QPConfig{Type: verbs.UC}).qp.Addr() }},
		{"error state", "in the error state", 0, peerDoes(func(b *side) error { return b.qp.Drain(b.ctx) })},
		{"destroyed", "has been destroyed", 0, peerDoes(func(b *side) error { return b.qp.Close() })},
		{"closed provider", "the peer has gone", 0, peerDoes(func(b *side) error { return b.p.Close() })},
	} {
		t.Run(tc.name, func(t *testing.T) {
			onFabrics(t, func(t *testing.T, cfg emul.Config) {
				if tc.only != 0 && tc.only != cfg.Fabric {
					return
				}
				a, b := newRig(t, cfg).numbered(nil, verbs.QPConfig{}), newRig(t, cfg).numbered(nil, verbs.QPConfig{})
				b.postRecv(1, 1)
				peer := b.qp.Addr()
				tc.mistake(a, b, &peer)
				a.connectTo(peer, verbs.QPParams{})
				start := time.Now()
				a.requireUnanswered(tc.cause)
				want := 8 * (4096 * time.Nanosecond << 14)
				if tc.name == "INIT" {
					want = time.Second
				}
				require.InDelta(t, want, time.Since(start), float64(5*time.Millisecond))
			})
		})
	}
}

func TestLoopbackGIDsOfTwoHostsNameTheOption(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		other := cfg
		other.Network = emultest.NewNetwork(emultest.NetworkConfig{})
		far := newRig(t, other)
		for range 3 * 256 { // so that its port is one that the near host does not use
			far.numbered(nil, verbs.QPConfig{SendDepth: 1, RecvDepth: 1})
		}
		a, _ := joinByNumber(newRig(t, cfg), far, verbs.QPParams{})
		a.requireUnanswered("--emul-address")
	})
}

func TestTimeoutZeroWaitsForThePeer(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		a, b := newRig(t, cfg).numbered(nil, verbs.QPConfig{}), newRig(t, cfg).numbered(nil, verbs.QPConfig{})
		a.connectTo(b.qp.Addr(), verbs.QPParams{Timeout: verbs.None})
		b.postRecv(1, 1)
		a.post(verbs.SendWR{ID: 2})
		time.Sleep(20 * time.Second) // enough for the attempt numbers to wrap
		b.connectTo(a.qp.Addr(), verbs.QPParams{})
		a.expect(a.scq, 2, verbs.StatusOK)
		b.expect(b.rcq, 1, verbs.StatusOK)
	})
}

func TestSlowPeerIsNotTimedOut(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		s := newRig(t, cfg).numbered(nil, verbs.QPConfig{})
		p := s.scriptedPort(verbs.QPParams{Timeout: time.Microsecond, RetryCount: verbs.None})
		s.post(verbs.SendWR{ID: 1})
		time.Sleep(patience / 2)
		e, request := p.recv()
		p.attempt = e.Attempt
		p.write(p.to(s, ackOf(request.PSN)))
		s.expect(s.scq, 1, verbs.StatusOK)
		p.sync(s) // it was not sent again
	}))
}

func TestLostStream(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		busy, idle := r.numbered(nil, verbs.QPConfig{}), r.numbered(nil, verbs.QPConfig{})
		p := busy.scriptedPort(verbs.QPParams{})
		idle.connectTo(p.addr, verbs.QPParams{})
		busy.post(verbs.SendWR{ID: 1})
		p.recv()
		require.NoError(t, p.conn.Close())
		wc := busy.expect(busy.scq, 1, verbs.StatusRetryExceeded)
		require.ErrorContains(t, wc.Err(), "the peer has gone")
		synctest.Wait()
		idle.requireState(verbs.QPReadyToSend)
		idle.requireUnanswered("the peer has gone")
	}))
}

func TestFabricsRefuseEachOther(t *testing.T) {
	fabrics := []verbs.Transport{verbs.IWARP, verbs.RoCE, verbs.InfiniBand}
	inBubble(t, func(t *testing.T, cfg emul.Config) {
		open := func(fabric verbs.Transport) *rig {
			cfg.Fabric = fabric
			return newRig(t, cfg)
		}
		for _, near := range fabrics {
			for _, far := range fabrics {
				if near == far {
					continue
				}
				from, to := open(near), open(far)
				reason := "the listener's fabric is " + far.String() + " and the client's is " + near.String() + "; give both the same --fabric"
				_, err := from.equip(from.resolve(to.ln.Addr().String()), nil, verbs.QPConfig{}).connect(verbs.ConnParams{})()
				require.ErrorIs(t, err, verbs.ErrProtocol)
				require.ErrorContains(t, err, reason)
				if near != verbs.IWARP && far != verbs.IWARP {
					s := from.numbered(nil, verbs.QPConfig{})
					peer := to.numbered(nil, verbs.QPConfig{}).qp.Addr()
					peer.LID = 1
					s.connectTo(peer, verbs.QPParams{})
					s.requireUnanswered(reason)
				}
			}
		}
	})
}
