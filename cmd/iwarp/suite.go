package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/cmd/internal/backend"
	"github.com/goiwarp/iwarp/internal/capacity"
	"github.com/goiwarp/iwarp/internal/version"
	"github.com/goiwarp/iwarp/verbs"
)

// A suiteTest is a command of the perftest suite.
type suiteTest struct {
	test         bench.Test
	title, short string
	// flags lists, by long name, those of the tuning flags that its help shows.
	flags string
}

const (
	latencyFlags   = " rate latency_gap report-unsorted report-histogram report-cycles"
	bandwidthFlags = " tx-depth events report_gbits noPeak run_infinitely rate_limit rate_units burst_size limit_bw limit_msgrate"
	streamFlags    = bandwidthFlags + " qp bidirectional report-both cq-mod post_list reversed"
	sizeFlags      = " size all"
	sendFlags      = " rx-depth use-srq inline_size send_with_imm"
)

var suiteTests = []suiteTest{
	{bench.SendLat, "Send Latency Test", "Send latency: half a round trip", sizeFlags + latencyFlags + sendFlags + " events"},
	{bench.WriteLat, "RDMA_Write Latency Test", "Write latency: half a round trip", sizeFlags + latencyFlags + " inline_size write_with_imm"},
	{bench.ReadLat, "RDMA_Read Latency Test", "Read latency: a whole round trip", sizeFlags + latencyFlags + " events outs"},
	{bench.AtomicLat, "Atomic Latency Test", "Atomic latency: a whole round trip", latencyFlags + " events outs atomic_type"},
	{bench.SendBW, "Send BW Test", "Send bandwidth and message rate", sizeFlags + streamFlags + sendFlags},
	{bench.WriteBW, "RDMA_Write BW Test", "Write bandwidth and message rate", sizeFlags + streamFlags + " inline_size write_with_imm"},
	{bench.ReadBW, "RDMA_Read BW Test", "Read bandwidth and message rate", sizeFlags + streamFlags + " outs"},
	{bench.AtomicBW, "Atomic BW Test", "Atomic message rate", streamFlags + " outs atomic_type"},
	{bench.TCPLat, "TCP Latency Test", "The floor under send_lat: plain TCP", sizeFlags + latencyFlags + " events"},
	{bench.TCPBW, "TCP BW Test", "The ceiling over write_bw: plain TCP", sizeFlags + bandwidthFlags},
}

func init() {
	for _, test := range suiteTests {
		register(func() *cobra.Command { return newSuiteCommand(test) })
	}
}

type suiteCommand struct {
	suiteTest
	suite                bench.Suite
	unsorted, sorted     bool
	persistent, saveJSON bool
	jsonFile             string
	link                 link
	output               output
	backend              backend.Options

	rateLimit             float64
	rateUnit, rateLimiter string
	gapMicroseconds       int
	sharedCPUs            []int // for both ends of --loopback, where suite.CPUs has one for each
	ipv6, version         bool

	only                              string // the one figure to print
	cpuColumn, bothDirections, cycles bool
	megahertz                         float64 // with cycles
	counters                          []string
	leastBandwidth, leastRate         float64
	// ignored says which flags gave way to others.
	ignored []string
}

// has reports whether the test's help shows a tuning flag.
func (t suiteTest) has(flag string) bool { return slices.Contains(strings.Fields(t.flags), flag) }

func (c *suiteCommand) tcp() bool { return c.test == bench.TCPLat || c.test == bench.TCPBW }

func newSuiteCommand(test suiteTest) *cobra.Command {
	return (&suiteCommand{suiteTest: test, suite: bench.Suite{Test: test.test}}).command()
}

func (c *suiteCommand) command() *cobra.Command {
	test := c.suiteTest
	cmd := &cobra.Command{
		Use:     string(test.test) + " [flags] [host]",
		GroupID: groupBenchmarks,
		Short:   test.short,
		Long:    test.short + ".\nWith no host this is the server. Give both ends the same options.",
		Example: fmt.Sprintf("  iwarp %[1]s --loopback\n  iwarp %[1]s -D 4         # the server\n"+
			"  iwarp %[1]s -D 4 HOST    # the client", test.test),
		RunE: c.run,
	}
	c.link.addFlags(cmd, 18515)
	c.output.addFlags(cmd)
	if !c.tcp() {
		cmd.Aliases = []string{"ib_" + string(test.test)}
		cmd.Long += fmt.Sprintf("\nThe other end may be perftest's %s, which on iWARP needs -R.", cmd.Aliases[0])
		c.backend.AddFlags(cmd.Flags())
	}
	notPerftests := strings.Fields("warmup verify cpu persistent rate")
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Name != "port" {
			notPerftests = append(notPerftests, f.Name)
		}
	})
	if !c.tcp() {
		c.link.addDeviceFlags(cmd)
	}
	c.addFlags(cmd)
	allowAbbreviations(cmd, flagAliases, notPerftests)
	return cmd
}

func (c *suiteCommand) run(cmd *cobra.Command, args []string) error {
	if c.version {
		fmt.Fprintf(cmd.OutOrStdout(), "Version: iwarp %s\n", version.String())
		return nil
	}
	if err := c.link.setHost(cmd, args); err != nil {
		return err
	}
	if err := c.settle(cmd.Flags()); err != nil {
		return &exitError{exitUsage, err}
	}
	for _, text := range c.ignored {
		fmt.Fprintf(cmd.ErrOrStderr(), "note: %s\n", text)
	}
	if c.ipv6 {
		if err := c.link.preferIPv6(cmd.Context()); err != nil {
			return err
		}
	}
	if c.saveJSON {
		if err := checkFolderOf(c.jsonFile); err != nil {
			return err
		}
	}
	run := c.newRun(cmd)
	var err error
	if c.tcp() {
		err = c.playOnSocket(cmd, run, bench.Suite.RunTCP, bench.Suite.ServeTCP)
	} else {
		err = withProvider(cmd, &c.backend, func(p verbs.Provider) error { return c.play(cmd, p, run) })
	}
	if exit := (*exitError)(nil); errors.As(err, &exit) || c.persistent {
		return err
	}
	return run.finish(err)
}

// cpusOf returns the processors of this process's first end, or with --loopback its second.
func (c *suiteCommand) cpusOf(end int) []int {
	switch cpus := c.suite.CPUs; len(cpus) {
	case 0:
		return c.sharedCPUs
	case 2:
		return cpus[end:][:1]
	default:
		return cpus
	}
}

// A serveFunc serves one client, and reports whether one came.
type serveFunc func(ctx context.Context, suite bench.Suite) (came bool, err error)

// serve plays the server: the quiet one of --loopback, or one with its own report,
// or with --persistent one report for each client.
func (c *suiteCommand) serve(ctx context.Context, cmd *cobra.Command, run *suiteRun, next serveFunc) error {
	if c.link.loopback {
		quiet := c.suite
		quiet.KeepSamples, quiet.CPUs = false, c.cpusOf(1)
		_, err := next(ctx, quiet)
		return err
	}
	for {
		came, err := next(ctx, run.suite)
		switch {
		case !c.persistent:
			return err
		case !came && ctx.Err() != nil:
			return nil
		case !came:
			return err
		}
		if err = run.finish(err); err != nil && ctx.Err() == nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s: %v\n", cmd.CommandPath(), err)
		}
		run = c.newRun(cmd)
	}
}

// A countingListener notes that a request came.
type countingListener struct {
	verbs.Listener
	came bool
}

func (l *countingListener) Next(ctx context.Context) (verbs.PassiveEndpoint, error) {
	ep, err := l.Listener.Next(ctx)
	l.came = l.came || err == nil
	return ep, err
}

// checkDescriptors refuses more QPs than the emulator can have sockets for.
func (c *suiteCommand) checkDescriptors(p verbs.Provider) error {
	if p.Name() != "emul" {
		return nil
	}
	const others = 16 // the listener, pollers, timers, and a socket that is being duplicated
	qps := max(c.suite.QPs, 1)
	sockets := 1 + qps
	if c.link.loopback {
		sockets *= 2
	}
	return capacity.CheckDescriptors(fmt.Sprintf("a test with %d QP(s) (-q)", qps), sockets+others)
}

func (c *suiteCommand) play(cmd *cobra.Command, p verbs.Provider, run *suiteRun) error {
	devices, err := c.devicesByNumber(p)
	if err != nil {
		return err
	}
	if devices != nil {
		return c.playByNumber(cmd, devices, run)
	}
	c.suite.Path.UseCM = true
	if err := c.suite.Check(); err != nil {
		return &exitError{exitUsage, err}
	}
	if err := c.checkDescriptors(p); err != nil {
		return err
	}
	return c.link.run(cmd, p,
		func(ctx context.Context, ln verbs.Listener) error {
			return c.serve(ctx, cmd, run, func(ctx context.Context, suite bench.Suite) (bool, error) {
				counting := &countingListener{Listener: ln}
				_, err := suite.Serve(ctx, counting)
				return counting.came, err
			})
		},
		func(ctx context.Context, address string, route verbs.ResolveConfig) error {
			_, err := run.suite.Run(ctx, p, address, route)
			return err
		})
}
