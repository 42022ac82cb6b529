package bench

import (
	"bytes"
	"encoding/binary"
	"encoding/csv"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench/internal/measure"
)

// fixtureText is a schema 1 file with invented figures. It must always open, so
// it is never regenerated.
func fixtureText(t testing.TB) string {
	data, err := os.ReadFile("testdata/schema1.json")
	require.NoError(t, err)
	return string(data)
}

func readOne(t testing.TB, text string) *Report {
	t.Helper()
	reports, err := ReadReports(strings.NewReader(text))
	require.NoError(t, err)
	require.Len(t, reports, 1)
	return reports[0]
}

func TestSchema1Opens(t *testing.T) {
	assert.Equal(t, &Report{
		Schema: 1, Test: "pingpong", Backend: "emul", Device: "emul0", Role: "loopback", Version: "v0.1.0",
		Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Config: map[string]any{"client_first": false, "inline": false, "poll": true, "seconds": 0.01, "size": 64.0,
			"tx_depth": 1.0, "verify": false},
		Host: Host{Name: "fixture", OS: "linux", Arch: "amd64", Kernel: "6.12.0", CPU: "Invented µ-processor", CPUs: 2,
			GOMAXPROCS: 2, Go: "go1.26.0", ClockResolution: 25},
		Results: []Result{{
			Size: 64, Iterations: 1000, Seconds: 0.01, MessagesPerSecond: 1e5, BytesPerSecond: 128e5,
			Latency:     &Latency{Mean: 5, Min: 4, P50: 4, P99: 10, P999: 15, Max: 23, Stddev: 1.696},
			LatencyKind: HalfRoundTrip,
			Histogram:   []Bucket{{4, 500}, {5, 250}, {6, 202}, {10, 38}, {15, 9}, {23, 1}},
			CPUPercent:  199.5, GCCount: 1,
		}},
	}, readOne(t, fixtureText(t)))
}

func TestOnlyTheFirstFieldsAreRequired(t *testing.T) {
	r := readOne(t, `{"schema": 1, "test": "pingpong", "backend": "emul", "config": {}, "host": {}, "later": [1],
		"results": [{"size": 64, "iterations": 1000, "messages_per_second": 1, "bytes_per_second": 2,
		"latency_us": {"mean": 3, "min": 1, "p50": 2, "p99": 4, "p999": 5, "max": 6}}]}`)
	assert.Equal(t, 4.0, r.Results[0].Latency.P99)
}

func TestResavedFilesReadTheSame(t *testing.T) {
	wide := func(order binary.AppendByteOrder, text string) string {
		var out []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			out = order.AppendUint16(out, unit)
		}
		return string(out)
	}
	text := fixtureText(t)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	var written strings.Builder
	require.NoError(t, readOne(t, text).WriteJSON(&written))
	for name, variant := range map[string]string{
		"written again": written.String(),
		"BOM":           "\ufeff" + text,
		"CRLF":          crlf,
		"Ctrl-Z":        crlf + "\x1a",
		"PowerShell":    wide(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16BE":      wide(binary.BigEndian, "\ufeff"+text),
	} {
		assert.Equal(t, readOne(t, text), readOne(t, variant), name)
	}

	reports, err := ReadReports(strings.NewReader(text + "\ufeff" + text))
	require.NoError(t, err)
	assert.Len(t, reports, 2)

	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		_, err := ReadReports(strings.NewReader(wide(order, text)))
		assert.ErrorContains(t, err, "UTF-16 with no byte order mark")
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	text := fixtureText(t)
	edit := func(old, replacement string) string {
		require.Contains(t, text, old)
		return strings.Replace(text, old, replacement, 1)
	}
	for _, c := range [][2]string{
		{" \n", "empty"},
		{text[:len(text)/2], "truncated"},
		{text + text[:100], "truncated"},
		{"{\ntest_info: {\ntest: Send_Latency_Test,\n", "truncated"},
		{"Bytes 8936\x1b", `starts with "Bytes 8936\x1b"`},
		{`{"name": "left-pad"}`, `no "schema"`},
		{`{"schema": 1}`, `needs "test"`},
		{text + "[1]", `no "schema"`},
		{edit(`"results": [`, `"results": [{},`), `result 1: "size" is missing`},
		{edit(`"results": [`, `"results": [1,`), "result 1 is not an object"},
		{edit(`"schema": 1`, `"schema": 2`), "reads schema 1"},
		{edit(`"emul0",`, `"emul0"`), "line 6"},
		{edit(`"p99": 10`, `"p99": "10"`), `"results.latency_us.p99" cannot be the string`},
		{edit(`"p99": 10,`, ``), `result 1: latency_us: "p99" is missing`},
		{edit(`"p99": 10`, `"p99": null`), `"p99" is missing`},
		{edit(`"p99": 10`, `"p99": -1`), "out of range"},
		{edit(`"bytes_per_second": 12800000,`, ``), `"bytes_per_second" is missing`},
		{edit(`{"us": 6,`, `{"us": 3,`), "histogram"},
	} {
		_, err := ReadReports(strings.NewReader(c[0]))
		assert.ErrorContains(t, err, c[1])
	}
}

func FuzzReadReports(f *testing.F) {
	f.Add([]byte(fixtureText(f)))
	f.Add([]byte(`{"schema":1,"test":"t","backend":"b","results":[{}],"Results":[]}`))
	for _, text := range []string{quotedJSON, bareJSON, tableText(f)} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		reports, err := ReadReports(bytes.NewReader(data))
		require.NotEqual(t, err == nil, reports == nil)
		for _, r := range reports {
			if r.Err() == nil {
				_, err := Compare(r, r)
				require.NoError(t, err)
			}
		}
	})
}

func TestCSVKeepsTextAsText(t *testing.T) {
	r := readOne(t, fixtureText(t))
	r.Host.Name, r.Device, r.Error = "=1+1", "\t@a", "a, \"b\"\nc"
	var out bytes.Buffer
	require.NoError(t, WriteCSV(&out, r))
	rows, err := csv.NewReader(&out).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 2)
	row := map[string]string{}
	for i, name := range rows[0] {
		row[name] = rows[1][i]
	}
	for name, want := range map[string]string{
		"backend": "emul", "size_bytes": "64", "bytes_per_second": "12800000", "peak_bytes_per_second": "",
		"latency_kind": "half_round_trip", "p99_us": "10", "max_us": "23", "cpu_percent": "199.5",
		"host": "'=1+1", "device": "'\t@a", "status": "failed: a, \"b\"\nc", "time": "2026-01-02T03:04:05Z",
		"settings": "client_first=false inline=false poll=true seconds=0.01 size=64 tx_depth=1 verify=false",
	} {
		assert.Equal(t, want, row[name], name)
	}
}

func TestBenchfmt(t *testing.T) {
	r := readOne(t, fixtureText(t))
	r.Host.Name = "two\nlines"
	var out strings.Builder
	require.NoError(t, r.WriteBenchfmt(&out))
	assert.Equal(t, `goos: linux
goarch: amd64
cpu: Invented µ-processor
host: two lines
backend: emul
device: emul0
role: loopback
settings: client_first=false inline=false poll=true seconds=0.01 size=64 tx_depth=1 verify=false
status: ok
BenchmarkPingpong/size=64	1000	5000 ns/op	4000 p50-ns	10000 p99-ns	15000 p999-ns	23000 max-ns	12.8 MB/s	100000 msgs/s
`, out.String())
}

func TestEachUnconfirmedRowIsMarked(t *testing.T) {
	r := readOne(t, fixtureText(t))
	r.Results = slices.Repeat(r.Results, 3)
	r.Results[1].Unconfirmed = true
	statuses := func() (inCSV, inBenchfmt []string) {
		var out bytes.Buffer
		require.NoError(t, WriteCSV(&out, r))
		rows, err := csv.NewReader(&out).ReadAll()
		require.NoError(t, err)
		for _, row := range rows[1:] {
			inCSV = append(inCSV, row[slices.Index(rows[0], "status")])
		}
		require.NoError(t, r.WriteBenchfmt(&out))
		var status string
		for line := range strings.Lines(out.String()) {
			if text, ok := strings.CutPrefix(line, "status: "); ok {
				status = strings.TrimSpace(text)
			} else if strings.HasPrefix(line, "Benchmark") {
				inBenchfmt = append(inBenchfmt, status)
			}
		}
		return inCSV, inBenchfmt
	}
	for _, want := range [][]string{{"ok", "unconfirmed", "ok"}, {"interrupted", "interrupted; unconfirmed", "interrupted"}} {
		r.Interrupted = want[0] != "ok"
		inCSV, inBenchfmt := statuses()
		assert.Equal(t, want, inCSV)
		assert.Equal(t, want, inBenchfmt)
	}
}

// The command of an earlier release wrote these files, so they are never regenerated.
func TestReleasedFilesOpenWhole(t *testing.T) {
	saved, err := os.ReadFile("testdata/released.json")
	require.NoError(t, err)
	reports, err := ReadReports(bytes.NewReader(saved))
	require.NoError(t, err)
	objects := slices.Collect(strings.Lines(string(saved)))
	require.Len(t, reports, len(objects))
	for i, r := range reports {
		var again strings.Builder
		require.NoError(t, r.WriteJSON(&again))
		assert.JSONEq(t, objects[i], again.String())
	}

	table, err := os.ReadFile("testdata/released.csv")
	require.NoError(t, err)
	want, err := csv.NewReader(bytes.NewReader(table)).ReadAll()
	require.NoError(t, err)
	var out bytes.Buffer
	require.NoError(t, WriteCSV(&out, reports...))
	got, err := csv.NewReader(&out).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, want, got, "old and new rows must fit under one header")
}

// A field that only one of the two types has would be lost between them.
func TestAnEnginesResultIsCarriedWhole(t *testing.T) {
	require.Equal(t, reflect.TypeFor[Result]().NumField(), reflect.TypeFor[measure.Result]().NumField())
	want := readOne(t, fixtureText(t)).Results[0]
	want.PeakBytesPerSecond, want.Unconfirmed, want.Samples = 1, true, []float64{2}
	want.Inbound, want.Lost = &Rates{1, 2, 3}, 4
	for field, value := range reflect.ValueOf(want).Fields() {
		require.False(t, value.IsZero(), field.Name)
	}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	var figures measure.Result
	require.NoError(t, json.Unmarshal(text, &figures))
	assert.Equal(t, want, newResult(figures))
}
