package measure

import (
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/machine"
)

func TestRecorderAgreesWithSortedSamples(t *testing.T) {
	r := NewRecorder(RoundTrip)
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Int64Range(1, int64(time.Minute)), 1, 200).Draw(t, "samples")
		r.Reset()
		var mean, variance float64
		n := len(samples)
		for _, ns := range samples {
			r.Record(time.Duration(ns))
			mean += float64(ns) / float64(n)
		}
		for _, ns := range samples {
			variance += math.Pow(float64(ns)-mean, 2) / float64(n)
		}
		var res Result
		r.Fill(&res)

		slices.Sort(samples)
		l := res.Latency
		require.Equal(t, float64(samples[0])/1000, l.Min)
		require.Equal(t, float64(samples[n-1])/1000, l.Max)
		require.InDelta(t, mean/1000, l.Mean, l.Max*1e-9)
		require.InDelta(t, math.Sqrt(variance)/1000, l.Stddev, l.Max*1e-6)
		for perMille, got := range map[int]float64{500: l.P50, 990: l.P99, 999: l.P999} {
			exact := float64(samples[(n*perMille+999)/1000-1]) / 1000
			require.GreaterOrEqual(t, got, exact)
			require.LessOrEqual(t, got, min(exact*1.001, l.Max))
		}
		for _, b := range res.Histogram {
			n -= int(b.Count)
		}
		require.Zero(t, n, "samples outside the histogram")
	})
}

func TestRecorderHalvesAndRanks(t *testing.T) {
	r := NewRecorder(HalfRoundTrip)
	for ns := range time.Duration(1000) {
		r.Record(2 * (ns + 1))
	}
	var res Result
	r.Fill(&res)
	assert.Equal(t, HalfRoundTrip, res.LatencyKind)
	assert.InDelta(t, 0.288675, res.Latency.Stddev, 1e-6)
	res.Latency.Stddev = 0
	assert.Equal(t, &Latency{Mean: 0.5005, Min: 0.001, P50: 0.5, P99: 0.99, P999: 0.999, Max: 1}, res.Latency)
}

func TestRecorderExtremes(t *testing.T) {
	r := NewRecorder(RoundTrip)
	var res Result
	r.Fill(&res)
	assert.Equal(t, Result{}, res)

	r.Record(-time.Second)
	r.Record(2 * longestSample)
	r.Fill(&res)
	assert.Equal(t, []Bucket{{0, 1}, {7200e6, 1}}, res.Histogram)
}

func TestSamplingDoesNotAllocate(t *testing.T) {
	r := NewRecorder(HalfRoundTrip)
	start := clock.Now()
	assert.Zero(t, testing.AllocsPerRun(1000, func() { r.Record(clock.Now() - start) }))
}

func TestMeterSeesWorkAndCollections(t *testing.T) {
	m := StartMeter()
	runtime.GC()
	for machine.CPUTime()-m.cpu < time.Millisecond {
		require.Less(t, clock.Now()-m.began, time.Minute, "spinning takes no CPU time")
	}
	var res Result
	m.Stop(&res)
	assert.Positive(t, res.GCCount)
	assert.Positive(t, res.CPUPercent)
}
