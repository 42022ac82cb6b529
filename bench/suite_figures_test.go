package bench

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench/internal/perftest"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// These run in fake time, on a link whose delay is known, so every figure is too.

// onLink runs a test on a link of 1 ms each way, with more faults at the client.
func onLink(t *testing.T, test func(*testing.T, *rig), faults ...string) {
	inFakeTime(t, faulty(t, append(faults, "delay:1ms")...), faulty(t, "delay:1ms"), test)
}

func TestLatencyIsTheLinks(t *testing.T) {
	for test, us := range map[Test]float64{SendLat: 1000, ReadLat: 2000, AtomicLat: 2000} {
		onLink(t, func(t *testing.T, r *rig) {
			client, _ := r.succeeds(Suite{Test: test, Iterations: 50, Events: true})
			assert.Equal(t, &Latency{Mean: us, Min: us, P50: us, P99: us, P999: us, Max: us}, client[0].Latency, test)
			assert.InDelta(t, 500, client[0].MessagesPerSecond, 1e-6, test)
		})
	}
}

func TestTheWorstSampleShows(t *testing.T) {
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: ReadLat, Iterations: 50, Warmup: 10, Events: true, KeepSamples: true})
		res := client[0]
		require.Len(t, res.Samples, 50)
		assert.InDelta(t, 102_000, res.Latency.Max, 1000)
		assert.Equal(t, res.Latency.Max, res.Samples[29], "the 40th message, after 10 of warm-up")
		assert.EqualValues(t, 1, slower(res, 2010))
	}, "stall:40:100ms")
}

func TestWarmupIsNotMeasured(t *testing.T) {
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: SendLat, Iterations: 10, Warmup: 40, Events: true})
		assert.Equal(t, 1000.0, client[0].Latency.Max)
	}, "stall:40:100ms")
}

func TestMarginsAreNotMeasured(t *testing.T) {
	onLink(t, func(t *testing.T, r *rig) {
		var progress []float64
		server := Suite{Test: SendLat, Duration: 1200 * time.Millisecond, Margin: 500 * time.Millisecond, Events: true}
		client := server
		client.OnProgress = func(_ int, fraction float64) { progress = append(progress, fraction) }
		c, s := r.suite(client, server)
		require.NoError(t, errors.Join(c.err, s.err))
		assert.EqualValues(t, 100, c.value[0].Iterations)
		assert.Equal(t, 1000.0, c.value[0].Latency.Max)
		assert.InDeltaSlice(t, []float64{5.0 / 12, 10.0 / 12}, progress, 1e-9)
	}, "stall:40:100ms")
}

// A stall of 100 ms delays the round trips that fall due during it, at one in
// 10 ms, and those that queue behind them.
func TestPacingChargesAStallToAllThatItDelays(t *testing.T) {
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: ReadLat, Iterations: 60, Warmup: verbs.None, Rate: 100, Events: true})
		assert.InDelta(t, 12, slower(client[0], 5000), 1)
		assert.InDelta(t, 100, client[0].MessagesPerSecond, 1e-6)
	}, "stall:30:100ms")
}

func TestAStallThatOutlastsTheRunShows(t *testing.T) {
	suite := Suite{Test: SendLat, Duration: 400 * time.Millisecond, Warmup: verbs.None, Events: true}
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(suite)
		assert.InDelta(t, 501_000, client[0].Latency.Max, 1000)
	}, "stall:30:1s")
	onLink(t, func(t *testing.T, r *rig) {
		paced := suite
		paced.Rate = 100
		client, _ := r.succeeds(paced)
		assert.EqualValues(t, 40, client[0].Iterations, "all that were due")
		assert.EqualValues(t, 12, slower(client[0], 400_000))
	}, "stall:30:1s")
	onLink(t, func(t *testing.T, r *rig) {
		c, s := r.suite(suite, suite)
		assert.ErrorIs(t, c.err, perftest.ErrOvertime)
		assert.EqualValues(t, 28, c.value[0].Iterations)
		assert.ErrorIs(t, s.err, perftest.ErrPeerLeft)
	}, "stall:30")
}

func TestARateBeyondReachFails(t *testing.T) {
	inFakeTime(t, faulty(t, "delay:100ms"), emultest.Config{}, func(t *testing.T, r *rig) {
		suite := Suite{Test: ReadLat, Duration: time.Second, Rate: 1000, Events: true}
		c, _ := r.suite(suite, suite)
		assert.ErrorIs(t, c.err, perftest.ErrOvertime)
	})
}

// All of these messages fit in the link's buffers, so they complete in no time.
func TestBandwidthCountsOnlyWhatArrived(t *testing.T) {
	for _, test := range []Test{SendBW, WriteBW} {
		onLink(t, func(t *testing.T, r *rig) {
			client, _ := r.succeeds(Suite{Test: test, Size: 1000, Iterations: 10, Events: true})
			assert.Equal(t, 0.002, client[0].Seconds, "there and back")
			assert.InDelta(t, 5e6, client[0].BytesPerSecond, 1)
		})
	}
}

func TestPeakIsTheBestStretch(t *testing.T) {
	const limit = 1 << 20
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: ReadBW, Size: 1024, TxDepth: 2, Iterations: 500, Events: true})
		assert.InEpsilon(t, 1024e3, client[0].PeakBytesPerSecond, 0.05, "two Reads in each 2 ms")
		assert.InEpsilon(t, 512e3, client[0].BytesPerSecond, 0.05, "and as long again in the stall")
	}, "stall:200:500ms")
	onLink(t, func(t *testing.T, r *rig) {
		client, _ := r.succeeds(Suite{Test: WriteBW, Size: 16 << 10, Duration: 2 * time.Second, Events: true})
		assert.InEpsilon(t, limit, client[0].BytesPerSecond, 0.02)
		assert.LessOrEqual(t, client[0].PeakBytesPerSecond, 1.02*limit)
	}, "bandwidth:1M")
}
