package bench

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench/internal/perftest"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// interruptible runs both ends alike, but the client with its own context and callbacks.
func (r *rig) interruptible(suite Suite, prepare func(client *Suite, interrupt func())) (c, s end[[]Result]) {
	ctx, interrupt := context.WithCancel(r.ctx)
	defer interrupt()
	client := suite
	prepare(&client, interrupt)
	if suite.Test.tcp() {
		near, far := tcpPair(r.t)
		wait := background(func() ([]Result, error) { return suite.ServeTCP(r.ctx, far) })
		c.value, c.err = client.RunTCP(ctx, near)
		return c, wait()
	}
	wait := background(func() ([]Result, error) { return suite.Serve(r.ctx, r.ln) })
	c.value, c.err = client.Run(ctx, r.client, r.address, verbs.ResolveConfig{})
	return c, wait()
}

func TestListOfSizesByTheClock(t *testing.T) {
	suites := []Suite{{Test: SendBW, Bidirectional: true, RxDepth: 8}, {Test: SendLat, RxDepth: 2}, {Test: WriteBW, WriteImm: true}}
	for _, test := range []Test{WriteLat, ReadLat, SendBW, WriteBW, ReadBW, TCPLat, TCPBW} {
		suites = append(suites, Suite{Test: test, Verify: true})
	}
	for _, s := range suites {
		t.Run(string(s.Test), func(t *testing.T) {
			s.Sizes, s.Warmup = []int{300, 64, 100, 64, 200}, verbs.None
			// On a busy machine a short run can pass without one message.
			for s.Duration = 10 * time.Millisecond; ; s.Duration *= 4 {
				c, server := plainRig(t).suite(s, s)
				if errors.Is(c.err, perftest.ErrNothingMeasured) {
					continue
				}
				require.NoError(t, errors.Join(c.err, server.err))
				var sizes []int
				for _, res := range c.value {
					sizes = append(sizes, res.Size)
				}
				assert.Equal(t, []int{64, 100, 200, 300}, sizes)
				return
			}
		})
	}
}

func TestEverySizeByTheClock(t *testing.T) {
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: ReadLat, AllSizes: true, Duration: time.Millisecond, Warmup: verbs.None, Events: true})
		require.Len(t, client, 23)
		assert.Equal(t, 8<<20, client[22].Size)
	})
}

func TestRateLimit(t *testing.T) {
	for _, s := range []Suite{
		{Test: WriteBW, Iterations: 100, RateLimit: RateLimit{MessagesPerSecond: 100}},
		{Test: ReadBW, Iterations: 50, QPs: 2, RateLimit: RateLimit{BytesPerSecond: 100e3, Burst: 16}},
		{Test: SendBW, Duration: time.Second, Warmup: verbs.None, RateLimit: RateLimit{MessagesPerSecond: 100}},
	} {
		onLink(t, func(t *testing.T, r *rig) {
			s.Size, s.Events = 1000, true
			client, _ := r.succeeds(s)
			assert.EqualValues(t, 100, client[0].Iterations, s.Test)
			assert.InDelta(t, 1.002, client[0].Seconds, 0.0021, "a second, and the last round trip")
		})
	}
	client, _ := plainRig(t).succeeds(Suite{Test: TCPBW, Size: 10, Iterations: 20, RateLimit: RateLimit{MessagesPerSecond: 1000, Burst: 3}})
	assert.LessOrEqual(t, client[0].MessagesPerSecond, 1000.0)
}

func TestEndlessRun(t *testing.T) {
	afterThreeRows := func(client *Suite, interrupt func()) {
		rows := 0
		client.OnResult = func(Result) {
			if rows++; rows == 3 {
				interrupt()
			}
		}
	}
	for _, s := range []Suite{{Test: WriteBW}, {Test: SendBW}, {Test: SendBW, Bidirectional: true}, {Test: ReadBW, Reversed: true}} {
		onLink(t, func(t *testing.T, r *rig) {
			s.Endless, s.Size, s.Events, s.RateLimit = true, 1000, true, RateLimit{MessagesPerSecond: 10}
			c, server := r.interruptible(s, afterThreeRows)
			require.ErrorIs(t, c.err, context.Canceled)
			require.NoError(t, server.err, "its client's leaving is the normal end")
			require.Len(t, c.value, 3)
			for _, res := range c.value {
				assert.EqualValues(t, 50, res.Iterations)
				assert.InDelta(t, 5, res.Seconds, 0.01, "the default interval")
			}
		})
	}
	c, server := plainRig(t).interruptible(Suite{Test: TCPBW, Endless: true, Duration: time.Millisecond}, afterThreeRows)
	require.ErrorIs(t, c.err, context.Canceled)
	require.NoError(t, server.err)
	assert.GreaterOrEqual(t, len(c.value), 3)
}

// The interruption comes after half a second: within the first margin, or past it.
func TestInterruptByTheClockGivesTheFiguresSoFar(t *testing.T) {
	atFirstProgress := func(client *Suite, interrupt func()) { client.OnProgress = func(int, float64) { interrupt() } }
	for margin, seconds := range map[time.Duration]float64{time.Minute: 0.5, 200 * time.Millisecond: 0.3} {
		for _, s := range []Suite{{Test: ReadLat}, {Test: SendLat}, {Test: ReadBW, TxDepth: 1}, {Test: ReadBW, TxDepth: 1, NoPeak: true}} {
			onLink(t, func(t *testing.T, r *rig) {
				s.Duration, s.Margin, s.Size, s.Events = time.Hour, margin, 64, true
				c, _ := r.interruptible(s, atFirstProgress)
				require.ErrorIs(t, c.err, context.Canceled)
				require.Len(t, c.value, 1, s.Test)
				assert.InDelta(t, seconds, c.value[0].Seconds, 0.01, s.Test)
				assert.InEpsilon(t, 500, c.value[0].MessagesPerSecond, 0.02, s.Test)
				assert.Equal(t, s.Test.Latency(), c.value[0].Latency != nil)
			})
		}
	}
	c, _ := plainRig(t).interruptible(Suite{Test: TCPBW, Duration: time.Hour, NoPeak: true}, atFirstProgress)
	require.ErrorIs(t, c.err, context.Canceled)
	assert.Len(t, c.value, 1)
}

func TestAGapIsInNoSample(t *testing.T) {
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: SendLat, Iterations: 100, Gap: 8 * time.Millisecond, Events: true})
		assert.Equal(t, 1000.0, client[0].Latency.Max)
		assert.InEpsilon(t, 100, client[0].MessagesPerSecond, 0.02)
	})
}

// With siw's profile there is no RTR, so strict mode fails a server that sends first.
func TestReversed(t *testing.T) {
	for _, test := range []Test{SendLat, WriteLat, ReadLat, SendBW, WriteBW, ReadBW} {
		t.Run(string(test), func(t *testing.T) {
			siw := emultest.Config{Profile: "siw"}
			client, server := newRig(t, siw, siw).succeeds(Suite{Test: test, Size: 64, Iterations: 20, Reversed: true, Verify: true})
			assert.EqualValues(t, 20, client[0].Iterations)
			assert.Equal(t, server[0].MessagesPerSecond, client[0].MessagesPerSecond)
		})
	}
	inFakeTime(t, emultest.Config{}, faulty(t, "bandwidth:1M"), func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: WriteBW, Iterations: 16, Reversed: true, Events: true})
		assert.InEpsilon(t, 1<<20, client[0].BytesPerSecond, 0.1, "the data takes the server's slow link")
	})
}

func TestWriteWithImmediate(t *testing.T) {
	for i, s := range []Suite{{Test: WriteLat, Events: true}, {Test: WriteBW, RxDepth: 4, QPs: 2, Bidirectional: true}} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			s.WriteImm, s.Size, s.Iterations = true, 1000, 30
			client, _ := plainRig(t).succeeds(s)
			assert.EqualValues(t, 30*max(s.QPs, 1), client[0].Iterations)
			siw := emultest.Config{Profile: "siw"}
			c, _ := newRig(t, siw, siw).suite(s, s)
			assert.ErrorContains(t, c.err, "has no Write with immediate")
		})
	}
}
