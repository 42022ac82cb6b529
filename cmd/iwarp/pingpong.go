package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/cmd/internal/backend"
	"github.com/goiwarp/iwarp/verbs"
)

func init() { register(newPingPongCommand) }

type pingPongCommand struct {
	cfg                      bench.PingPongConfig
	verbose, abort, myServer bool
	link                     link
	output                   output
	backend                  backend.Options
}

func newPingPongCommand() *cobra.Command {
	c := &pingPongCommand{cfg: bench.PingPongConfig{Size: 1, Burst: 1, Duration: 10 * time.Second}}
	cmd := &cobra.Command{
		Use:     "pingpong [flags] [host]",
		GroupID: groupBenchmarks,
		Short:   "Send/Receive latency, as the classic C ping-pong measures it",
		Long: `Measure Send/Receive latency. With no host this is the server. The other end may be
the classic C ping-pong. Give both ends the same -s, -t, -n and --verify.`,
		Example: `  iwarp pingpong --loopback -T 2       # both ends in this process
  iwarp pingpong -P -s 64              # the server
  iwarp pingpong -P -s 64 127.0.0.1    # its client`,
		RunE: c.run,
	}
	fs := cmd.Flags()
	sizeFlag(fs, &c.cfg.Size, "size", "s", 0, bench.MaxPingPongSize, "message size")
	intFlag(fs, &c.cfg.Burst, "tx-depth", "t", 1, bench.MaxPingPongBurst, "messages in a burst")
	fs.VarP((*secondsValue)(&c.cfg.Duration), "time", "T", "how long to run; 0 is until interrupted")
	fs.BoolVarP(&c.cfg.Poll, "poll", "P", false, "spin on the completion queue, and do not wait on it")
	fs.BoolVarP(&c.cfg.Inline, "inline", "I", false, "send inline if the size is at most 64")
	fs.BoolVarP(&c.cfg.ClientFirst, "nortr", "n", false, "the client sends first, and not the server")
	fs.BoolVar(&c.cfg.Verify, "verify", false, "check every payload; both ends must be iwarp")
	fs.BoolVarP(&c.verbose, "verbose", "v", false, "print both ends' PSN, RKey and VAddr, and the final counts")
	fs.BoolVarP(&c.abort, "abortmode", "A", false, "at the end, exit 1 with no report and no orderly close")
	fs.BoolVar(&c.myServer, "myserver", false, "print SERVER READY once listening")
	c.link.addFlags(cmd, 18515)
	c.link.addDeviceFlags(cmd)
	c.output.addFlags(cmd)
	c.backend.AddFlags(fs)
	return cmd
}

func (c *pingPongCommand) run(cmd *cobra.Command, args []string) error {
	if err := c.link.setHost(cmd, args); err != nil {
		return err
	}
	if err := c.cfg.Check(); err != nil {
		return &exitError{exitUsage, err}
	}
	report := newReport("pingpong", &c.backend, &c.link, map[string]any{
		"size": c.cfg.Size, "tx_depth": c.cfg.Burst, "duration_seconds": c.cfg.Duration.Seconds(), "poll": c.cfg.Poll,
		"inline": c.cfg.Inline, "client_first": c.cfg.ClientFirst, "verify": c.cfg.Verify,
	})
	text := c.output.text(cmd)
	var res bench.PingPongResult
	err := withProvider(cmd, &c.backend, func(p verbs.Provider) (err error) {
		res, err = c.play(cmd, p, text)
		return err
	})
	if exit := (*exitError)(nil); errors.As(err, &exit) {
		return err
	}

	noteConnection(report, verbs.DeviceAttr{Name: res.Device, Transport: res.Transport}, res.Info)
	if res.Device != "" {
		report.Results = append(report.Results, res.Result)
	}
	if report.Interrupted = interrupted(cmd, err) || err == nil && res.Early; err != nil && !report.Interrupted {
		recordFailure(cmd, report, err)
	}
	if c.verbose && res.Device != "" {
		fmt.Fprintf(text, "scnt %d ccnt %d rcnt %d\n", res.SendsPosted, res.SendsCompleted, res.Received)
	}
	if c.link.role() != "server" && !c.output.machine() && res.Iterations > 0 {
		printPingPong(text, report)
	}
	if c.link.role() == "client" && err == nil && res.Early && cmd.Context().Err() == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "The server ended the run after %.1f s; for a longer one, give it -T 0.\n", res.Seconds)
	}
	return errors.Join(err, c.output.write(cmd, report))
}

// play returns the result of the end that reports: with --loopback, the client.
func (c *pingPongCommand) play(cmd *cobra.Command, p verbs.Provider, text io.Writer) (res bench.PingPongResult, err error) {
	cfg := c.cfg
	if c.verbose {
		cfg.OnConnect = func(local, remote bench.PingPongAddress) {
			const format = "  %-15s PSN %#04x RKey %#06x VAddr %#014x\n"
			fmt.Fprintf(text, format, "local address:", local.PSN, uint32(local.Remote.RKey), uint64(local.Remote.Addr))
			fmt.Fprintf(text, format, "remote address:", remote.PSN, uint32(remote.Remote.RKey), uint64(remote.Remote.Addr))
		}
	}
	if c.abort {
		cfg.OnEnd = func() { os.Exit(exitFailed) }
	}
	err = c.link.run(cmd, p,
		func(ctx context.Context, ln verbs.Listener) (err error) {
			if c.myServer {
				fmt.Fprintln(text, "SERVER READY")
			}
			if !c.link.loopback {
				res, err = bench.ServePingPong(ctx, ln, cfg)
				return err
			}
			quiet := c.cfg
			quiet.Duration = 0 // the client keeps the time
			_, err = bench.ServePingPong(ctx, ln, quiet)
			return err
		},
		func(ctx context.Context, address string, route verbs.ResolveConfig) (err error) {
			res, err = bench.PingPong(ctx, p, address, route, cfg)
			return err
		})
	return res, err
}

// printPingPong prints the C program's three lines, which scripts parse, and then ours.
func printPingPong(w io.Writer, report *bench.Report) {
	res := report.Results[0]
	elapsed := time.Duration(res.Seconds * float64(time.Second))
	fmt.Fprintf(w, "Bytes %d elapsed sec %d usec %d\n",
		2*int64(res.Size)*res.Iterations, int64(elapsed/time.Second), (elapsed % time.Second).Microseconds())
	fmt.Fprintf(w, "Average transfer rate: %.6g messages/sec\n", res.MessagesPerSecond)
	fmt.Fprintf(w, "RTT/2 = %.6g us\n", 1e6/2/res.MessagesPerSecond)
	fmt.Fprintf(w, "Half round trip (us): %s\n", latencySummary(res.Latency))
	fmt.Fprintf(w, "Backend: %s, device %s\n", describeBackend(report), printable(report.Device))
}

func latencySummary(l *bench.Latency) string {
	return fmt.Sprintf("min %.2f  median %.2f  p99 %.2f  p99.9 %.2f  max %.2f", l.Min, l.P50, l.P99, l.P999, l.Max)
}
