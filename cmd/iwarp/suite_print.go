package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
)

// Scripts parse perftest's tables, so these are the same to the last space.
const (
	latencyHeader = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]" +
		"   99% percentile[usec]   99.9% percentile[usec] "
	latencyRow      = " %-7d %d          %-7.2f        %-7.2f      %-7.2f  \t       %-7.2f     \t%-7.2f\t\t%-7.2f \t\t%-7.2f\n"
	timedHeader     = " #bytes        #iterations       t_avg[usec]    tps average"
	timedRow        = " %-7d       %d            %-7.2f        %-7.2f\n"
	bandwidthHeader = " #bytes     #iterations    BW peak[%[1]s/sec]    BW average[%[1]s/sec]   MsgRate[Mpps]"
	bandwidthRow    = " %-7d    %-10d       %-7.2f            %-7.2f\t\t   %-7.6f\n"
	slowRow         = " %-7d    %d           %-7.6f            %-7.6f            %-7.6f\n"
)

var tableRule = strings.Repeat("-", 87)

// A suiteRun prints one test as it goes, and keeps its report.
type suiteRun struct {
	*suiteCommand
	cmd      *cobra.Command
	suite    bench.Suite // with this run's callbacks
	report   *bench.Report
	table    io.Writer
	terminal io.Writer // for progress; nil if stderr is none
	// started is set once the banner is out, and progressing while a line of
	// progress is on the terminal.
	started, progressing bool
}

func (c *suiteCommand) newRun(cmd *cobra.Command) *suiteRun {
	r := &suiteRun{suiteCommand: c, cmd: cmd, suite: c.suite, table: cmd.OutOrStdout()}
	settings := c.suite.Config()
	if c.link.tos != 0 {
		settings["tos"] = c.link.tos
	}
	if c.tcp() {
		r.report = bench.NewReport(string(c.test), "tcp")
		r.report.Role, r.report.Config = c.link.role(), settings
	} else {
		r.report = newReport(string(c.test), &c.backend, &c.link, settings)
	}
	if c.output.machine() {
		r.table = io.Discard
	}
	if c.link.loopback && len(r.suite.CPUs) > 1 {
		r.suite.CPUs = r.suite.CPUs[:1]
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

func onOff(on bool) string {
	if on {
		return "ON"
	}
	return "OFF"
}

func (r *suiteRun) start(setup bench.Setup) {
	r.started = true
	noteConnection(r.report, setup.Device.Name, setup.Info)
	s, peer := setup.Suite, "iwarp"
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
	line(true, "Backend", describeBackend(r.report.Backend))
	line(rdma, "Device", printable(setup.Device.Name))
	line(rdma, "Transport type", setup.Device.Transport)
	line(mpa.Revision != 0, "MPA CRC", onOff(mpa.CRC))
	line(rdma, "Number of qps", s.QPs)
	line(r.test != bench.TCPLat, "TX depth", s.TxDepth)
	line(s.RxDepth > 1, "RX depth", s.RxDepth)
	line(s.SRQ, "Using SRQ", "ON")
	line(stream, "CQ Moderation", s.SignalEvery)
	line(s.PostList > 1, "Post List", s.PostList)
	line(s.Inline > 0, "Max inline data", fmt.Sprintf("%d[B]", s.Inline))
	line(strings.Contains(r.flags, "outs"), "Outstand reads", setup.Info.ORD)
	line(s.Events, "Events", "ON")
	line(s.Verify, "Verify", "ON")
	line(s.Rate > 0, "Rate", fmt.Sprintf("%d/sec", s.Rate))
	line(true, "Peer", peer)
	fmt.Fprintf(r.table, "%s\n local address: %s\n remote address: %s\n%[1]s\n", tableRule, setup.Local, setup.Remote)
}

func (r *suiteRun) header() string {
	switch {
	case r.test.Latency() && r.suite.Duration > 0:
		return timedHeader
	case r.test.Latency():
		return latencyHeader
	case r.suite.Gigabits:
		return fmt.Sprintf(bandwidthHeader, "Gb")
	}
	return fmt.Sprintf(bandwidthHeader, "MB")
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
	row, unit := bandwidthRow, float64(1<<20)
	if r.suite.Gigabits {
		if unit = 1e9 / 8; res.BytesPerSecond/unit < 0.1 {
			row = slowRow
		}
	}
	switch l := res.Latency; {
	case !r.test.Latency():
		fmt.Fprintf(r.table, row, res.Size, res.Iterations, res.PeakBytesPerSecond/unit, res.BytesPerSecond/unit,
			res.MessagesPerSecond/1e6)
	case l == nil: // one iteration gives perftest's follower no gap to time
	case r.suite.Duration > 0:
		fmt.Fprintf(r.table, timedRow, res.Size, res.Iterations, l.Mean, res.MessagesPerSecond)
	default:
		fmt.Fprintf(r.table, latencyRow, res.Size, res.Iterations, l.Min, l.Max, l.P50, l.Mean, l.Stddev, l.P99, l.P999)
	}
}

func (r *suiteRun) printSamples(samples []float64) {
	if len(samples) == 0 {
		return
	}
	w := bufio.NewWriter(r.table)
	defer w.Flush()
	fmt.Fprintln(w, "#, usec")
	for i, us := range samples {
		fmt.Fprintf(w, "%d, %.6g\n", i+1, us)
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
		if l := res.Latency; l != nil && r.suite.Duration > 0 {
			fmt.Fprintf(w, "Latency (us): %s  stdev %.2f\n", latencySummary(l), l.Stddev)
		}
	}
	if seconds > 0 {
		fmt.Fprintf(w, "CPU use: %.0f%% of one core, with %d garbage collection(s)\n", cpu/seconds, collections)
	}
	if unconfirmed {
		fmt.Fprintln(w, "The figures are unconfirmed: with this peer they may include data that had not yet arrived.")
	}
}

// finish ends the table and writes the report. It returns the run's own outcome:
// after an interruption, success if there is something to show.
func (r *suiteRun) finish(err error) error {
	r.clearProgress()
	if interrupted(r.cmd, err) {
		if r.report.Interrupted = true; len(r.report.Results) > 0 {
			err = nil
		}
	} else if err != nil {
		recordFailure(r.cmd, r.report, err)
	}
	if len(r.report.Results) > 0 && !r.output.machine() {
		fmt.Fprintln(r.table, tableRule)
		r.printNotes()
	}
	// A run that never began leaves an earlier file alone.
	if r.saveJSON && r.started {
		err = errors.Join(err, replaceFile(r.jsonFile, r.report.WriteJSON))
	}
	return errors.Join(err, r.output.write(r.cmd, r.report))
}
