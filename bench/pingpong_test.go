package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

func (r *rig) servePingPong(cfg PingPongConfig) func() end[PingPongResult] {
	return background(func() (PingPongResult, error) { return ServePingPong(r.ctx, r.ln, cfg) })
}

func (r *rig) startPingPong(ctx context.Context, cfg PingPongConfig) func() end[PingPongResult] {
	return background(func() (PingPongResult, error) {
		return PingPong(ctx, r.client, r.address, verbs.ResolveConfig{}, cfg)
	})
}

// pingPong runs the client for a time, against a server with no limit.
func (r *rig) pingPong(cfg PingPongConfig, d time.Duration) (client, server end[PingPongResult]) {
	wait := r.servePingPong(cfg)
	cfg.Duration = d
	return r.startPingPong(r.ctx, cfg)(), wait()
}

func TestPingPong(t *testing.T) {
	for _, cfg := range []PingPongConfig{
		{Size: 0, Verify: true},
		{Size: 1, Poll: true},
		{Size: 64, Inline: true, Verify: true, ClientFirst: true},
		{Size: 65, Inline: true},
		{Size: 1001, Burst: 100, Verify: true, Poll: true},
		{Size: 100_000, Burst: 3, Verify: true, ClientFirst: true},
	} {
		t.Run(fmt.Sprint(cfg.Size), func(t *testing.T) {
			c, s := plainRig(t).pingPong(cfg, 5*time.Millisecond)
			require.NoError(t, errors.Join(c.err, s.err))
			res, burst := c.value, int64(max(cfg.Burst, 1))
			assert.Equal(t, "emul0", res.Device)
			assert.GreaterOrEqual(t, res.Seconds, 0.005)
			assert.False(t, res.Early)
			assert.Equal(t, res.Iterations, burst*slower(res.Result, -1))
			assert.Equal(t, res.Iterations+burst, res.Received, "the first burst starts the clock")
			assert.Equal(t, res.SendsCompleted, s.value.Received)
			assert.InDelta(t, 2*float64(cfg.Size)*res.MessagesPerSecond, res.BytesPerSecond, 1e-3)
		})
	}
}

func TestPingPongFigures(t *testing.T) {
	onLink(t, func(t *testing.T, r *rig) {
		c, s := r.pingPong(PingPongConfig{Size: 10, Burst: 4}, 100*time.Millisecond)
		require.NoError(t, errors.Join(c.err, s.err))
		assert.EqualValues(t, 200, c.value.Iterations)
		assert.InDelta(t, 2000, c.value.MessagesPerSecond, 1e-6)
		assert.Equal(t, &Latency{Mean: 1000, Min: 1000, P50: 1000, P99: 1000, P999: 1000, Max: 1000}, c.value.Latency)
	})
}

func TestPingPongEndings(t *testing.T) {
	t.Run("the server's time is up", func(t *testing.T) {
		onLink(t, func(t *testing.T, r *rig) {
			wait := r.servePingPong(PingPongConfig{Duration: 20 * time.Millisecond})
			c := r.startPingPong(r.ctx, PingPongConfig{Duration: time.Minute})()
			require.NoError(t, errors.Join(c.err, wait().err))
			assert.True(t, c.value.Early)
			assert.EqualValues(t, 10, c.value.Iterations)
		})
	})
	t.Run("interrupted", func(t *testing.T) {
		onLink(t, func(t *testing.T, r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			wait := r.servePingPong(PingPongConfig{})
			c := r.startPingPong(ctx, PingPongConfig{
				Duration:  time.Minute,
				OnConnect: func(_, _ PingPongAddress) { time.AfterFunc(50*time.Millisecond, cancel) },
			})()
			require.NoError(t, errors.Join(c.err, wait().err))
			assert.True(t, c.value.Early)
			assert.InDelta(t, 25, c.value.Iterations, 1)
		})
	})
	t.Run("cut", func(t *testing.T) {
		c, s := newRig(t, emultest.Config{}, faulty(t, "cut:10")).pingPong(PingPongConfig{}, 0)
		assert.ErrorContains(t, c.err, "the peer died")
		assert.ErrorContains(t, s.err, "the peer died")
		assert.EqualValues(t, 8, c.value.Iterations, "what was measured is kept")
	})
	t.Run("silence", func(t *testing.T) {
		onLink(t, func(t *testing.T, r *rig) {
			c, s := r.pingPong(PingPongConfig{}, time.Second)
			assert.ErrorIs(t, c.err, errNoAnswer)
			assert.ErrorContains(t, s.err, "the peer died")
		}, "stall:5")
	})
	t.Run("a flipped bit", func(t *testing.T) {
		client, server := faulty(t, "corrupt:3"), emultest.Config{}
		client.Emul.CRC, server.Emul.CRC = emul.CRCOff, emul.CRCOff
		c, s := newRig(t, client, server).pingPong(PingPongConfig{Size: 8000, Verify: true}, 0)
		assert.ErrorContains(t, s.err, "message 2 is corrupt")
		assert.Error(t, c.err)
	})
}

func TestPingPongRefusesOtherTerms(t *testing.T) {
	for _, c := range []struct {
		client             PingPongConfig
		atClient, atServer string
	}{
		{PingPongConfig{Size: 9}, "the peer's size is smaller than ours, 0 bytes against 9", "the peer's size is larger"},
		{PingPongConfig{Burst: MaxPingPongBurst}, "bursts of 1, and we of 16384", "bursts of 16384, and we of 1"},
		{PingPongConfig{ClientFirst: true}, "give -n to both", "give -n to both"},
		{PingPongConfig{Verify: true}, "give --verify to both", "give --verify to both"},
	} {
		r := plainRig(t)
		wait := r.servePingPong(PingPongConfig{})
		assert.ErrorContains(t, r.startPingPong(r.ctx, c.client)().err, c.atClient)
		assert.ErrorContains(t, wait().err, c.atServer)
	}
}

func TestPingPongBadSettings(t *testing.T) {
	for _, cfg := range []PingPongConfig{
		{Size: -1}, {Size: MaxPingPongSize + 1}, {Burst: -1}, {Burst: MaxPingPongBurst + 1}, {Duration: -1},
		{Size: 1 << 20, Burst: 513, Verify: true},
	} {
		assert.ErrorIs(t, cfg.Check(), verbs.ErrInvalid)
		_, err := ServePingPong(t.Context(), nil, cfg)
		assert.Equal(t, cfg.Check(), err)
	}
}

// likeC connects as the C program does, with nothing of ours in its private data.
var likeC = verbs.ConnConfig{Raw: true, Params: verbs.ConnParams{PrivateData: make([]byte, 24), IRD: 1, ORD: 1}}

func TestPingPongServesTheCProgram(t *testing.T) {
	t.Run("until it leaves", func(t *testing.T) {
		r := plainRig(t)
		wait := r.servePingPong(PingPongConfig{Size: 5})
		c := r.dial(likeC)
		require.Len(t, c.Peer.PrivateData, 24)
		assert.EqualValues(t, 0xbb, binary.LittleEndian.Uint32(c.Peer.PrivateData[8:]))
		for range 3 {
			assert.Len(t, r.recv(c), 5)
			r.send(c, make([]byte, 5))
		}
		r.recv(c)
		require.NoError(t, c.Close())
		s := wait()
		require.NoError(t, s.err)
		assert.EqualValues(t, 3, s.value.Received)
	})
	for size, want := range map[int]string{4: "the peer's size is smaller", 6: "the peer's size is larger than our 5 bytes"} {
		t.Run(want, func(t *testing.T) {
			r := plainRig(t)
			wait := r.servePingPong(PingPongConfig{Size: 5})
			c := r.dial(likeC)
			r.recv(c)
			r.send(c, make([]byte, size))
			assert.ErrorContains(t, wait().err, want)
		})
	}
}

func TestPingPongAgainstOtherServers(t *testing.T) {
	for want, c := range map[string]struct {
		cfg    PingPongConfig
		server verbs.ConnConfig
		rounds int
	}{
		"the peer is not a ping-pong: its private data has 0 bytes": {},
		"--verify needs iwarp at both ends":                         {PingPongConfig{Verify: true}, likeC, 0},
		"the peer died or left before its first burst":              {PingPongConfig{}, likeC, 0},
		"the peer died, or its -T is shorter":                       {PingPongConfig{Duration: time.Hour}, likeC, 2},
	} {
		r := plainRig(t)
		wait := r.startPingPong(r.ctx, c.cfg)
		conn := r.accept(c.server)
		assert.EqualValues(t, 0xaa, binary.LittleEndian.Uint32(conn.Peer.PrivateData[8:]))
		for range c.rounds {
			r.send(conn, nil)
			r.recv(conn)
		}
		require.NoError(t, conn.Close())
		assert.ErrorContains(t, wait().err, want)
	}
}
