package bench

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLimits(t *testing.T) {
	base, next := readOne(t, fixtureText(t)), readOne(t, fixtureText(t))
	res := &next.Results[0]
	res.Latency.P99, res.MessagesPerSecond, res.BytesPerSecond = 11, 90000, 12.5e6

	for _, c := range []struct {
		parse        func(string) (Limit, error)
		pass, broken string
	}{
		{AtMost, "p99=+10%", "p99=+9.9%"},
		{AtMost, "p99=+1us", "p99=+999ns"},
		{AtMost, "P99 = 11 µs", "p99=0.0109ms"},
		{AtMost, "p99.9=15us", "p999=14.9us"},
		{AtMost, "median=+0%", "median=-1%"},
		{AtMost, "p90=6us", "p90=5.9us"},
		{AtMost, "p9999=23us", "p99.99=22us"},
		{AtMost, "max=1s", "mean=4us"},
		{AtLeast, "rate=-10%", "rate=-9%"},
		{AtLeast, "rate=90k/s", "rate=1e5"},
		{AtLeast, "bandwidth=100Mb/s", "bandwidth=0.101Gb/s"},
		{AtLeast, "bandwidth=12.5MB/s", "bandwidth=12MiB/s"},
	} {
		for text, want := range map[string]bool{c.pass: false, c.broken: true} {
			limit, err := c.parse(text)
			require.NoError(t, err)
			changes, err := Compare(base, next, limit)
			require.NoError(t, err)
			assert.Equal(t, want, slices.ContainsFunc(changes, func(c Change) bool { return c.Broken }), text)
		}
	}
}

func TestBadLimits(t *testing.T) {
	for text, want := range map[string]string{
		"p99": "FIGURE=BOUND", "speed=1us": `no figure "speed"`, "p100=1us": "no figure", "p99=10%": "+10%",
		"p99=20": "20us", "p99=NaNus": "20us", "p99=1e999us": "20us", "p99=": "20us", "bandwidth=-5%": "takes a minimum",
	} {
		_, err := AtMost(text)
		assert.ErrorContains(t, err, want, text)
	}
	_, err := AtLeast("p99=1us")
	assert.ErrorContains(t, err, "takes a maximum")
}

func TestCompareRefusesUnlikeRuns(t *testing.T) {
	limit, err := AtMost("p90=+10%")
	require.NoError(t, err)
	for want, edit := range map[string]func(*Report){
		"the test is pingpong in the base run and send_lat":  func(r *Report) { r.Test = "send_lat" },
		"the backend is emul in the base run and ibv":        func(r *Report) { r.Backend = "ibv" },
		"the role is loopback":                               func(r *Report) { r.Role = "client" },
		"the setting crc is unset in the base run and off":   func(r *Report) { r.Config["crc"] = "off" },
		"the setting poll is true in the base run and unset": func(r *Report) { delete(r.Config, "poll") },
		"sizes is [64] in the base run and [64 65]":          func(r *Report) { r.Results = append(r.Results, Result{Size: 65, Iterations: 1}) },
		"the latency is half_round_trip":                     func(r *Report) { r.Results[0].LatencyKind = RoundTrip },
		"a limit on p90, but no such figure":                 func(r *Report) { r.Results[0].Histogram = nil },
	} {
		next := readOne(t, fixtureText(t))
		edit(next)
		_, err := Compare(readOne(t, fixtureText(t)), next, limit)
		assert.ErrorIs(t, err, ErrIncomparable)
		assert.ErrorContains(t, err, want)
	}
}

func TestCompareTakesAReportThatWasNeverSaved(t *testing.T) {
	base, next := readOne(t, fixtureText(t)), readOne(t, fixtureText(t))
	base.Config["size"], next.Config["size"], next.Host = float64(1<<30), 1<<30, thisHost()
	changes, err := Compare(base, next)
	require.NoError(t, err)
	assert.Contains(t, changes, Change{Size: 64, Figure: "p99", Unit: "us", Base: 10, New: 10})
}
