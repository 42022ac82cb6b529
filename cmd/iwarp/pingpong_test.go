package main

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var pingPongReport = regexp.MustCompile(`(?m)^Bytes (\d+) elapsed sec (\d+) usec (\d+)
Average transfer rate: (\S+) messages/sec
RTT/2 = (\S+) us
Half round trip \(us\): min \S+  median \S+  p99 \S+  p99\.9 \S+  max \S+
Backend: emul \(software iWARP over TCP\), device emul0
\z`)

func figures(t *testing.T, texts []string) (values []float64) {
	t.Helper()
	for _, text := range texts {
		v, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		values = append(values, v)
	}
	return values
}

func TestPingPongReport(t *testing.T) {
	server, client := runPair(t, "pingpong -s 0x40 -T 0 --myserver --strict", "pingpong -PI -s64 --time=0.02 --strict")
	assert.Equal(t, "SERVER READY\n", server.ok(t))
	match := pingPongReport.FindStringSubmatch(client.ok(t))
	require.NotNil(t, match, client.stdout)
	assert.Equal(t, match[0], client.stdout)
	assert.Empty(t, client.stderr)
	v := figures(t, match[1:])
	bytes, seconds, rate, half := v[0], v[1]+v[2]/1e6, v[3], v[4]
	assert.GreaterOrEqual(t, seconds, 0.02)
	assert.InEpsilon(t, bytes/2/64/seconds, rate, 1e-3)
	assert.InEpsilon(t, 1e6/rate/2, half, 1e-3)
}

func TestPingPongEmptyMessages(t *testing.T) {
	out := runLoopback(t, "pingpong -s 0 -T 0.01 -v").ok(t)
	assert.Regexp(t, `\A  local address:  PSN 0x00aa RKey 0x\w+ VAddr 0x\w+
  remote address: PSN 0x00bb RKey 0x\w+ VAddr 0x\w+
scnt \d+ ccnt \d+ rcnt \d+
Bytes 0 `, out)
}

func TestPingPongJSON(t *testing.T) {
	out := runLoopback(t, "pingpong --size 1K --tx-depth 3 -T 0.01 --poll --inline --nortr --verify --verbose --myserver --json")
	report := onlyReport(t, out.ok(t))
	assert.Contains(t, out.stderr, "SERVER READY")
	assert.Equal(t, []string{"pingpong", "emul", "loopback"}, []string{report.Test, report.Backend, report.Role})
	assert.Subset(t, report.Settings(),
		strings.Fields("size=1024 tx_depth=3 duration_seconds=0.01 poll=true inline=true client_first=true verify=true"))
	require.NoError(t, report.Err())
	assert.Equal(t, 1024, report.Results[0].Size)
	assert.Zero(t, report.Results[0].Iterations%3)
	assert.EqualValues(t, "half_round_trip", report.Results[0].LatencyKind)
}

func TestPingPongBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"-s -1":               `"-s, --size" flag: it must be a whole number from 0 to 1073741824`,
		"-s 2G":               "from 0 to 1073741824",
		"-s 12x":              "from 0 to 1073741824",
		"-t 0":                `"-t, --tx-depth" flag: it must be a whole number from 1 to 16384`,
		"-T -1":               `"-T, --time" flag: it must be a number of seconds from 0 to`,
		"-T NaN":              "a number of seconds",
		"-s 1G -t 2 --verify": "with --verify, the size (-s) times the burst (-t) can be at most",
		"--json --csv":        "only one of --json, --csv",
	} {
		out := runLoopback(t, "pingpong "+flags)
		out.fails(t, exitUsage, want)
		assert.Empty(t, out.stdout)
	}
}

func TestPingPongSizesDiffer(t *testing.T) {
	server, client := runPair(t, "pingpong -s 64", "pingpong -s 65")
	server.fails(t, exitFailed, "the peer's size is larger than ours, 65 bytes against 64")
	client.fails(t, exitFailed, "the peer's size is smaller")
}

func TestPingPongServerStopsFirst(t *testing.T) {
	server, client := runPair(t, "pingpong -T 0.01", "pingpong -T 1000")
	server.ok(t)
	assert.Regexp(t, pingPongReport, client.ok(t))
	assert.Contains(t, client.stderr, "The server ended the run")
}

func TestPingPongCtrlC(t *testing.T) {
	server, port := startServer(t, emulated("pingpong -T 0")...)
	client, _ := startProcess(t, clientOf(port, "pingpong -T 1000 -v")...)
	client.await("remote address")
	client.interrupt()
	assert.Regexp(t, pingPongReport, client.wait().ok(t))
	server.wait().ok(t)

	both := startCLI(t, emulated("pingpong --loopback -T 1000 -v --json")...)
	both.await("remote address")
	both.interrupt()
	assert.True(t, onlyReport(t, both.wait().ok(t)).Interrupted)
}

func TestPingPongAbort(t *testing.T) {
	server, port := startServer(t, emulated("pingpong -T 0")...)
	client, _ := startProcess(t, clientOf(port, "pingpong -T 0.01 -A")...)
	assert.Equal(t, outcome{status: exitFailed}, client.wait())
	server.wait().fails(t, exitFailed, "the peer died")
}

// The server speaks first, which needs an RTR, and siw offers none.
func TestPingPongUnderStrictSiw(t *testing.T) {
	runLoopback(t, "pingpong -T 0.01 --strict --profile siw -n").ok(t)
	runLoopback(t, "pingpong -T 0.01 --strict --profile siw").fails(t, exitFailed, "responder sends first")
}
