package bench

import (
	"encoding/csv"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These have perftest's layouts and invented figures.
const (
	quotedJSON = `{
"test_info": {
"test": "RDMA_Read_Bidirectional_BW_Test",
"Test with events": "Using_dev0_comp0",
"Device": "dev0",
"Number_of_qps": 2,
"Using_SRQ": "OFF"
},
"results": {
"MsgSize": 4096,
"n_iterations": 1000,
"BW_peak": 500.25,
"BW_average": 400.00,
"MsgRate": 0.102400
}
}
`
	bareJSON = `{
test_info: {
test: Send_Latency_Test,
Device: "dev0",
TX_depth : 1,
},
results: {
MsgSize: 64,
n_iterations: 1000,
t_min: 1.50,
t_max: 9.25,
t_typical: 1.75,
t_avg: 1.80,
t_stdev: 0.10,
percentile_99: 2.50,
percentile_99.9: 6.00,
},
}
`
	bandwidthHeader = " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n"
	bandwidthRow    = " 4096       1000             500.25             400.00 \t\t   0.102400\n"
)

func tableText(t testing.TB) string {
	data, err := os.ReadFile("testdata/perftest_table.txt")
	require.NoError(t, err)
	return string(data)
}

func TestPerftestsJSON(t *testing.T) {
	want := &Report{
		Schema: 1, Test: "read_bw", Backend: Perftest, Device: "dev0",
		Config:  map[string]any{"qps": 2, "srq": false, "bidirectional": true, "events": true},
		Results: []Result{{Size: 4096, Iterations: 1000, MessagesPerSecond: 102400, BytesPerSecond: 400 << 20, PeakBytesPerSecond: 500.25 * mib}},
	}
	for name, text := range map[string]string{
		"as written":      quotedJSON,
		"on one line":     strings.ReplaceAll(quotedJSON, "\n", ""),
		"CRLF":            strings.ReplaceAll(quotedJSON, "\n", "\r\n"),
		"trailing commas": strings.NewReplacer("0.102400", "0.102400,", `"OFF"`, `"OFF",`).Replace(quotedJSON),
		"bare":            strings.ReplaceAll(quotedJSON, `"`, ""),
	} {
		assert.Equal(t, want, readOne(t, text), name)
	}

	inGigabits := readOne(t, strings.Replace(quotedJSON, "400.00", "3.36", 1))
	assert.Equal(t, 420e6, inGigabits.Results[0].BytesPerSecond, "the message rate settles the unit")

	old := readOne(t, bareJSON)
	assert.Equal(t, "send_lat", old.Test)
	assert.Equal(t, []string{"tx_depth=1"}, old.Settings())
	assert.Equal(t, []Result{{Size: 64, Iterations: 1000, LatencyKind: HalfRoundTrip,
		Latency: &Latency{Mean: 1.8, Min: 1.5, P50: 1.75, P99: 2.5, P999: 6, Max: 9.25, Stddev: 0.1}}}, old.Results)
	assert.True(t, math.IsNaN(old.Results[0].Figure("rate")), "it was not reported")

	joined, err := ReadReports(strings.NewReader(bareJSON + fixtureText(t) + quotedJSON + bareJSON))
	require.NoError(t, err)
	assert.Equal(t, []*Report{old, readOne(t, fixtureText(t)), want, old}, joined)
}

func TestPerftestsTable(t *testing.T) {
	text := tableText(t)
	r := readOne(t, text)
	require.NoError(t, r.Err())
	assert.Equal(t, []string{"write_bw", Perftest, "dev0"}, []string{r.Test, r.Backend, r.Device})
	assert.Subset(t, r.Settings(), strings.Fields("qps=4 tx_depth=128 mtu=4096 gid_index=3 tos=41 rdma_cm=true ibv_wr_api=true bidirectional=false"))
	assert.Equal(t, []Result{
		{Size: 2, Iterations: 5000, MessagesPerSecond: 5e6, BytesPerSecond: 10e6},
		{Size: 65536, Iterations: 5000, MessagesPerSecond: 183105, BytesPerSecond: 12e9, PeakBytesPerSecond: 96.5e9 / 8},
	}, r.Results)

	for _, change := range [][2]string{{"\n", "\r\n"}, {"\n", "\r"}, {"\t", "    "}, {" ", "\u00a0"}, {"\n ", "\n"}} {
		assert.Equal(t, r, readOne(t, strings.ReplaceAll(text, change[0], change[1])), "%q", change)
	}
	oneWay := " results: \n" + bandwidthHeader + bandwidthRow
	assert.Equal(t, r, readOne(t, text+"\n Local"+oneWay+"\n Remote"+oneWay), "--report-both adds no rows")
	assert.True(t, readOne(t, strings.Replace(text, ": IB", ": IW", 1)).Unconfirmed())
	assert.EqualError(t, readOne(t, text+" Completion with error at client\n").Err(), "the run failed: Completion with error at client")

	cut := readOne(t, bandwidthHeader+strings.TrimSuffix(bandwidthRow, "\n")+"A completion with Error. Error occurred while running\n")
	assert.Len(t, cut.Results, 1)
	assert.Equal(t, "Error occurred while running", cut.Error)

	twice, err := ReadReports(strings.NewReader(text + text))
	require.NoError(t, err)
	assert.Equal(t, []*Report{r, r}, twice)

	for _, header := range []string{bandwidthHeader, strings.ReplaceAll(bandwidthHeader, "MB", "MiB")} {
		bare := readOne(t, header+bandwidthRow)
		assert.Equal(t, "unknown_bw", bare.Test)
		assert.Equal(t, 400.0, bare.Results[0].Figure("bandwidth"))
	}
}

func TestPerftestsLatencyTables(t *testing.T) {
	const title = "RDMA_Read Latency Test\n"
	full := readOne(t, title+" #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec] "+
		"99% percentile[usec] 99.9% percentile[usec] \n#, usec\n1, 3.5\n 8 1000 1.00 7.00 2.00 3.00 0.50 5.00 6.00\n").Results[0]
	assert.Equal(t, &Latency{Min: 1, Max: 7, P50: 2, Mean: 3, Stddev: 0.5, P99: 5, P999: 6}, full.Latency)
	assert.Equal(t, RoundTrip, full.LatencyKind)

	timed := readOne(t, title+" #bytes #iterations t_avg[usec] tps average    CPU_Util[%]\n 8 500000 4.00 250000.00 12.50\n")
	assert.Equal(t, 4.0, timed.Results[0].Figure("mean"))
	assert.Equal(t, 250000.0, timed.Results[0].Figure("rate"))
	limit, err := AtMost("p99=1s")
	require.NoError(t, err)
	_, err = Compare(timed, timed, limit)
	assert.ErrorContains(t, err, "no such figure", "a figure that is missing must not pass as zero")

	var out strings.Builder
	require.NoError(t, WriteCSV(&out, timed))
	rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, "read_lat,perftest,8,500000,,250000,2000000,,round_trip,4,,,,,,,,,ok", strings.Join(rows[1][:19], ","))
}

func TestPerftestsFilesThatCannotBeRead(t *testing.T) {
	quoted := func(changes ...string) string { return strings.NewReplacer(changes...).Replace(quotedJSON) }
	for _, c := range [][2]string{
		{quoted("400.00", "0.00", "0.102400", "0.000001"), "MiB/s or Gb/s, and both agree"},
		{quoted("400.00", "40.00"), "MiB/s or Gb/s, and neither agrees"},
		{quoted(",\n\"MsgRate\": 0.102400", ""), "MiB/s or Gb/s, and there is no MsgRate"},
		{quoted("400.00", "-nan"), `BW_average is "-nan"`},
		{quoted("\"MsgSize\": 4096,\n", ""), "MsgSize is missing"},
		{"{\n\"test_info\": {\n},\n\"results\": {\n\"bw_avg\": 400.0,\n\n}\n}\n", "with --output"},
		{bareJSON[:len(bareJSON)-3], "truncated"},
		{`{"test_info": {}, "results": {}, "iwarp": {"schema": 1,, }}`, "not valid JSON at line 1"},
		{bandwidthRow, "line 1: this row has no header"},
		{bandwidthHeader + bandwidthRow[:40], "line 2: the row has 3 figures under a header of 5"},
		{bandwidthHeader + strings.ReplaceAll(bandwidthRow, ".", ","), `line 2: BW_peak is "500,25"`},
		{bandwidthHeader + strings.Replace(bandwidthRow, "400.00", "inf", 1), `BW_average is "inf"`},
		{strings.ReplaceAll(bandwidthHeader, "[MB/sec]", "") + bandwidthRow, "MiB/s or Gb/s"},
		{"Send Latency Test\n#, cycles\n", "CPU cycles (-C)"},
	} {
		_, err := ReadReports(strings.NewReader(c[0]))
		assert.ErrorContains(t, err, c[1])
	}
}

// An earlier release wrote this file with --out_json, so it is never regenerated.
func TestReleasedOutJSONOpensWhole(t *testing.T) {
	saved, err := os.ReadFile("testdata/released_out.json")
	require.NoError(t, err)
	var again strings.Builder
	require.NoError(t, readOne(t, string(saved)).WriteJSON(&again))
	assert.JSONEq(t, string(saved), again.String())
}
