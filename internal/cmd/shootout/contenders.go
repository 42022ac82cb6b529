package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goiwarp/iwarp/bench"
)

// A metric is something that a run measures.
type metric struct {
	name, unit string
	scale      float64 // of the unit, in what a sample holds
	higherWins bool
}

var (
	median    = metric{"median", "µs", 1, false}
	mean      = metric{"mean", "µs", 1, false}
	p99       = metric{"p99", "µs", 1, false}
	rate      = metric{"rate", "M/s", 1e6, true}
	bandwidth = metric{"bandwidth", "MiB/s", 1 << 20, true}
	allocs    = metric{"allocations", "a call", 1, false}
	memory    = metric{"resident memory", "KiB", 1 << 10, false}
)

// A sample is what one run gave: microseconds, messages or bytes a second,
// allocations, and bytes.
type sample map[metric]float64

// A contender is a tool with its settings.
type contender struct {
	name string
	run  func(context.Context, *arena) (sample, error)

	samples []sample
	err     error
}

func words(format string, args ...any) []string { return strings.Fields(fmt.Sprintf(format, args...)) }

func wholeSeconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }

// margin is unmeasured, as are sockperf's first 0.4 s and UCX's first tenth. Linux
// often starts both ends on one processor, and takes a while to part them.
const margin = 200 * time.Millisecond

// ours runs "iwarp args" by the clock.
func ours(args string) *contender {
	return oursFor(args, func(a *arena) string {
		return fmt.Sprintf("-D %g -f %g", (a.time + 2*margin).Seconds(), margin.Seconds())
	})
}

func oursFor(args string, timing func(*arena) string) *contender {
	return &contender{name: "iwarp " + args, run: func(ctx context.Context, a *arena) (sample, error) {
		command := append([]string{a.iwarp}, words("%s %s -p {port} --json", args, timing(a))...)
		server := slices.Concat(command, words("--bind {addr}"))
		if strings.HasPrefix(args, "pingpong") {
			server = append(server, "-T", "0")
		}
		out, err := a.pair(ctx, server, append(command, "{addr}"))
		if err != nil {
			return nil, err
		}
		return parseOurs(out)
	}}
}

func parseOurs(out string) (sample, error) {
	var report bench.Report
	if err := json.Unmarshal([]byte(out), &report); err != nil || len(report.Results) != 1 {
		return nil, fmt.Errorf("not a report with one result: %s", out)
	}
	res := report.Results[0]
	if l := res.Latency; l != nil {
		return sample{median: l.P50, mean: l.Mean, p99: l.P99}, nil
	}
	return sample{rate: res.MessagesPerSecond, bandwidth: res.BytesPerSecond}, nil
}

// errNoFigure is a table with 0 or inf in it. perftest prints one, and succeeds,
// when a moment's disturbance spoils the calibration of its clock.
var errNoFigure = errors.New("no figure")

// numbers returns what the groups of pattern match, all of which must be positive.
func numbers(out, pattern string) ([]float64, error) {
	match := regexp.MustCompile(pattern).FindStringSubmatch(out)
	if match == nil {
		return nil, fmt.Errorf("no result in its output:\n%s", out)
	}
	var values []float64
	for _, text := range match[1:] {
		v, err := strconv.ParseFloat(text, 64)
		if err != nil || !(v > 0) || math.IsInf(v, 0) {
			return nil, fmt.Errorf("%w, but %q, in its output:\n%s", errNoFigure, text, out)
		}
		values = append(values, v)
	}
	return values, nil
}

// counted is for a tool that takes a number of iterations and no time. Its first
// run goes by a guess of the iterations in a second, and each later one by the
// run before.
func counted(name string, guess float64, command func(a *arena, n int) (server, client []string),
	parse func(out string) (sample, error),
) *contender {
	return &contender{name: name, run: func(ctx context.Context, a *arena) (sample, error) {
		server, client := command(a, max(int(guess*a.time.Seconds()), 100))
		out, err := a.pair(ctx, server, client)
		if err != nil {
			return nil, err
		}
		s, err := parse(out)
		if err != nil {
			return nil, err
		}
		if guess = s[rate]; s[mean] > 0 {
			guess = 1e6 / (2 * s[mean])
		}
		return s, nil
	}}
}

func ucx(test string, size int, guess float64) *contender {
	const tool = "env UCX_TLS=tcp UCX_NET_DEVICES=lo ucx_perftest -p {port}"
	return counted(fmt.Sprintf("UCX %s -s %d", test, size), guess,
		func(_ *arena, n int) (server, client []string) {
			return words(tool), words(tool+" {addr} -t %s -s %d -n %d -w %d -f -v", test, size, n, n/10)
		},
		func(out string) (sample, error) { return parseUCX(out, test == "tag_lat") })
}

// parseUCX reads the figures over the whole run, not those of its last interval.
func parseUCX(out string, latency bool) (sample, error) {
	v, err := numbers(out, `overall_mr\s+\d+,[^,]*,[^,]*,([^,]+),[^,]*,([^,]+),[^,]*,(\d+)`)
	switch {
	case err != nil:
		return nil, err
	case latency:
		return sample{mean: v[0]}, nil
	}
	return sample{bandwidth: v[1] * (1 << 20), rate: v[2]}, nil
}

func libfabric() *contender {
	const tool = "fi_pingpong -p tcp -e msg -d lo -S 64 -I %d"
	return counted("libfabric fi_pingpong -S 64", 60e3,
		func(_ *arena, n int) (server, client []string) {
			return words(tool+" -B {port}", n), words(tool+" -P {port} {addr}", n)
		}, parseLibfabric)
}

func parseLibfabric(out string) (sample, error) {
	v, err := numbers(out, `usec/xfer +Mxfers/sec\s+(?:\S+ +){6}(\S+)`)
	if err != nil {
		return nil, err
	}
	return sample{mean: v[0]}, nil
}

// timed is for a tool that takes whole seconds, as %d in its client's command.
func timed(name, server, client string, parse func(out string) (sample, error)) *contender {
	return &contender{name: name, run: func(ctx context.Context, a *arena) (sample, error) {
		out, err := a.pair(ctx, strings.Fields(server), words(client, wholeSeconds(a.time)))
		if err != nil {
			return nil, err
		}
		return parse(out)
	}}
}

func sockperf() *contender {
	const where = " --tcp --nonblocked -i {addr} -p {port}"
	return timed("sockperf --nonblocked -m 64", "sockperf server"+where, "sockperf ping-pong -m 64 -t %d"+where, parseSockperf)
}

func parseSockperf(out string) (sample, error) {
	v, err := numbers(out, `(?s)Latency is (\S+) usec.*percentile 99\.000 = +(\S+).*percentile 50\.000 = +(\S+)`)
	if err != nil {
		return nil, err
	}
	return sample{mean: v[0], p99: v[1], median: v[2]}, nil
}

func iperf3() *contender {
	return timed("iperf3", "iperf3 -s -1 -B {addr} -p {port}", "iperf3 -c {addr} -p {port} -t %d -J", parseIperf3)
}

func parseIperf3(out string) (sample, error) {
	var report struct {
		End struct {
			Received struct {
				Bits float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	if err := json.Unmarshal([]byte(out), &report); err != nil || report.End.Received.Bits <= 0 {
		return nil, errors.New("no result in its output:\n" + out)
	}
	return sample{bandwidth: report.End.Received.Bits / 8}, nil
}

// A stock is a way to run perftest.
type stock struct {
	cm       bool   // with -R
	emulated bool   // on the emulator, through the C library
	options  string // the emulator's
}

// commands gives both ends of a program with its flags.
func (s stock) commands(a *arena, program, flags string) (server, client []string) {
	if s.emulated {
		server = append([]string{a.iwarp, "exec", "--libdir", a.dir}, strings.Fields(s.options)...)
	}
	server = append(server, words("%s -F %s -p {port}", s.program(program), flags)...)
	return server, append(slices.Clone(server), "{addr}")
}

func (s stock) program(name string) string {
	if s.cm {
		return name + " -R"
	}
	return name
}

// finish names c. On the emulator, its first run builds the C library.
func (s stock) finish(c *contender) *contender {
	if !s.emulated {
		return c
	}
	c.name = strings.Join(words("iwarp exec %s -- %s", s.options, c.name), " ")
	measure := c.run
	c.run = func(ctx context.Context, a *arena) (sample, error) {
		if err := a.buildLibrary(ctx); err != nil {
			return nil, err
		}
		return measure(ctx, a)
	}
	return c
}

// latency starts from a guess of the round trips in a second.
func (s stock) latency(guess float64) *contender {
	return s.finish(counted(s.program("ib_send_lat")+" -s 64", guess, func(a *arena, n int) (server, client []string) {
		return s.commands(a, "ib_send_lat", fmt.Sprint("-s 64 -n ", n))
	}, parsePerftestLatency))
}

func parsePerftestLatency(out string) (sample, error) {
	v, err := numbers(out, `99\.9% percentile\[usec\]\s+(?:\S+\s+){4}(\S+)\s+(\S+)`)
	if err != nil {
		return nil, err
	}
	return sample{median: v[0], mean: v[1]}, nil
}

// withMargins times a run so that perftest, which counts what TCP has merely
// taken, starts and stops measuring with its socket equally full.
func withMargins(a *arena) string { return fmt.Sprintf("-D %d -f 1", wholeSeconds(a.time)+2) }

func (s stock) bandwidth() *contender {
	return s.finish(&contender{name: s.program("ib_write_bw"), run: func(ctx context.Context, a *arena) (sample, error) {
		server, client := s.commands(a, "ib_write_bw", withMargins(a))
		out, err := a.pair(ctx, server, client)
		if err != nil {
			return nil, err
		}
		return parsePerftestBandwidth(out, wholeSeconds(a.time))
	}})
}

// parsePerftestBandwidth goes by the messages between the margins. perftest's own
// figure needs a clock that it can seldom calibrate on an emulated processor.
func parsePerftestBandwidth(out string, seconds int) (sample, error) {
	v, err := numbers(out, `MsgRate\[Mpps\]\s+(\d+)\s+(\d+)`)
	if err != nil {
		return nil, err
	}
	return sample{bandwidth: v[0] * v[1] / float64(seconds)}, nil
}
