package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bandwidthRuns returns a run of one size for each bandwidth, in MiB/s.
func bandwidthRuns(size int, config map[string]any, bandwidths ...float64) (runs []*Report) {
	for _, v := range bandwidths {
		runs = append(runs, &Report{Test: "write_bw", Backend: "emul", Config: config,
			Results: []Result{{Size: size, Iterations: 1, BytesPerSecond: v * mib}}})
	}
	return runs
}

func oneSweep(t *testing.T, runs ...*Report) Sweep {
	t.Helper()
	sweeps := Sweeps(runs...)
	require.Len(t, sweeps, 1)
	return sweeps[0]
}

func TestUnlikeRunsAreNoRepeats(t *testing.T) {
	var runs []*Report
	for _, size := range []int{65536, 64, 64} {
		for _, qps := range []int{1, 4} {
			runs = append(runs, bandwidthRuns(size, map[string]any{"size": size, "qps": qps, "cq_mod": min(65536/size, 100)}, 1)...)
		}
	}
	failed := bandwidthRuns(64, runs[2].Config, 1)[0]
	failed.Error = "cut"
	sweeps := Sweeps(append(runs, failed)...)
	require.Len(t, sweeps, 3)
	for i, qps := range []string{"1", "4"} {
		assert.Equal(t, map[string]string{"qps": qps, "cq_mod": "1/100"}, sweeps[i].Settings())
		assert.Equal(t, []int{64, 65536}, sweeps[i].sizes())
		assert.Len(t, sweeps[i].Points[0].Results, 2)
	}
	assert.Equal(t, []*Report{failed}, sweeps[2].Runs)
}

func TestRepeatsAreHeldAgainstTheNoise(t *testing.T) {
	change := func(base, next []float64) Change {
		changes, err := CompareSweeps(oneSweep(t, bandwidthRuns(64, nil, base...)...), oneSweep(t, bandwidthRuns(64, nil, next...)...))
		require.NoError(t, err)
		return changes[len(changes)-1]
	}
	base := []float64{104, 100, 90, 98, 102}
	faster := change(base, []float64{120, 121, 119, 500, 118})
	assert.Equal(t, []float64{100, 120}, []float64{faster.Base, faster.New}, "medians")
	assert.Equal(t, Summary{Repeats: 5, Median: 100, Low: 90, High: 104}, faster.Noise.Base)
	assert.Equal(t, 10.0, faster.Noise.Base.Spread())
	assert.InDelta(t, 2.0/252, faster.Noise.P, 1e-12)
	assert.Equal(t, BeyondNoise, faster.Noise.Verdict)

	assert.Equal(t, WithinNoise, change(base, []float64{103, 101, 91, 99, 105}).Noise.Verdict)
	assert.Equal(t, WithinNoise, change([]float64{1, 1, 1, 1}, []float64{1, 1, 1, 1}).Noise.Verdict)
	assert.Equal(t, TooFewRepeats, change(base[:3], []float64{200, 201, 202}).Noise.Verdict)
	assert.Equal(t, BeyondNoise, change(base[:4], []float64{200, 201, 202, 203}).Noise.Verdict)
	assert.Nil(t, change(base[:1], base[:1]).Noise)
}

func TestOnlyWhatCanChangeAFigureDiffers(t *testing.T) {
	base := oneSweep(t, bandwidthRuns(64, map[string]any{"crc_in_use": true}, 1)...)
	differences := func(config map[string]any) []Difference {
		return Differences(base, oneSweep(t, bandwidthRuns(64, config, 1)...))
	}
	assert.Empty(t, differences(map[string]any{"crc_in_use": true, "crc": "on", "log": "warn", "handshake-timeout": "1m"}))
	assert.Equal(t, []Difference{{"crc_in_use", "true", "false"}, {"log", "unset", "debug"}},
		differences(map[string]any{"crc_in_use": false, "crc": "off", "log": "debug"}))

	stock := bandwidthRuns(64, map[string]any{"mtu": 4096}, 1)
	stock[0].Backend = Perftest
	assert.Equal(t, []Difference{{"backend", "emul", "perftest"}}, Differences(base, oneSweep(t, stock...)))
}

func TestALimitAtOneSize(t *testing.T) {
	base := oneSweep(t, append(bandwidthRuns(64, nil, 100), bandwidthRuns(4096, nil, 100)...)...)
	next := oneSweep(t, append(bandwidthRuns(4096, nil, 100), bandwidthRuns(64, nil, 50)...)...)
	limit, err := AtLeast("bandwidth=-5%")
	require.NoError(t, err)
	for size, want := range map[int][]int{64: {64}, 4096: nil} {
		changes, err := CompareSweeps(base, next, limit.At(size))
		require.NoError(t, err)
		var broken []int
		for _, c := range changes {
			if c.Broken {
				broken = append(broken, c.Size)
			}
		}
		assert.Equal(t, want, broken)
	}
	_, err = CompareSweeps(base, next, limit.At(65))
	assert.ErrorContains(t, err, "at size 65, which they do not share")
	_, err = CompareSweeps(base, oneSweep(t, bandwidthRuns(8, nil, 1)...))
	assert.ErrorContains(t, err, "they share no size")
}
