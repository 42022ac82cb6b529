package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
)

// Scripts parse perftest's tables, so these are the same to the last space.
const (
	latencyHeader = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]" +
		"   99% percentile[usec]   99.9% percentile[usec] "
	latencyRow      = " %-7d %d          %-7.2f        %-7.2f      %-7.2f  \t       %-7.2f     \t%-7.2f\t\t%-7.2f \t\t%-7.2f"
	timedHeader     = " #bytes        #iterations       t_avg[usec]    tps average"
	timedRow        = " %-7d       %d            %-7.2f        %-7.2f"
	bandwidthHeader = " #bytes     #iterations    BW peak[%[1]s/sec]    BW average[%[1]s/sec]   MsgRate[Mpps]"
	bandwidthRow    = " %-7d    %-10d       %-7.2f            %-7.2f\t\t   %-7.6f"
	slowRow         = " %-7d    %d           %-7.6f            %-7.6f            %-7.6f"
	cpuHeader       = "    CPU_Util[%]"
	cpuCell         = "\t    %-3.2f"
)

// The units of bandwidth, in bytes a second.
const (
	mebibyte = 1 << 20
	gigabit  = 1e9 / 8
)

var tableRule = strings.Repeat("-", 87)

// A suiteRun prints one test as it goes, and keeps its report.
type suiteRun struct {
	*suiteCommand
	cmd          *cobra.Command
	suite        bench.Suite // with this run's callbacks
	report       *bench.Report
	setup        bench.Setup
	portCounters *portCounters // nil without -W
	countersErr  error
	table        io.Writer
	terminal     io.Writer // for progress; nil if stderr is none
	// started is set once the banner is out, and progressing while a line of
	// progress is on the terminal.
	started, progressing bool
}

func (c *suiteCommand) newRun(cmd *cobra.Command) *suiteRun {
	r := &suiteRun{suiteCommand: c, cmd: cmd, suite: c.suite, table: cmd.OutOrStdout()}
	r.suite.CPUs = c.cpusOf(0)
	settings := r.suite.Config()
	if c.link.tos != 0 {
		settings["tos"] = c.link.tos
	}
	if c.tcp() {
		r.report = bench.NewReport(string(c.test), "tcp")
		r.report.Role, r.report.Config = c.link.role(), settings
	} else {
		r.report = newReport(string(c.test), &c.backend, &c.link, settings)
	}
	if c.output.machine() || c.only != "" {
		r.table = io.Discard
	}
	r.suite.OnStart, r.suite.OnResult = r.start, r.add
	if r.terminal = terminal(cmd); r.terminal != nil {
		r.suite.OnProgress = r.progress
	}
	return r
}

const progressWidth = 40

func (r *suiteRun) progress(size int, fraction float64) {
	r.progressing = true
	fmt.Fprintf(r.terminal, "\r%-*s", progressWidth, fmt.Sprintf(" %d bytes: %.0f%%", size, 100*fraction))
}

func (r *suiteRun) clearProgress() {
	if r.progressing {
		r.progressing = false
		fmt.Fprintf(r.terminal, "\r%*s\r", progressWidth, "")
	}
}

func (r *suiteRun) note(format string, args ...any) {
	fmt.Fprintf(r.cmd.ErrOrStderr(), "note: "+format+"\n", args...)
}

func onOff(on bool) string {
	if on {
		return "ON"
	}
	return "OFF"
}

func (r *suiteRun) start(setup bench.Setup) {
	r.started, r.setup = true, setup
	r.noteAdapterFlags(setup)
	if r.counters != nil {
		if r.portCounters, r.countersErr = watchCounters(hostFiles, setup.Device, r.counters); r.countersErr != nil {
			r.note("%v", r.countersErr)
		}
	}
	noteConnection(r.report, setup.Device, setup.Info)
	s, peer, fabric := setup.Suite, "iwarp", onFabric(setup.Device)
	if fabric {
		r.notePath()
	}
	if setup.Perftest != "" {
		peer = "perftest " + setup.Perftest
		r.report.Config["peer"] = "perftest"
	}
	mpa, title := setup.Info.MPA, r.title
	if s.Bidirectional {
		title = strings.Replace(title, "BW", "Bidirectional BW", 1)
	}
	fmt.Fprintf(r.table, "%s\n%20s%s\n", tableRule, "", title)
	line := func(shown bool, name string, value any) {
		if shown {
			fmt.Fprintf(r.table, " %-15s : %v\n", name, value)
		}
	}
	rdma, stream := !r.tcp(), !r.tcp() && !r.test.Latency()
	line(true, "Backend", describeBackend(r.report))
	line(rdma, "Device", printable(setup.Device.Name))
	line(rdma, "Transport type", setup.Device.Transport)
	line(fabric, "Connection type", r.qpType())
	line(fabric, "rdma_cm QPs", onOff(s.Path.UseCM))
	line(setup.MTU > 0, "Mtu", fmt.Sprintf("%d[B]", setup.MTU))
	line(setup.MTU > 0, "GID index", setup.GID.Index)
	line(mpa.Revision != 0, "MPA CRC", onOff(mpa.CRC))
	line(rdma, "Number of qps", s.QPs)
	line(r.test != bench.TCPLat, "TX depth", s.TxDepth)
	line(s.RxDepth > 1, "RX depth", s.RxDepth)
	line(s.SRQ, "Using SRQ", "ON")
	line(stream, "CQ Moderation", s.SignalEvery)
	line(s.PostList > 1, "Post List", s.PostList)
	line(s.Inline > 0, "Max inline data", fmt.Sprintf("%d[B]", s.Inline))
	line(r.has("outs"), "Outstand reads", setup.Info.ORD)
	line(s.Events, "Events", "ON")
	line(s.Verify, "Verify", "ON")
	line(s.Rate > 0, "Rate", fmt.Sprintf("%d/sec", s.Rate))
	line(r.rateLimit > 0, "Rate limit", fmt.Sprint(r.rateLimit, " ", map[string]string{"g": "Gb", "M": "MiB", "p": "messages"}[cmp.Or(r.rateUnit, "g")], "/sec"))
	line(s.WriteImm || s.SendImm, "Immediate data", "ON")
	line(s.Reversed, "Reversed", "ON")
	line(true, "Peer", peer)
	fmt.Fprintf(r.table, "%s\n local address: %s\n remote address: %s\n%[1]s\n", tableRule, setup.Local, setup.Remote)
}

func (r *suiteRun) qpType() string { return cmp.Or(r.suite.Path.Connection, "RC") }

// notePath records what iWARP leaves no choice of, under the names that perftest's files give it.
func (r *suiteRun) notePath() {
	path, config := r.setup.Suite.Path, r.report.Config
	config["connection"], config["rdma_cm"] = r.qpType(), path.UseCM
	for name, value := range map[string]int{"mtu": r.setup.MTU, "service_level": path.ServiceLevel, "traffic_class": path.TrafficClass} {
		if value > 0 && !path.UseCM {
			config[name] = value
		}
	}
}

func (r *suiteRun) header() (header string) {
	switch {
	case r.test.Latency() && r.suite.Duration > 0:
		header = timedHeader
	case r.test.Latency():
		header = strings.ReplaceAll(latencyHeader, "usec", r.timeUnit())
	case r.suite.Gigabits:
		header = fmt.Sprintf(bandwidthHeader, "Gb")
	default:
		header = fmt.Sprintf(bandwidthHeader, "MB")
	}
	if r.cpuColumn {
		header += cpuHeader
	}
	return header
}

func (r *suiteRun) unit() float64 {
	if r.suite.Gigabits {
		return gigabit
	}
	return mebibyte
}

// slow reports whether a bandwidth gets more decimals.
func (r *suiteRun) slow(res bench.Result) bool {
	return r.suite.Gigabits && res.BytesPerSecond/gigabit < 0.1
}

func (r *suiteRun) timeUnit() string {
	if r.megahertz > 0 {
		return "cycles"
	}
	return "usec"
}

func (r *suiteRun) inTimeUnit(l *bench.Latency) *bench.Latency {
	if k := r.megahertz; l != nil && k > 0 {
		return &bench.Latency{
			Mean: k * l.Mean, Min: k * l.Min, P50: k * l.P50, P99: k * l.P99, P999: k * l.P999, Max: k * l.Max, Stddev: k * l.Stddev,
		}
	}
	return l
}

// oneFigure is what --output prints.
func (r *suiteRun) oneFigure(res bench.Result) float64 {
	switch r.only {
	case "bandwidth":
		return res.BytesPerSecond / r.unit()
	case "message_rate":
		return res.MessagesPerSecond / 1e6
	}
	return r.inTimeUnit(res.Latency).Mean
}

func (r *suiteRun) add(res bench.Result) {
	r.clearProgress()
	if r.report.Results = append(r.report.Results, res); len(r.report.Results) == 1 {
		fmt.Fprintln(r.table, r.header())
	}
	if r.unsorted {
		r.printSamples(res.Samples)
	}
	if r.sorted {
		r.printSamples(slices.Sorted(slices.Values(res.Samples)))
	}
	if r.test.Latency() && res.Latency == nil { // one iteration gives perftest's follower no gap to time
		return
	}
	if r.only != "" {
		fmt.Fprintf(r.cmd.OutOrStdout(), "%f\n", r.oneFigure(res))
	}
	r.printRow(res)
	if r.portCounters != nil && r.countersErr == nil {
		r.countersErr = r.portCounters.print(r.output.text(r.cmd))
	}
}

func (r *suiteRun) printRow(res bench.Result) {
	var row string
	switch l := r.inTimeUnit(res.Latency); {
	case !r.test.Latency():
		format := bandwidthRow
		if r.slow(res) {
			format = slowRow
		}
		row = fmt.Sprintf(format, res.Size, res.Iterations, res.PeakBytesPerSecond/r.unit(), res.BytesPerSecond/r.unit(),
			res.MessagesPerSecond/1e6)
	case r.suite.Duration > 0:
		row = fmt.Sprintf(timedRow, res.Size, res.Iterations, l.Mean, res.MessagesPerSecond)
	default:
		row = fmt.Sprintf(latencyRow, res.Size, res.Iterations, l.Min, l.Max, l.P50, l.Mean, l.Stddev, l.P99, l.P999)
	}
	if r.cpuColumn {
		row += fmt.Sprintf(cpuCell, r.cpuShare(res))
	}
	fmt.Fprintln(r.table, row)
}

// printDirections splits the last row of a test that ran both ways.
func (r *suiteRun) printDirections() {
	local := r.report.Results[len(r.report.Results)-1]
	in, remote := local.Inbound, local
	if in == nil {
		return
	}
	remote.MessagesPerSecond, remote.BytesPerSecond, remote.PeakBytesPerSecond = in.MessagesPerSecond, in.BytesPerSecond, in.PeakBytesPerSecond
	remote.Iterations = int64(math.Round(in.MessagesPerSecond * local.Seconds))
	if r.suite.Duration == 0 && !r.suite.Endless {
		remote.Iterations = local.Iterations
	}
	local.MessagesPerSecond -= in.MessagesPerSecond
	local.BytesPerSecond -= in.BytesPerSecond
	local.PeakBytesPerSecond -= in.PeakBytesPerSecond
	for i, res := range []bench.Result{local, remote} {
		fmt.Fprintf(r.table, "\n %s results: \n%s\n%s\n", []string{"Local", "Remote"}[i], tableRule, r.header())
		r.printRow(res)
		fmt.Fprintln(r.table, tableRule)
	}
}

// checkLimits holds the best row to -w and -y, as perftest does.
func (r *suiteRun) checkLimits() error {
	var bandwidth, rate float64
	for _, res := range r.report.Results {
		bandwidth, rate = max(bandwidth, res.BytesPerSecond/r.unit()), max(rate, res.MessagesPerSecond/1e6)
	}
	switch {
	case bandwidth < r.leastBandwidth:
		return fmt.Errorf("the bandwidth of %.2f is below the limit (-w) of %g", bandwidth, r.leastBandwidth)
	case rate < r.leastRate:
		return fmt.Errorf("the message rate of %.6f Mpps is below the limit (-y) of %g", rate, r.leastRate)
	}
	return nil
}

func (r *suiteRun) printSamples(samples []float64) {
	if len(samples) == 0 {
		return
	}
	w := bufio.NewWriter(r.table)
	defer w.Flush()
	fmt.Fprintln(w, "#,", r.timeUnit())
	for i, us := range samples {
		fmt.Fprintf(w, "%d, %.6g\n", i+1, us*cmp.Or(r.megahertz, 1))
	}
}

// printNotes adds what perftest's table has no column for. It goes to stderr,
// since scripts count the table's lines from the end.
func (r *suiteRun) printNotes() {
	var seconds, cpu float64
	var collections int64
	unconfirmed, w := false, r.cmd.ErrOrStderr()
	for _, res := range r.report.Results {
		seconds, cpu = seconds+res.Seconds, cpu+res.Seconds*res.CPUPercent
		collections, unconfirmed = collections+res.GCCount, unconfirmed || res.Unconfirmed
		if res.Lost > 0 {
			fmt.Fprintf(w, "%d message(s) of %d bytes were lost, and are not counted.\n", res.Lost, res.Size)
		}
		if l := res.Latency; l != nil && r.suite.Duration > 0 && r.only == "" {
			fmt.Fprintf(w, "Latency (us): %s  stdev %.2f\n", latencySummary(l), l.Stddev)
		}
	}
	if seconds > 0 && r.only == "" {
		fmt.Fprintf(w, "CPU use: %.0f%% of one core, with %d garbage collection(s)\n", cpu/seconds, collections)
	}
	if last := r.report.Results[len(r.report.Results)-1]; r.suite.Bidirectional && last.Inbound == nil {
		fmt.Fprintln(w, "The last row has only what this end sent: the run ended before the peer's figure came.")
	}
	if unconfirmed {
		fmt.Fprintln(w, "The figures are unconfirmed: they rest on local completions, and may include data that had not arrived.")
	}
}

// finish ends the table and writes the report. It returns the run's own outcome:
// after an interruption, success if there is something to show.
func (r *suiteRun) finish(err error) error {
	r.clearProgress()
	if interrupted(r.cmd, err) {
		if r.report.Interrupted = true; len(r.report.Results) > 0 {
			// That is how a run without end is meant to stop.
			r.report.Interrupted, err = !r.suite.Endless, nil
		}
	} else if err != nil {
		recordFailure(r.cmd, r.report, err)
	}
	if len(r.report.Results) > 0 && !r.output.machine() {
		fmt.Fprintln(r.table, tableRule)
		if r.bothDirections {
			r.printDirections()
		}
		r.printNotes()
	}
	if err == nil && len(r.report.Results) > 0 {
		err = cmp.Or(r.countersErr, r.checkLimits())
	}
	// A run that never began leaves an earlier file alone.
	if r.saveJSON && r.started {
		err = errors.Join(err, replaceFile(r.jsonFile, r.writeOutJSON))
	}
	return errors.Join(err, r.output.write(r.cmd, r.report))
}
