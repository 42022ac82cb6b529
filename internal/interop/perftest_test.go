package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/verbs"
)

// A perftestCase is a command line that both ends are given.
type perftestCase struct {
	test, flags string
	quick       bool // it runs under -test.short too
}

func perftestCases() (cases []perftestCase) {
	for _, test := range []string{"send_lat", "write_lat", "read_lat"} {
		cases = append(cases,
			perftestCase{test, "-n 300", true}, // write_lat's round number wraps
			perftestCase{test, "-a -n 5", false},
			perftestCase{test, "-D 3 -f 1", false})
	}
	for _, test := range []string{"send_bw", "write_bw", "read_bw"} {
		// send_bw gets through these only if credit flows.
		few, many := "-n 5", "-n 700 -s 1000"
		if test == "send_bw" {
			few = "-n 7 -r 4"
		}
		cases = append(cases,
			perftestCase{test, many, true},
			perftestCase{test, "-n 50 --report_gbits", false},
			perftestCase{test, "-a " + few, false},
			perftestCase{test, "-D 3 -f 1 -s 4096", false},
			perftestCase{test, "-q 2 " + many, false},
			perftestCase{test, "-b " + many, false},
			perftestCase{test, "-b -a " + few, false},
			perftestCase{test, "-b -D 3 -f 1 -s 4096", false},
			perftestCase{test, "-b -q 2 " + many, test != "read_bw"})
	}
	return append(cases,
		perftestCase{"send_lat", "-e -n 50", false},
		perftestCase{"send_lat", "--use-srq -I 64 -s 64 -n 50", false},
		perftestCase{"read_lat", "-e -n 50", false},
		perftestCase{"send_bw", "-n 5", false},
		perftestCase{"send_bw", "-n 96 -r 31 -t 16 -l 4 -Q 4 -s 64", false},
		perftestCase{"read_bw", "-e -o 4 -n 200 -s 4096", false})
}

// TestPerftest puts the emulator at either end against stock perftest.
func TestPerftest(t *testing.T) {
	addr, iwarp := iwarpAddr(t), iwarpBinary(t)
	for _, c := range perftestCases() {
		if c.quick || !testing.Short() {
			c.runBothWays(t, addr, iwarp, "emul")
		}
	}
}

// perftest's client opens its data connections all at once, and they may arrive
// in any order. Credit for one must not pass for another's.
func TestPerftestWithCrossedQPs(t *testing.T) {
	const qps, messages = 3, 200
	addr := iwarpAddr(t)
	ln, port := onEmulator.listen(t)
	stock := start(t, "ib_send_bw", "-R", "-F", "-p", port, "-b", "-q", strconv.Itoa(qps), "-n", strconv.Itoa(messages),
		"-r", "6", "-s", "1000", addr)
	suite := bench.Suite{Test: bench.SendBW, Bidirectional: true, QPs: qps, Iterations: messages, RxDepth: 6, Size: 1000}
	results, err := suite.Serve(testContext(t), &crossingListener{Listener: ln, batches: []int{1, qps}})
	require.NoError(t, err)
	stock.succeeds()
	require.Len(t, results, 1)
	assert.EqualValues(t, qps*messages, results[0].Iterations)
}

// Every message here fits in the slow link's buffer, and so completes at once.
func TestPerftestSendBWCountsOnlyWhatArrived(t *testing.T) {
	const linkRate = 32 << 10
	addr := iwarpAddr(t)
	port := freePort(t, addr)
	flags := []string{"-R", "-F", "-p", port, "-s", "1000", "-n", "32"}
	stock := start(t, append([]string{"ib_send_bw"}, flags...)...).listening(port)
	file := filepath.Join(t.TempDir(), "result.json")
	start(t, slices.Concat([]string{iwarpBinary(t), "send_bw", "--backend", "emul", "--out_json_file", file,
		"--fault", fmt.Sprint("bandwidth:", linkRate), addr}, flags)...).succeeds()
	stock.succeeds()

	report := readResult(t, file)
	require.Len(t, report.Results, 1)
	res := report.Results[0]
	assert.False(t, res.Unconfirmed)
	assert.EqualValues(t, 32, res.Iterations)
	assert.Positive(t, res.BytesPerSecond)
	assert.LessOrEqual(t, res.PeakBytesPerSecond, 1.05*linkRate)
}

func readResult(t *testing.T, path string) *bench.Report {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	reports, err := bench.ReadReports(file)
	require.NoError(t, err)
	require.Len(t, reports, 1)
	return reports[0]
}

// A crossingListener gathers requests in batches, and gives out each batch backwards.
type crossingListener struct {
	verbs.Listener
	batches []int
	held    []verbs.PassiveEndpoint
}

func (l *crossingListener) Next(ctx context.Context) (verbs.PassiveEndpoint, error) {
	if len(l.held) == 0 {
		for range l.batches[0] {
			ep, err := l.Listener.Next(ctx)
			if err != nil {
				return nil, err
			}
			l.held = append(l.held, ep)
		}
		l.batches = l.batches[1:]
		slices.Reverse(l.held)
	}
	ep := l.held[0]
	l.held = l.held[1:]
	return ep, nil
}

// TestPerftestOnDevice does the same with the cgo backend, on any kind of device.
func TestPerftestOnDevice(t *testing.T) {
	addr, iwarp := deviceAddr(t), iwarpBinary(t)
	skipQuickClient(t, onDevice)
	// On siw, later Writes complete while a probe is unanswered.
	t.Run("write_bw/probes", func(t *testing.T) {
		start(t, iwarp, "write_bw", "--backend", "ibv", "--loopback", "--bind", addr, "-s", "1000", "-t", "16", "-D", "2", "-f", "0").succeeds()
	})
	cases := []perftestCase{
		{"send_lat", "-n 50", true},
		{"write_bw", "-n 200 -s 4096", true},
		{"write_lat", "-n 300", false},
		{"read_lat", "-n 50", false},
		{"send_bw", "-n 700 -s 1000", false},
		{"read_bw", "-n 200 -s 4096", false},
	}
	if labHas("rxe") { // siw has no atomics
		cases = append(cases, perftestCase{"atomic_lat", "-n 50", true}, perftestCase{"atomic_bw", "-n 200 -A CMP_AND_SWAP", true})
	}
	for _, c := range cases {
		if c.quick || !testing.Short() {
			c.runBothWays(t, addr, iwarp, "ibv")
		}
	}
}

func (c perftestCase) has(flag string) bool { return slices.Contains(strings.Fields(c.flags), flag) }

// word returns the value of a flag, or else the default.
func (c perftestCase) word(flag, otherwise string) string {
	words := strings.Fields(c.flags)
	if i := slices.Index(words, flag); i >= 0 {
		return words[i+1]
	}
	return otherwise
}

func (c perftestCase) number(flag string, otherwise int) int {
	n, _ := strconv.Atoi(c.word(flag, strconv.Itoa(otherwise)))
	return n
}

func (c perftestCase) runBothWays(t *testing.T, addr, iwarp, backend string) {
	pairing := perftestPairing{addr: addr, iwarp: iwarp, backend: backend, stock: asShipped, both: []string{"-R"}, onIWARP: realDevice(t).iwarp}
	pairing.run(t, c)
}

// A perftestPairing says where our command and perftest run, and how they connect.
type perftestPairing struct {
	addr, iwarp, backend string
	stock                runner
	both, ours           []string // flags
	onIWARP              bool
}

func (p perftestPairing) run(t *testing.T, c perftestCase) {
	addr, backend := p.addr, p.backend
	for _, role := range []string{"client", "server"} {
		t.Run(fmt.Sprintf("%s/%s/%s", c.test, c.flags, role), func(t *testing.T) {
			port, file := freePort(t, addr), filepath.Join(t.TempDir(), "result.json")
			flags := slices.Concat(strings.Fields(c.flags), p.both, []string{"-F", "-p", port})
			stockArgs := p.stock(append([]string{"ib_" + c.test}, flags...)...)
			ourArgs := slices.Concat([]string{p.iwarp, "ib_" + c.test, "--backend", backend, "--out_json_file", file}, flags, p.ours)
			if backend == "emul" { // with -a, perftest fills 16 MiB before it accepts, which is slow in the lab
				ourArgs = append(ourArgs, "--handshake-timeout", patience.String())
			}
			var stock, ours *process
			if role == "client" {
				stock = start(t, stockArgs...).listening(port)
				ours = start(t, append(ourArgs, addr)...)
			} else {
				ours = start(t, append(ourArgs, "--bind", addr)...).listening(port)
				stock = start(t, append(stockArgs, addr)...)
			}
			ourText, stockText := ours.succeeds(), stock.succeeds()

			report := readResult(t, file)
			assert.Equal(t, backend, report.Backend)
			assert.Equal(t, "perftest", report.Config["peer"])
			if !p.onIWARP {
				assert.Equal(t, slices.Contains(p.both, "-R"), report.Config["rdma_cm"])
				assert.Equal(t, c.word("-c", "RC"), report.Config["connection"])
			}
			c.check(t, role == "client", p.onIWARP, report.Results, ourText, stockText)
		})
	}
}

var (
	perftestHeader = regexp.MustCompile(`(?m)^ #bytes[^\r\n]*`)
	perftestRow    = regexp.MustCompile(`(?m)^ \d+[ \t]+\d+[ \t][^\r\n]*`)
)

// sizes returns the sizes that one end must have rows for.
func (c perftestCase) sizes(client bool) (sizes []int) {
	latency := strings.HasSuffix(c.test, "_lat")
	passive := !client && !c.has("-b") && !strings.HasPrefix(c.test, "send") && c.test != "write_lat"
	switch {
	case passive && latency:
		return nil
	case passive && c.has("-a"):
		return []int{1 << 23}
	case c.has("-a"):
		largest := 1 << 23
		if c.has("UD") {
			largest = c.number("-m", 0)
		}
		for size := 2; size <= largest; size *= 2 {
			sizes = append(sizes, size)
		}
		return sizes
	case strings.HasPrefix(c.test, "atomic"):
		return []int{8}
	case latency:
		return []int{c.number("-s", 2)}
	}
	return []int{c.number("-s", 65536)}
}

func (c perftestCase) check(t *testing.T, client, onIWARP bool, results []bench.Result, ourText, stockText string) {
	table := func(text string, sizes []int) (rows [][]string) {
		lines := perftestRow.FindAllString(text, -1)
		require.Len(t, lines, len(sizes))
		for i, line := range lines {
			row := strings.Fields(line)
			assert.Equal(t, strconv.Itoa(sizes[i]), row[0])
			if c.has("-D") {
				assert.NotEqual(t, "0", row[1])
			} else {
				assert.Equal(t, strconv.Itoa(c.number("-n", 0)*c.number("-q", 1)), row[1])
			}
			rows = append(rows, row)
		}
		return rows
	}
	ourRows, stockRows := table(ourText, c.sizes(client)), table(stockText, c.sizes(!client))
	require.Len(t, results, len(ourRows))
	// On a busy host perftest can fail to calibrate its clock, and then reports zeros.
	noClock := strings.Contains(stockText, "Correlation coefficient")
	for _, res := range results {
		if client || !noClock {
			assert.Positive(t, res.MessagesPerSecond)
		}
		if client && strings.HasSuffix(c.test, "_bw") {
			// These include a figure that perftest measured.
			unconfirmed := c.has("-b") && (c.test == "write_bw" || c.test == "send_bw" && !c.has("-D"))
			assert.Equal(t, unconfirmed && onIWARP || c.word("-c", "RC") != "RC", res.Unconfirmed)
		}
	}
	if len(ourRows) == 0 || len(stockRows) == 0 {
		return
	}
	if !noClock {
		saved, err := bench.ReadReports(strings.NewReader(stockText))
		require.NoError(t, err)
		assert.Equal(t, []string{c.test, bench.Perftest}, []string{saved[0].Test, saved[0].Backend})
		assert.Len(t, saved[0].Results, len(stockRows))
	}
	assert.Equal(t, perftestHeader.FindString(stockText), perftestHeader.FindString(ourText))
	ourLast, stockLast := ourRows[len(ourRows)-1], stockRows[len(stockRows)-1]
	require.Len(t, ourLast, len(stockLast))

	// Where the ends exchange their figures, both print the same average.
	if !noClock && strings.HasSuffix(c.test, "_bw") && (c.test != "send_bw" || c.has("-b") && !c.has("-D")) {
		mine, _ := strconv.ParseFloat(ourLast[3], 64)
		theirs, _ := strconv.ParseFloat(stockLast[3], 64)
		assert.Positive(t, mine)
		assert.InDelta(t, theirs, mine, 0.011)
	}
}
