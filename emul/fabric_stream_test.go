package emul_test

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// An openCount is a Tap that counts the connections that are open.
type openCount struct{ atomic.Int32 }

func (c *openCount) hooks() []emul.Hooks {
	return []emul.Hooks{{Tap: func(_, _ netip.AddrPort, _ bool) emul.Tap { c.Add(1); return c }}}
}

func (*openCount) Sent([]byte)     {}
func (*openCount) Received([]byte) {}

func (c *openCount) Closed(byPeer, _ bool) {
	if !byPeer {
		c.Add(-1)
	}
}

// A watchedNetwork notes where a device listens, and can hold its dials back.
type watchedNetwork struct {
	emul.Network
	beforeDial func()

	mu        sync.Mutex
	listening []netip.Addr
}

func (n *watchedNetwork) Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error) {
	if n.beforeDial != nil {
		n.beforeDial()
	}
	return n.Network.Dial(ctx, local, remote)
}

func (n *watchedNetwork) Listen(addr netip.AddrPort) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listening = append(n.listening, addr.Addr())
	return n.Network.Listen(addr)
}

func TestDialingAtOnceLeavesOneStream(t *testing.T) {
	for range 20 { // either device can have the lower number, and either dial can come first
		inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
			var open openCount
			var dials atomic.Int32
			start := make(chan struct{})
			cfg.Network, cfg.Hooks = &watchedNetwork{Network: cfg.Network, beforeDial: func() { dials.Add(1); <-start }}, open.hooks()
			a, b := joinByNumber(newRig(t, cfg), newRig(t, cfg), verbs.QPParams{})
			synctest.Wait()
			require.EqualValues(t, 2, dials.Load())
			close(start)
			ping(a, b)
			ping(b, a)
			time.Sleep(time.Second)
			require.EqualValues(t, 2, open.Load(), "the ends of connections")
		}))
	}
}

func TestLongMessageHoldsUpNoOtherQP(t *testing.T) {
	const long = 16 << 20
	for _, op := range []verbs.Opcode{verbs.OpWrite, verbs.OpRead} {
		inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
			slow := withFault(t, cfg, "bandwidth:1M")
			near, far := newRig(t, slow), newRig(t, slow)
			bulk, sink := joinByNumber(near, far, verbs.QPParams{})
			a, b := joinByNumber(near, far, verbs.QPParams{})
			start := time.Now()
			bulk.post(verbs.SendWR{ID: 1, Op: op, SGL: bulk.blank(long).whole(), Remote: sink.blank(long).Remote()})
			time.Sleep(time.Second)
			ping(a, b)
			ping(b, a)
			require.Less(t, time.Since(start), 4*time.Second)
			bulk.expect(bulk.scq, 1, verbs.StatusOK)
			require.Greater(t, time.Since(start), 15*time.Second)
		}))
	}
}

func TestMissingReceiveHoldsUpNoOtherQP(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		near, far := newRig(t, cfg), newRig(t, cfg)
		waiting, late := joinByNumber(near, far, verbs.QPParams{})
		waiting.post(verbs.SendWR{ID: 1})
		time.Sleep(10 * time.Millisecond)
		start := time.Now()
		ping(joinByNumber(near, far, verbs.QPParams{}))
		require.Less(t, time.Since(start), 10*time.Millisecond)
		late.postRecv(2, 1)
		waiting.expect(waiting.scq, 1, verbs.StatusOK)
		require.Greater(t, waiting.counters().Received.Naks, uint64(1))
	})
}

func TestDatagramWaitsBrieflyForItsReceive(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		ud := verbs.QPConfig{Type: verbs.UD}
		a, b := newRig(t, cfg).numbered(nil, ud), newRig(t, cfg).numbered(nil, ud)
		datagram := verbs.SendWR{Dest: a.destOf(b.qp.Addr())}
		b.postRecv(1, verbs.GRHLen)
		for range 3 {
			a.do(datagram)
		}
		time.Sleep(400 * time.Millisecond)
		b.postRecv(2, verbs.GRHLen)
		b.expect(b.rcq, 1, verbs.StatusOK)
		b.expect(b.rcq, 2, verbs.StatusOK)
		time.Sleep(499 * time.Millisecond)
		require.Zero(t, b.counters().Received.Dropped)
		time.Sleep(3 * time.Millisecond)
		require.EqualValues(t, 1, b.counters().Received.Dropped)
	})
}

func TestDatagramsCompleteThoughThePeerHasStalled(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		p := r.numbered(nil, verbs.QPConfig{}).scriptedPort(verbs.QPParams{})
		s := r.numbered(nil, verbs.QPConfig{Type: verbs.UD})
		datagram, start := verbs.SendWR{SGL: s.blank(4096).whole(), Dest: s.destOf(p.addr)}, time.Now()
		for range 1000 {
			s.do(datagram)
		}
		require.LessOrEqual(t, time.Since(start), 2*time.Second)
		require.Greater(t, s.counters().Sent.Dropped, uint64(700))
	}))
}

func TestOverrunHarmsNoOtherQPOfTheStream(t *testing.T) {
	onTCP(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		near, far := newRig(t, cfg), newRig(t, cfg)
		a, b := near.numbered(nil, verbs.QPConfig{}), far.numbered(nil, verbs.QPConfig{RecvCQ: far.newCQ(1)})
		connectBoth(a, b, verbs.QPParams{})
		b.postRecv(1, 1)
		b.postRecv(2, 1)
		a.post(verbs.SendWR{}, verbs.SendWR{})
		for ev := (verbs.Event{}); ev.Type != verbs.EventQPFatal; {
			var err error
			ev, err = far.dev.NextEvent(far.ctx)
			require.NoError(t, err)
		}
		require.ErrorIs(t, b.qp.Err(), verbs.ErrOverrun)
		ping(joinByNumber(near, far, verbs.QPParams{}))
	}))
}

func TestMutualTrafficOnAFabricDoesNotDeadlock(t *testing.T) {
	onTCP(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		cfg.SocketBuffer = 64 << 10
		a, b := joinByNumber(newRig(t, cfg), newRig(t, cfg), verbs.QPParams{})
		crossTraffic(a, b, 2<<20)
	}))
}

func TestOnlyLoopbackListensUnlessAsked(t *testing.T) {
	onFabrics(t, func(t *testing.T, cfg emul.Config) {
		own := netip.MustParseAddr("192.0.2.1")
		listening := func(addresses []netip.Addr, use func(verbs.Device)) []netip.Addr {
			watched := &watchedNetwork{Network: cfg.Network}
			p, err := emul.Open(emul.Config{Fabric: cfg.Fabric, Network: watched, Addresses: addresses})
			require.NoError(t, err)
			defer p.Close()
			devices, err := p.Devices()
			require.NoError(t, err)
			require.Empty(t, watched.listening, "before there is a QP")
			(&rig{t: t, dev: devices[0]}).numbered(nil, verbs.QPConfig{})
			use(devices[0])
			slices.SortFunc(watched.listening, netip.Addr.Compare)
			return watched.listening
		}
		require.Equal(t, []netip.Addr{localhost}, listening(nil, func(verbs.Device) {}))
		require.Equal(t, []netip.Addr{localhost, own}, listening([]netip.Addr{own}, func(verbs.Device) {}))
		require.Equal(t, []netip.Addr{localhost, own}, listening(nil, func(dev verbs.Device) {
			_, err := dev.GIDFor(own)
			require.NoError(t, err)
		}))
	})
}

func TestQPNumberIsNotReusedSoon(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		lastUse := map[uint32]int{}
		for i := range 1000 {
			s := r.numbered(nil, verbs.QPConfig{SendDepth: 1, RecvDepth: 1})
			if last, used := lastUse[s.qp.Num()]; used {
				require.Greater(t, i-last, 64)
			}
			if lastUse[s.qp.Num()] = i; i >= 190 { // the first ones nearly fill a port
				require.NoError(t, s.qp.Close())
			}
		}
		require.Less(t, len(lastUse), 600, "numbers are used again in the end")
	}))
}

func TestOtherQPsOutliveACutStream(t *testing.T) {
	for range 10 { // either device can be the one that chooses the new stream
		inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
			near, far := newRig(t, withFault(t, cfg, "cut:2")), newRig(t, cfg)
			a, b := joinByNumber(near, far, verbs.QPParams{})
			ping(a, b)
			unlucky, _ := joinByNumber(near, far, verbs.QPParams{})
			unlucky.requireUnanswered("the peer has gone")
			ping(b, a)
			ping(a, b)
		}))
	}
}

// The engine keeps track of only some of a stream's CQs at a time.
func TestStreamWithManyCQs(t *testing.T) {
	onSockets(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		near, far := newRig(t, cfg), newRig(t, cfg)
		var pairs [20][2]*side
		for i := range pairs {
			pairs[i][0], pairs[i][1] = joinByNumber(near, far, verbs.QPParams{})
		}
		for round := range 2 {
			for _, p := range pairs {
				p[1-round].postRecv(1, 1)
				p[round].post(verbs.SendWR{ID: 2})
			}
			for _, p := range slices.Backward(pairs[:]) {
				p[1-round].expect(p[1-round].rcq, 1, verbs.StatusOK)
				p[round].expect(p[round].scq, 2, verbs.StatusOK)
			}
		}
	}))
}

func TestDatagramsReachTheLivingAmongAbsentPeers(t *testing.T) {
	inBubble(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		const rounds = 5
		ud := verbs.QPConfig{Type: verbs.UD}
		s := newRig(t, cfg).numbered(nil, ud)
		living := []*side{newRig(t, cfg).numbered(nil, ud), newRig(t, cfg).numbered(nil, ud), s}
		silent, err := cfg.Network.Listen(netip.AddrPortFrom(localhost, 2000))
		require.NoError(t, err)
		defer silent.Close()
		var dests []verbs.Dest
		for i, absent := range []uint32{2000 << 8, 2001 << 8, 17} {
			dests = append(dests, s.destOf(living[i].qp.Addr()), s.destOf(verbs.QPAddr{GID: localhost.As16(), Num: absent}))
			for round := range uint64(rounds) {
				living[i].postRecv(round, verbs.GRHLen)
			}
		}
		var wrs []verbs.SendWR
		for i, dest := range slices.Repeat(dests, rounds) {
			wrs = append(wrs, verbs.SendWR{ID: uint64(i), Op: verbs.OpSendImm, Imm: uint64(i / len(dests)), Dest: dest})
		}
		start := time.Now()
		s.post(wrs...)
		for _, wr := range wrs {
			s.expect(s.scq, wr.ID, verbs.StatusOK)
		}
		require.Less(t, time.Since(start), 2*time.Second, "only the first waits for the silent one")
		require.EqualValues(t, 3*rounds, s.counters().Sent.Dropped)
		for _, peer := range living {
			for round := range uint64(rounds) {
				require.Equal(t, round, peer.expect(peer.rcq, round, verbs.StatusOK).Imm)
			}
		}
	}))
}

func TestCompletedUnreliableMessagesOutlastTheSendersClose(t *testing.T) {
	onTCP(t, as(verbs.RoCE, func(t *testing.T, cfg emul.Config) {
		const size, messages = 100 << 10, 20
		cfg.SocketBuffer = 64 << 10
		uc := verbs.QPConfig{Type: verbs.UC}
		a, b := newRig(t, cfg).numbered(nil, uc), newRig(t, cfg).numbered(nil, uc)
		connectBoth(a, b, verbs.QPParams{})
		source := a.region(noise(1, size))
		var last *region
		for id := range uint64(messages) {
			last = b.postRecv(id, size)
		}
		for range messages {
			a.do(verbs.SendWR{SGL: source.whole()})
		}
		require.NoError(t, a.p.Close())
		for id := range uint64(messages) {
			b.expect(b.rcq, id, verbs.StatusOK)
		}
		sameBytes(t, source.Bytes(), last.Bytes(), "the last message")
	}))
}

func TestFailedResponderEndsThoughItsNakIsLost(t *testing.T) {
	onPort(t, 0, func(t *testing.T, s *side) {
		p, source := s.scriptedPort(verbs.QPParams{}), s.blank(4<<20).Remote()
		read := ib.Packet{Opcode: ib.RC.Op(ib.ReadRequest), Addr: uint64(source.Addr), RKey: uint32(source.RKey), Length: 4 << 20}
		p.write(p.to(s, read), p.to(s, ib.Packet{Opcode: ib.RC.Op(ib.ReadRequest), PSN: 1024, Length: 1}))
		synctest.Wait()
		s.requireState(verbs.QPReadyToSend) // the first Read is still owed its data
		require.NoError(t, p.conn.Close())
		time.Sleep(2 * time.Second)
		require.Equal(t, []verbs.EventType{verbs.EventQPAccessError}, s.events())
	})
}
