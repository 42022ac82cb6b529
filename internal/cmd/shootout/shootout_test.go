package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The texts are cut from what Debian 12's tools printed.
func TestParsers(t *testing.T) {
	const ucxOutput = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n" +
		"2000,2.159,2.701,2.802,22.60,21.78,370233,356886\n"
	for name, c := range map[string]struct {
		parse func(string) (sample, error)
		out   string
		want  sample
	}{
		"UCX latency": {func(s string) (sample, error) { return parseUCX(s, true) }, ucxOutput, sample{mean: 2.802}},
		"UCX bandwidth": {func(s string) (sample, error) { return parseUCX(s, false) }, ucxOutput,
			sample{bandwidth: 21.78 * (1 << 20), rate: 356886}},
		"libfabric": {parseLibfabric, "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n" +
			"64      500     =500     62k         0.03s      2.52      25.40       0.04\n", sample{mean: 25.40}},
		"sockperf": {parseSockperf, "sockperf: Summary: Latency is 20.897 usec\n" +
			"sockperf: ---> percentile 99.900 = 3599.822\nsockperf: ---> percentile 99.000 =   49.825\n" +
			"sockperf: ---> percentile 90.000 =    9.352\nsockperf: ---> percentile 50.000 =    7.938\n",
			sample{mean: 20.897, p99: 49.825, median: 7.938}},
		"iperf3": {parseIperf3, `{"end": {"sum_sent": {"bits_per_second": 900}, "sum_received": {"bits_per_second": 800}}}`,
			sample{bandwidth: 100}},
		"ib_send_lat": {parsePerftestLatency, "t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n" +
			" 2       5          179.76         214.63       184.96   \t       190.25      \t5.00   \t\t214.63  \t\t214.63 \n",
			sample{median: 184.96, mean: 190.25}},
		"ib_write_bw": {func(out string) (sample, error) { return parsePerftestBandwidth(out, 2) }, "BW average[MB/sec]   MsgRate[Mpps]\n" +
			" 4096       5                0.00               3.00   \t\t   0.000768\n", sample{bandwidth: 4096 * 5 / 2}},
		"iwarp": {parseOurs, `{"results": [{"latency_us": {"mean": 5, "p50": 4, "p99": 9}}]}`, sample{mean: 5, median: 4, p99: 9}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := c.parse(c.out)
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
			_, err = c.parse("connection refused\n")
			assert.ErrorContains(t, err, "connection refused")
		})
	}
}

// scripted returns a contender that gives one value a round, and fails when it has none left.
func scripted(name string, order *[]string, values ...float64) *contender {
	return &contender{name: name, run: func(context.Context, *arena) (sample, error) {
		*order = append(*order, name)
		if len(values) == 0 {
			return nil, errors.New("no more")
		}
		v := values[0]
		values = values[1:]
		return sample{median: v, rate: v * 1e6}, nil
	}}
}

func TestVerdicts(t *testing.T) {
	var order []string
	us, low, high := scripted("us", &order, 100, 5, 6), scripted("low", &order, 4, 5, 4), scripted("high", &order, 12, 12, 12)
	broken := scripted("broken", &order, 1)
	rows := []row{
		{"a", "w", median, us, best(high, low), 1.5},
		{"b", "w", median, us, best(low, high), 1.4},
		{"c", "w", rate, us, best(low, high), 0.5},
		{"d", "w", rate, us, best(high, low), 0.6},
		{"e", "w", rate, us, best(low), 0},
		{"f", "w", rate, us, best(low, broken), 1},
	}
	require.NoError(t, compete(t.Context(), nil, contenders(rows), 3, io.Discard))
	assert.Equal(t, strings.Fields("us high low broken  broken low high us  us high low"), order)

	var out strings.Builder
	require.EqualError(t, printResults(&out, rows), "2 targets met, 2 missed; 1 rows failed to run")
	for _, line := range []string{
		"| a | w: median | 6.00 µs | `low` | 4.00 µs | 1.50 | at most 1.5 | met |",
		"| b | w: median | 6.00 µs | `low` | 4.00 µs | 1.50 | at most 1.4 | MISSED |",
		"| c | w: rate | 6.00 M/s | `high` | 12.00 M/s | 0.50 | at least 0.5 | met |",
		"| d | w: rate | 6.00 M/s | `high` | 12.00 M/s | 0.50 | at least 0.6 | MISSED |",
		"| e | w: rate | 6.00 M/s | `low` | 4.00 M/s | 1.50 |  |  |",
		"| f | w: rate | | | | | at least 1 | FAILED |",
		"| `us` | median | 5.00 µs | 6.00 µs | 100 µs |",
	} {
		assert.Contains(t, out.String(), line+"\n")
	}
	assert.NoError(t, printResults(io.Discard, rows[:1]))
}

// The machine slows down in the middle of the second round.
func TestRatioIsTakenInEachRound(t *testing.T) {
	us, them := scripted("us", new([]string), 5, 10, 10), scripted("them", new([]string), 4, 4, 8)
	r := row{"a", "w", median, us, best(them), 1.3}
	require.NoError(t, compete(t.Context(), nil, contenders([]row{r}), 3, io.Discard))
	_, ratio, verdict := r.judge()
	assert.Equal(t, 1.25, ratio)
	assert.Equal(t, "met", verdict)
}

func TestRowWithNoRival(t *testing.T) {
	us := scripted("us", new([]string), 6)
	rows := []row{{"a", "w", median, us, nil, 6}, {"b", "w", median, us, nil, 5}}
	require.NoError(t, compete(t.Context(), nil, contenders(rows), 1, io.Discard))
	var out strings.Builder
	require.EqualError(t, printResults(&out, rows), "1 targets met, 1 missed; 0 rows failed to run")
	assert.Contains(t, out.String(), "| a | w: median | 6.00 µs | | | | at most 6 µs | met |\n")
}

func TestRowFilter(t *testing.T) {
	o := options{mode: "host", rounds: 1, time: time.Second, rows: "^1m"}
	rows, err := o.choose()
	require.NoError(t, err)
	assert.Len(t, rows, 2)
	assert.Len(t, contenders(rows), 3, "the rows share their rival")

	o.rows = "nothing"
	_, err = o.choose()
	assert.ErrorContains(t, err, "no row matches")
}

func TestARunWithNoFigureIsRepeated(t *testing.T) {
	perftest := func(averages ...string) *contender {
		return &contender{run: func(context.Context, *arena) (sample, error) {
			average := averages[0]
			averages = averages[1:]
			return parsePerftestLatency("99.9% percentile[usec]\n 64 49 0 0 " + average + " " + average + "\n")
		}}
	}
	once, always := perftest("0.00", "2.00"), perftest("0.00", "inf", "0.00", "0.00")
	require.NoError(t, compete(t.Context(), nil, []*contender{once, always}, 1, io.Discard))
	assert.Equal(t, []sample{{median: 2, mean: 2}}, once.samples)
	assert.ErrorIs(t, always.err, errNoFigure)
}
