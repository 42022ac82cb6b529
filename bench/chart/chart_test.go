package chart_test

import (
	"encoding/xml"
	"errors"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/bench/chart"
)

func latencyRun(name string, us float64, sizes ...int) chart.Run {
	r := &bench.Report{Test: "send_lat", Backend: "emul"}
	for _, size := range sizes {
		r.Results = append(r.Results, bench.Result{
			Size: size, Iterations: 1000, BytesPerSecond: us, LatencyKind: bench.HalfRoundTrip,
			Latency:   &bench.Latency{Mean: us, Min: us, P50: us, P99: us, P999: us, Max: 2 * us},
			Histogram: []bench.Bucket{{Microseconds: us, Count: 999}, {Microseconds: 2 * us, Count: 1}},
		})
	}
	return chart.Run{Name: name, Report: r}
}

var stream = chart.Run{Name: "stream", Report: &bench.Report{Test: "write_bw", Backend: "ibv",
	Results: []bench.Result{{Size: 65536, Iterations: 1234567, BytesPerSecond: 3 << 30}}}}

// texts draws a chart, and returns its words, which must be in well-formed XML.
func texts(t *testing.T, kind chart.Kind, opts chart.Options, runs ...chart.Run) (words []string) {
	t.Helper()
	var svg strings.Builder
	require.NoError(t, chart.WriteSVG(&svg, kind, runs, opts))
	require.NotRegexp(t, `NaN|Inf`, svg.String())
	for in := xml.NewDecoder(strings.NewReader(svg.String())); ; {
		token, err := in.Token()
		if errors.Is(err, io.EOF) {
			return words
		}
		require.NoError(t, err)
		if text, ok := token.(xml.CharData); ok && strings.TrimSpace(string(text)) != "" {
			words = append(words, string(text))
		}
	}
}

func TestTheDefaultChartSuitsTheRuns(t *testing.T) {
	assert.Subset(t, texts(t, "", chart.Options{}, latencyRun("a", 5, 1024, 0, 64), stream),
		[]string{"Latency (µs)", "0", "64 B", "1 KiB", "a: send_lat on emul, half round trip"})
	assert.Subset(t, texts(t, "", chart.Options{}, latencyRun("a", 5, 64)),
		[]string{"Percentile", "99.9", "a: send_lat on emul, 64 B, half round trip"})
	assert.Subset(t, texts(t, "", chart.Options{Title: "Mine"}, stream),
		[]string{"Mine", "Bandwidth (MiB/s)", "3000", "stream: write_bw on ibv"})
}

func TestPercentilesAtAChosenSize(t *testing.T) {
	run := latencyRun("a", 5, 64, 4096)
	assert.Contains(t, texts(t, "", chart.Options{Size: new(4096)}, run), "a: send_lat on emul, 4 KiB, half round trip")
	assert.ErrorContains(t, chart.WriteHTML(io.Discard, []chart.Run{run}, chart.Options{Size: new(3)}), "size 3")
}

func TestExtremeFiguresAreDrawnOrRefused(t *testing.T) {
	for _, kind := range []chart.Kind{chart.Latency, chart.Bandwidth, chart.Percentiles} {
		words := texts(t, kind, chart.Options{}, latencyRun("zero", 0, 0), latencyRun("tiny", 1e-8, 1),
			latencyRun("huge", 1e18, math.MaxInt), latencyRun("nan", math.NaN(), 1), latencyRun("none", 1))
		assert.Contains(t, strings.Join(words, "\n"), "huge: send_lat")
	}
	assert.ErrorContains(t, chart.WriteSVG(io.Discard, chart.Latency, []chart.Run{stream}, chart.Options{}), "no figures")
	assert.ErrorContains(t, chart.WriteSVG(io.Discard, "pie", []chart.Run{stream}, chart.Options{}), "no chart")
	assert.ErrorContains(t, chart.WriteHTML(io.Discard, nil, chart.Options{}), "no runs")
}

func TestPageHasChartsAndTable(t *testing.T) {
	var page strings.Builder
	require.NoError(t, chart.WriteHTML(&page, []chart.Run{latencyRun("a", 4.25, 2, 4), stream}, chart.Options{}))
	assert.Equal(t, 3, strings.Count(page.String(), "<svg"))
	for _, cell := range []string{"4.25", "8.50", "64 KiB", "1,234,567", "3,072.00"} {
		assert.Contains(t, page.String(), "<td>"+cell+"</td>")
	}
	assert.NotRegexp(t, `(src|href)=|url\(|ZgotmplZ`, page.String())
}

func TestTextStaysText(t *testing.T) {
	const markup = "<i>&\x00"
	run := latencyRun(markup, 5, 64)
	r := run.Report
	r.Test, r.Backend, r.Device, r.Role, r.Version, r.Error = markup, markup, markup, markup, markup, markup
	r.Config, r.Host = map[string]any{markup: markup}, bench.Host{Name: markup, OS: markup, CPU: markup, Kernel: markup}
	opts := chart.Options{Title: markup}

	assert.Contains(t, texts(t, chart.Bandwidth, opts, run), "<i>&: <i>& on <i>&, incomplete")
	var page strings.Builder
	require.NoError(t, chart.WriteHTML(&page, []chart.Run{run}, opts))
	assert.NotContains(t, page.String(), "<i>")
	assert.Contains(t, page.String(), "the run failed: &lt;i&gt;&amp;")
}

func TestBandwidthAxisHasRoundSteps(t *testing.T) {
	for mib, want := range map[float64][]string{
		285:   {"0", "50", "100", "150", "200", "250"},
		0.07:  {"0", "0.01", "0.03", "0.07"},
		90000: {"0", "20000", "80000"},
	} {
		assert.Subset(t, texts(t, chart.Bandwidth, chart.Options{}, latencyRun("run", mib*(1<<20), 64)), want)
	}
}

func streamRun(name string, mib float64, config map[string]any) chart.Run {
	return chart.Run{Name: name, Report: &bench.Report{Test: "write_bw", Backend: "emul", Config: config,
		Results: []bench.Result{{Size: 64, Iterations: 5, BytesPerSecond: mib * (1 << 20)}}}}
}

func TestRunsLeadWithWhatDiffers(t *testing.T) {
	runs := []chart.Run{
		streamRun("a", 1, map[string]any{"qps": 1, "tx_depth": 8}),
		streamRun("b", 2, map[string]any{"qps": 4, "tx_depth": 8, "mss": "1460", "log": "warn"}),
	}
	assert.Subset(t, texts(t, "", chart.Options{}, runs...),
		[]string{"qps=1 mss=unset · a: write_bw on emul", "qps=4 mss=1460 · b: write_bw on emul"})
	var page strings.Builder
	require.NoError(t, chart.WriteHTML(&page, runs, chart.Options{}))
	assert.Contains(t, page.String(), "<tr>\n"+`<td><b class="name">qps=4</b> <b class="name">mss=1460</b> </td>`)
	assert.Contains(t, page.String(), "<tr><th>Size</th><th>Iterations</th><th>Messages/s</th><th>MiB/s</th></tr>", "and no empty column")
	assert.NotContains(t, page.String(), "<th>Host</th>")
}

func TestRunsOfOneNameAreOneSweep(t *testing.T) {
	var page strings.Builder
	runs := []chart.Run{streamRun("a", 90, nil), streamRun("a", 105, nil), streamRun("a", 100, nil), streamRun("a", 7, nil)}
	runs[3].Report.Results[0].Size = 2
	require.NoError(t, chart.WriteHTML(&page, runs, chart.Options{}))
	assert.Equal(t, 1, strings.Count(page.String(), "a: write_bw on emul"))
	assert.Contains(t, page.String(), `<td>64 B</td><td>3</td>`)
	assert.Contains(t, page.String(), `<td>100.00 <span class="minor">±10%</span></td>`)
	assert.Contains(t, page.String(), `<td>7.00</td>`)
}
