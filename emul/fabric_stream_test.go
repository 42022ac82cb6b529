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
