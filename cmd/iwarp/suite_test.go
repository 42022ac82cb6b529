package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/internal/testtool"
)

// tableOf returns the header's line and the fields of each row.
func tableOf(t *testing.T, out string) (header string, rows [][]string) {
	t.Helper()
	match := regexp.MustCompile(`(?s)\n-{87}\n( #bytes[^\n]*)\n(.*)-{87}\n\z`).FindStringSubmatch(out)
	require.NotNil(t, match, out)
	for line := range strings.Lines(match[2]) {
		rows = append(rows, strings.Fields(line))
	}
	return match[1], rows
}

func TestSuiteCommands(t *testing.T) {
	for _, test := range suiteTests {
		t.Run(string(test.test), func(t *testing.T) {
			line := string(test.test) + " -n 7 --verify -R -F"
			serverLine := line
			if !strings.HasPrefix(line, "tcp") {
				line += " --strict"
				serverLine = "ib_" + line
			}
			server, client := runPair(t, serverLine, line)
			header, rows := tableOf(t, client.ok(t))
			serverHeader, serverRows := tableOf(t, server.ok(t))
			assert.Equal(t, header, serverHeader)
			assert.Equal(t, rows, serverRows)
			require.Len(t, rows, 1)
			assert.Equal(t, "7", rows[0][1])
			assert.Contains(t, client.stdout, test.title)
			assert.Regexp(t, `\ACPU use: \d+% of one core, with \d+ garbage collection\(s\)\n\z`, client.stderr, "and no progress")
		})
	}
}

// The expected texts follow perftest's, space for space.
func TestTables(t *testing.T) {
	res := bench.Result{
		Size: 64, Iterations: 1000, Seconds: 1, MessagesPerSecond: 1500, BytesPerSecond: 3 << 20, PeakBytesPerSecond: 4 << 20,
		Latency: &bench.Latency{Min: 1, Max: 2, P50: 3, Mean: 4, Stddev: 5, P99: 6, P999: 7},
	}
	fast := res
	fast.BytesPerSecond, fast.PeakBytesPerSecond = 125e6, 250e6
	for _, c := range []struct {
		suite bench.Suite
		res   bench.Result
		want  string
	}{
		{bench.Suite{Test: bench.SendLat}, res, " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]" +
			"    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n" +
			" 64      1000          1.00           2.00         3.00     \t       4.00        \t5.00   \t\t6.00    \t\t7.00   \n"},
		{bench.Suite{Test: bench.SendLat, Duration: 1e9}, res, " #bytes        #iterations       t_avg[usec]    tps average\n" +
			" 64            1000            4.00           1500.00\n"},
		{bench.Suite{Test: bench.SendBW}, res, " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n" +
			" 64         1000             4.00               3.00   \t\t   0.001500\n"},
		{bench.Suite{Test: bench.SendBW, Gigabits: true}, fast,
			" #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n" +
				" 64         1000             2.00               1.00   \t\t   0.001500\n"},
		{bench.Suite{Test: bench.SendBW, Gigabits: true}, res,
			" #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n" +
				" 64         1000           0.033554            0.025166            0.001500\n"},
	} {
		var out strings.Builder
		cmd := new(cobra.Command)
		cmd.SetOut(&out)
		(&suiteCommand{suiteTest: suiteTest{test: c.suite.Test}, suite: c.suite}).newRun(cmd).add(c.res)
		assert.Equal(t, c.want, out.String())
	}
}

func TestFlagsReachTheReport(t *testing.T) {
	for line, want := range map[string]string{
		"send_bw -s 1K -n 9 -t 8 -r 6 -q 2 -b -Q 4 -l 2 -I 16 -e --use-srq --tos 32 --warmup 3 -c RC --source_ip 127.0.0.1": "size=1024 " +
			"iterations=9 tx_depth=8 rx_depth=6 qps=2 bidirectional=true cq_mod=4 post_list=2 inline=16 events=true srq=true tos=32 warmup=3",
		"read_bw --size=0x10 --iters=20 --outs=2 --warmup=0 --verify": "size=16 iterations=20 outstanding=2 warmup=0 verify=true",
		"atomic_lat -n 5 -A CMP_AND_SWAP --rate 1000 --verify":        "size=8 cmp_swap=true rate=1000",
		"tcp_bw -n 5 -s 3 -t 2 -T 16":                                 "size=3 tx_depth=2 tos=16",
	} {
		report := onlyReport(t, runLoopback(t, line, "--json").ok(t))
		assert.Subset(t, report.Settings(), strings.Fields(want))
		assert.NoError(t, report.Err())
		assert.Equal(t, strings.HasPrefix(line, "tcp"), report.Backend == "tcp")
		assert.Equal(t, runtime.GOOS, report.Host.OS)
		assert.Positive(t, report.Host.ClockResolution)
	}
	assert.Zero(t, onlyReport(t, runLoopback(t, "write_bw -n 5 -N --json").ok(t)).Results[0].PeakBytesPerSecond)
}

// With --rate, how many round trips fall in the window does not depend on speed.
func TestDurationAndMargin(t *testing.T) {
	out := runLoopback(t, "send_lat -D 0.2 -f 0.025 --rate 20 -e")
	header, rows := tableOf(t, out.ok(t))
	assert.Contains(t, header, "tps average")
	assert.Equal(t, "3", rows[0][1], "those due at 50, 100 and 150 ms")
	assert.Regexp(t, `Latency \(us\): min \S+  median \S+  p99 \S+  p99.9 \S+  max \S+  stdev \S+\n`, out.stderr)
}

func TestSampleLists(t *testing.T) {
	lists := strings.Split(runLoopback(t, "tcp_lat -n 20 -U -H").ok(t), "#, usec\n")
	require.Len(t, lists, 3)
	var samples [2][]float64
	for i, list := range lists[1:] {
		for n, match := range regexp.MustCompile(`(?m)^(\d+), (\S+)$`).FindAllStringSubmatch(list, -1) {
			assert.Equal(t, fmt.Sprint(n+1), match[1])
			samples[i] = append(samples[i], figures(t, match[2:])...)
		}
	}
	assert.Len(t, samples[0], 20)
	assert.Equal(t, slices.Sorted(slices.Values(samples[0])), samples[1])
	assert.Len(t, onlyReport(t, runLoopback(t, "read_lat -n 20 -U --json").ok(t)).Results[0].Samples, 20)
}

func TestOtherFormats(t *testing.T) {
	rows, err := csv.NewReader(strings.NewReader(runLoopback(t, "write_lat -n 5 --csv").ok(t))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 2)
	assert.Equal(t, []string{"write_lat", "emul", "2", "5"}, rows[1][:4])
	assert.Regexp(t, `(?s)\Agoos: .*\nbackend: tcp\n.*\nBenchmarkTcp_bw/size=65536\t5\t\S+ MB/s\t\S+ msgs/s\n\z`,
		runLoopback(t, "tcp_bw -n 5 --benchfmt").ok(t))
}

func savedReport(t *testing.T, path string) *bench.Report {
	t.Helper()
	reports, err := bench.ReadReports(strings.NewReader(fileText(t, path)))
	require.NoError(t, err)
	require.Len(t, reports, 1)
	return reports[0]
}

func TestOutJSON(t *testing.T) {
	t.Chdir(t.TempDir())
	_, rows := tableOf(t, runLoopback(t, "tcp_bw -e -a -n 1 --out_json").ok(t))
	saved := fileText(t, "perftest_out.json")
	assert.Len(t, rows, 23)
	assert.Len(t, savedReport(t, "perftest_out.json").Results, 23, "every row")

	runLoopback(t, "send_lat --out_json -d none").fails(t, exitFailed)
	assert.Equal(t, saved, fileText(t, "perftest_out.json"), "a run that never began leaves it alone")

	for _, name := range []string{"base.json", "new.json"} {
		runLoopback(t, "send_lat -n 5 --out_json_file", name).ok(t)
	}
	runCLI(t, "compare", "base.json", "new.json", "--max", "p99=1000s").ok(t)
	runCLI(t, "compare", "base.json", "new.json", "--max", "p99=1ns").fails(t, exitRegression)
	runCLI(t, "report", "base.json", "perftest_out.json").ok(t)
	runLoopback(t, "send_lat -n 5 --out_json_file", filepath.Join("no", "x.json")).fails(t, exitFailed, "cannot write")
	runCLI(t, emulated("send_lat --bind 127.0.0.1 -p 0 --out_json_file no/x.json")...).fails(t, exitFailed, "cannot write") // with no client
}

func TestSuiteRefusals(t *testing.T) {
	for line, want := range map[string]string{
		"send_bw -g":                       "perftest's -g (--mcg) does not apply here: it needs an adapter's multicast",
		"send_lat --run_infinitely":        "(--run_infinitely) does not apply to send_lat",
		"send_lat --rate_limit 1":          "(--rate_limit) does not apply to send_lat",
		"send_bw --rate_limit 1G":          "a number above 0, with no unit",
		"send_bw --rate_units x":           "one of g, M, p",
		"send_bw --burst_size 2":           "needs a limit on the rate",
		"send_bw --output latency":         "one of bandwidth, message_rate",
		"send_bw --output bandwidth --csv": "give only one of",
		"send_bw -S 16":                    "from 0 to 15",
		"send_bw -W counters/x":            "needs an adapter",
		"send_bw --pin_cores 3-1":          "such as 0-3,8",
		"send_bw -s 64,":                   "whole number",
		"send_bw -s 1,024":                 "a comma separates sizes",
		"send_bw -a -s 8,9":                "do not go together",
		"read_bw --write_with_imm":         "(--write_with_imm) does not apply",
		"send_bw --use_cuda=0":             "--use_cuda does not apply",
		"send_bw -c UD":                    "need a RoCE or InfiniBand device",
		"send_bw -c XRC":                   `must be RC, UC or UD, not "XRC"`,
		"send_bw -c UC -R --fabric roce":   "and no -R",
		"read_bw -c UC":                    "(-c UC) does not apply to read_bw",
		"write_lat -c UD":                  "(-c UD) does not apply to write_lat",
		"write_bw -c UC --verify":          "do not go together",
		"send_bw -A CMP_AND_SWAP":          "(-A) does not apply to send_bw",
		"send_bw -A FETCH_AND_ADD":         "(-A) does not apply to send_bw",
		"atomic_bw -A SWAP":                "FETCH_AND_ADD or CMP_AND_SWAP",
		"atomic_bw -s 4":                   "(-s) other than 8 does not apply",
		"atomic_lat -a":                    "(-a) does not apply",
		"send_lat -q 2":                    "(-q) does not apply to send_lat",
		"read_lat -b":                      "(-b) does not apply",
		"read_lat -l 2":                    "(-l) does not apply",
		"read_bw -I 8":                     "(-I) does not apply",
		"write_bw -o 2":                    "(-o) does not apply",
		"read_bw -r 2":                     "(-r) does not apply",
		"write_bw --use-srq":               "(--use-srq) does not apply",
		"write_bw --rate 5":                "(--rate) does not apply",
		"write_bw -U":                      "(-U, -H) does not apply",
		"write_lat -e":                     "(-e) does not apply",
		"tcp_lat -t 2":                     "(-t) does not apply",
		"tcp_lat --pcap x":                 "--pcap",
		"send_bw --warmup 5 -D 1":          "do not go together",
		"send_bw --verify -Q 2":            "do not go together",
		"send_bw -D 0":                     "must be above 0",
		"send_bw -s 0":                     `"-s, --size" flag: it must be a whole number from 1 to 1073741824`,
		"send_bw -n 0":                     `"-n, --iters" flag: it must be a whole number from 1 to`,
		"send_bw --tos 256":                "from 0 to 255",
		"send_bw --cpu x":                  `"--cpu" flag: it must be a whole number from 0 to 1023`,
		"send_bw --cpu 0,1,2":              "--cpu takes one processor, or with --loopback two",
		"send_bw --persistent":             "--persistent is for a server",
		"send_bw --out_json_file= --json":  "needs a name",
	} {
		out := runLoopback(t, line)
		out.fails(t, exitUsage, want)
		assert.Empty(t, out.stdout, line)
	}
}

func TestEveryPerftestFlagIsKnown(t *testing.T) {
	for _, test := range suiteTests[:8] {
		help, _ := exec.Command(testtool.Path(t, "ib_"+string(test.test)), "--help").Output() // its status is 1
		flags := regexp.MustCompile(`(?m)^\s+(?:-(\w), )?--([\w-]+)`).FindAllStringSubmatch(string(help), -1)
		require.Greater(t, len(flags), 30)
		cmd := newSuiteCommand(test)
		cmd.InitDefaultHelpFlag()
		for _, flag := range flags {
			if ours := cmd.Flags().Lookup(flag[2]); assert.NotNil(t, ours, flag[2]) {
				assert.Equal(t, cmp.Or(flagAliases[flag[2]], flag[2]), ours.Name, "and not a flag that it abbreviates")
				assert.Equal(t, flag[1], ours.Shorthand, flag[2])
			}
		}
	}
}

func TestPinning(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells which processors may be used")
	}
	allowed := regexp.MustCompile(`Cpus_allowed_list:\s*(\d+)`).FindStringSubmatch(fileText(t, "/proc/self/status"))[1]
	report := onlyReport(t, runLoopback(t, "tcp_lat -n 5 -e --json --cpu", allowed+","+allowed).ok(t))
	assert.Equal(t, true, report.Config["pinned"])
	runLoopback(t, "send_lat --cpu", allowed+",1023").fails(t, exitFailed, "cannot pin to CPU [1023]")
}

func TestPersistentServer(t *testing.T) {
	for _, test := range []string{"write_bw", "tcp_lat"} {
		line := test + " -s 64 -n 5"
		server, port := startServer(t, emulated(line+" --persistent --json")...)
		runCLI(t, clientOf(port, line)...).ok(t)
		runCLI(t, clientOf(port, line+" -s 32")...).fails(t, exitFailed, "size (-s) is 32 here and 64 at the peer")
		runCLI(t, clientOf(port, line)...).ok(t)
		server.await(`(?s)("schema".*){3}\n`)
		server.interrupt()
		out := server.wait()
		reports, err := bench.ReadReports(strings.NewReader(out.ok(t)))
		require.NoError(t, err)
		require.Len(t, reports, 3)
		assert.NoError(t, reports[0].Err())
		assert.ErrorContains(t, reports[1].Err(), "different options")
		assert.NoError(t, reports[2].Err())
		assert.Contains(t, out.stderr, "size (-s) is 64 here and 32 at the peer")
	}
}

func TestSuiteCtrlC(t *testing.T) {
	const line = "send_lat -a -n 300"
	file := filepath.Join(t.TempDir(), "out.json")
	server, port := startServer(t, emulated(line)...)
	client, _ := startProcess(t, append(clientOf(port, line), "--out_json_file", file)...)
	client.await(`\n 2 +300 `)
	client.interrupt()
	_, rows := tableOf(t, client.wait().ok(t))
	report := savedReport(t, file)
	assert.True(t, report.Interrupted)
	assert.Len(t, report.Results, len(rows))
	server.wait().fails(t, exitFailed, "the peer left")

	early, _ := startServer(t, emulated("write_bw -s 64 -D 1000")...)
	early.interrupt()
	early.wait().fails(t, exitInterrupted, "interrupted")
}

func TestProgressOnlyOnATerminal(t *testing.T) {
	pipe, w, err := os.Pipe()
	require.NoError(t, err)
	defer pipe.Close()
	defer w.Close()
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer null.Close()
	cmd := new(cobra.Command)
	for _, file := range []*os.File{w, null} {
		cmd.SetErr(escapingWriter{file})
		assert.Nil(t, terminal(cmd), file.Name())
	}

	var stderr strings.Builder
	cmd.SetErr(escapingWriter{&stderr})
	cmd.SetContext(t.Context())
	run := (&suiteCommand{suiteTest: suiteTests[0]}).newRun(cmd)
	assert.Nil(t, run.suite.OnProgress)
	run.terminal = &stderr
	run.progress(64, 0.5)
	require.NoError(t, run.finish(nil))
	assert.Regexp(t, `\A\r 64 bytes: 50% +\r +\r\z`, stderr.String(), "it is wiped at the end")
}
