package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/verbs"
)

func TestRunbookLines(t *testing.T) {
	for line, want := range map[string]string{
		"ib_write_bw -R -T 41 -x 3 -m 4096 -q 16 -S 1 --tclass=106 --ipv6 -F --report_gbit": "qps=16 tos=41",
		"ib_send_bw -u 14 -L 64 -i 1 --pkey_index 0 --retry_count 7 --use_hugepages":        "",
		"ib_read_bw --bidi --tx-d 8 --data_validation --bind_source_ip 127.0.0.1":           "bidirectional=true tx_depth=8 verify=true",
		"ib_write_bw -r 64 -f 1 --write_with_imm --reversed --cqe_poll 16":                  "rx_depth=64 write_imm=true reversed=true",
		"ib_write_lat -Q 2 --latency_gap 10 --report-histogrm --report-hist":                "gap_seconds=0.00001",
		"ib_write_bw --rate_limit 2.5 --rate_limit_type=SW --burst_size 2":                  "limit_bytes_per_second=312500000 burst=2",
		"ib_write_bw --rate_limit 100 --rate_units M":                                       "limit_bytes_per_second=104857600",
		"ib_write_bw --rate_limit 1e6 --rate_units=p":                                       "limit_messages_per_second=1000000",
	} {
		report := onlyReport(t, runLoopback(t, line, "-n", "5", "-s", "1K,64", "--json").ok(t))
		assert.Subset(t, report.Settings(), strings.Fields(want+" sizes=64,1024"), line)
		assert.Len(t, report.Results, 2, line)
	}
}

// settled parses a command line of write_bw, and runs nothing.
func settled(t *testing.T, line string) *suiteCommand {
	t.Helper()
	c := &suiteCommand{suiteTest: suiteTests[5], suite: bench.Suite{Test: bench.WriteBW}}
	cmd := c.command()
	require.NoError(t, cmd.ParseFlags(strings.Fields(line)))
	require.NoError(t, c.settle(cmd.Flags()))
	return c
}

func TestPathFlagsAreKept(t *testing.T) {
	c := settled(t, "-x 0 -m 4096 -i 2 -u 0 -S 3 -c RC --tclass 106 -L 9 --flow_label 1,2 --force-link ib --retry_count 0 --ipv6")
	assert.Equal(t, bench.Path{
		Connection: "RC", DevicePort: 2, MTU: 4096, GIDIndex: new(0), Timeout: new(0), ServiceLevel: 3, TrafficClass: 106,
		HopLimit: new(9), FlowLabels: []int{1, 2}, LinkLayer: "IB", IPv6GID: true, RetryCount: verbs.None,
	}, c.suite.Path)
	assert.Equal(t, settled(t, "").suite.Config(), c.suite.Config(), "they change no figure")
	assert.Equal(t, bench.Path{UseCM: true}, settled(t, "-R").suite.Path)
}

func TestAFlagThatGivesWayIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"-n 5 -D 1": "-n", "-a -s 8": "-s", "-f 1": "-f", "-r 2": "-r", "-a --run_infinitely": "-a", "-m 1500": "-m",
	} {
		ignored := settled(t, line).ignored
		require.Len(t, ignored, 1, line)
		assert.Contains(t, ignored[0], want+" is ignored")
	}
	both := settled(t, "-a -D 1")
	assert.Empty(t, both.ignored)
	assert.Subset(t, both.suite.Config(), map[string]any{"all_sizes": true, "duration_seconds": 1.0})
	assert.Contains(t, runLoopback(t, "write_bw -n 5 -f 1").stderr, "note: -f is ignored")
}

func TestOurFlagsSpoilNoAbbreviation(t *testing.T) {
	assert.Equal(t, "Version: iwarp", runCLI(t, "ib_send_bw", "--ver").ok(t)[:14], "and not --verify")
	assert.True(t, settled(t, "--loopb").link.loopback)
	runLoopback(t, "write_bw --report").fails(t, exitUsage, "--report is ambiguous", "--report_gbits")
}

func TestIPv6Address(t *testing.T) {
	l := link{loopback: true}
	require.NoError(t, l.preferIPv6(t.Context()))
	assert.Equal(t, "[::1]:0", l.listenAddress())
	assert.Contains(t, runLoopback(t, "write_bw -n 5 --ipv6-addr --bind 127.0.0.1").ok(t), "local address: 127.0.0.1")
}

func TestOutputPrintsOneNumber(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, figure := range map[string]func(bench.Result) float64{
		"write_bw --output=bandwidth":                func(r bench.Result) float64 { return r.BytesPerSecond / (1 << 20) },
		"write_bw --output bandwidth --report_gbits": func(r bench.Result) float64 { return r.BytesPerSecond * 8 / 1e9 },
		"send_bw --output=message_rate":              func(r bench.Result) float64 { return r.MessagesPerSecond / 1e6 },
		"send_lat --output=latency":                  func(r bench.Result) float64 { return r.Latency.Mean },
	} {
		out := runLoopback(t, line+" -n 5 --out_json")
		assert.Equal(t, fmt.Sprintf("%f\n", figure(savedReport(t, "perftest_out.json").Results[0])), out.ok(t), line)
		assert.Empty(t, out.stderr)
	}
}

func TestOutJSONHasPerftestsLayout(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, keys := range map[string]string{
		"write_bw -n 5 -s 8,64 -q 2 --report_gbits": "MsgSize n_iterations BW_peak BW_average MsgRate",
		"read_lat -n 5": "MsgSize n_iterations t_min t_max t_typical t_avg t_stdev percentile_99 percentile_99.9",
		"send_lat -D 0.2 -f 0.025 --rate 20 -e --cpu_util": "MsgSize n_iterations t_avg tps_average CPU_util",
	} {
		_, rows := tableOf(t, runLoopback(t, line+" --out_json").ok(t))
		var file struct {
			Info    map[string]any `json:"test_info"`
			Results map[string]json.Number
			Iwarp   bench.Report
		}
		require.NoError(t, json.Unmarshal([]byte(fileText(t, "perftest_out.json")), &file))
		var cells []string
		for key := range strings.FieldsSeq(keys) {
			cells = append(cells, file.Results[key].String())
		}
		assert.Equal(t, rows[len(rows)-1], cells, "the table's last row")
		assert.Len(t, file.Results, len(cells))
		assert.Regexp(t, `^(RDMA_Write_BW|RDMA_Read_Latency|Send_Latency)_Test$`, file.Info["test"])
		assert.Equal(t, "emul0", file.Info["Device"])
		assert.Len(t, file.Iwarp.Results, len(rows))
		assert.Equal(t, &file.Iwarp, savedReport(t, "perftest_out.json"))
	}
}

func TestRunInfinitely(t *testing.T) {
	t.Chdir(t.TempDir())
	run := startCLI(t, emulated("write_bw --loopback -s 64 --run_infinitely -D 0.01 --out_json")...)
	run.await(`(\n 64 .*){3}\n`)
	run.interrupt()
	_, rows := tableOf(t, run.wait().ok(t))
	report := savedReport(t, "perftest_out.json")
	assert.Len(t, report.Results, len(rows))
	assert.NoError(t, report.Err(), "an interruption is its planned end")
}

func TestLimitsOnTheRun(t *testing.T) {
	runLoopback(t, "write_bw -n 5 -w 1e-9 -y 1e-9").ok(t)
	runLoopback(t, "write_bw -n 5 -w 1e9").fails(t, exitFailed, "below the limit (-w)")
	runLoopback(t, "write_bw -n 5 -y 1e9").fails(t, exitFailed, "below the limit (-y)")
}

func TestReportBoth(t *testing.T) {
	out := runLoopback(t, "write_bw -n 5 -s 64 -b --report-both").ok(t)
	rates := regexp.MustCompile(`(?s) (\S+)\n-+\n\n Local results:.* (\S+)\n-+\n\n Remote results:.* (\S+)\n-+\n\z`).FindStringSubmatch(out)
	require.NotNil(t, rates, out)
	mpps := figures(t, rates[1:])
	assert.InDelta(t, mpps[0], mpps[1]+mpps[2], 2e-6)

	saved, err := bench.ReadReports(strings.NewReader(out))
	require.NoError(t, err)
	assert.Equal(t, "emul", saved[0].Backend, "our own table is not taken for perftest's")
	assert.Len(t, saved[0].Results, 1)
}

func TestFactsOfTheHost(t *testing.T) {
	const counter = "sys/class/infiniband/dev0/ports/2/counters/sent"
	files := fstest.MapFS{
		"sys/devices/system/node/node1/cpulist": {Data: []byte("2-4,8\n")},
		"proc/cpuinfo":                          {Data: []byte("processor\t: 0\ncpu MHz\t\t: 2500.5\n")},
		counter:                                 {Data: []byte("100\n")},
	}
	cpus, err := nodeCPUs(files, 1)
	require.NoError(t, err)
	assert.Equal(t, []int{2, 3, 4, 8}, cpus)
	_, err = nodeCPUs(files, 2)
	assert.ErrorContains(t, err, "no NUMA node 2")
	assert.Equal(t, []int{0, 1}, settled(t, "--loopback --pin_cores 0-1").cpusOf(1))

	megahertz, err := cyclesPerMicrosecond(files)
	require.NoError(t, err)
	run := &suiteRun{suiteCommand: &suiteCommand{megahertz: megahertz}}
	assert.Equal(t, 5001.0, run.inTimeUnit(&bench.Latency{P99: 2}).P99)

	device := verbs.DeviceAttr{Name: "dev0", Port: 2}
	counters, err := watchCounters(files, device, []string{"counters/sent"})
	require.NoError(t, err)
	files[counter].Data = []byte("142\n")
	var out strings.Builder
	require.NoError(t, counters.print(&out))
	assert.Equal(t, "\tcounters/sent=42\n\n", out.String())
	_, err = watchCounters(files, device, []string{"lost"})
	assert.ErrorContains(t, err, `no counter "lost"`)
}
