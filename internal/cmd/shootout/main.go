// Command shootout measures iwarp against UCX, libfabric and bare TCP on this
// machine, and says which of the project's speed targets are met.
//
//	go run ./internal/cmd/shootout                 two processes on loopback
//	go run ./internal/cmd/shootout -mode netns     two network namespaces, MTU 1500
//	go run ./internal/cmd/shootout -mode lab       beside siw and Soft-RoCE, in the lab's guests
//	go run ./internal/cmd/shootout -mode device    on the RDMA device that has $RDMA_ADDR
//
// Every contender runs once in each round, so that a change in the machine's speed
// reaches all alike, and a row's ratio is the median of the rounds' ratios. It needs Linux,
// and Debian's ucx-utils, libfabric-bin, sockperf, iperf3 and perftest. The rows
// "*exec*" and "rxe-*" also need what "iwarp exec --build" does. The rows "stream-*" need
// nothing: their two ends are this program.
//
// It prints Markdown. The exit status is 1 if a target was missed or a contender
// failed, and 2 for a bad command line.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/bench"
)

const module = "github.com/goiwarp/iwarp"

type options struct {
	mode   string
	rounds int
	time   time.Duration
	rows   string
	iwarp  string
	list   bool
	guest  bool
	libdir string
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == connCommand {
		if err := runConn(os.Stdout, os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "shootout:", err)
			os.Exit(1)
		}
		return
	}
	var o options
	flag.StringVar(&o.mode, "mode", "host", "where to measure: host, netns, lab or device")
	flag.IntVar(&o.rounds, "rounds", 9, "how many times each contender runs")
	flag.DurationVar(&o.time, "time", 750*time.Millisecond, "time measured in each run; some tools round it up to seconds")
	flag.StringVar(&o.rows, "rows", "", "run only the rows whose name matches this `regexp`")
	flag.StringVar(&o.iwarp, "iwarp", "", "the iwarp command to measure (default: build it from this module)")
	flag.BoolVar(&o.list, "list", false, "list the rows, and run nothing")
	flag.BoolVar(&o.guest, "guest", false, "with -mode device: the processor is emulated, so judge no target")
	flag.StringVar(&o.libdir, "libdir", "", "a `folder` that has the C library (default: build it in a temporary one)")
	flag.Parse()
	rows, err := o.choose()
	if err == nil && flag.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "shootout:", err)
		os.Exit(2)
	}
	if o.list {
		for _, r := range rows {
			fmt.Printf("%-18s %s\n", r.name, r.work)
		}
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = o.run(ctx, rows)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "shootout:", err)
		os.Exit(1)
	}
}

// choose checks the options and returns the rows that they select.
func (o *options) choose() ([]row, error) {
	build := map[string]func() []row{"host": hostRows, "netns": namespaceRows, "lab": labRows, "device": deviceRows}[o.mode]
	if o.mode == "device" && o.guest {
		build = labRows
	}
	filter, err := regexp.Compile(o.rows)
	switch {
	case build == nil:
		return nil, fmt.Errorf("-mode is %q, but must be host, netns, lab or device", o.mode)
	case o.rounds < 1 || o.time < 10*time.Millisecond:
		return nil, errors.New("-rounds must be at least 1, and -time at least 10ms")
	case err != nil:
		return nil, fmt.Errorf("-rows: %w", err)
	}
	rows := slices.DeleteFunc(build(), func(r row) bool { return !filter.MatchString(r.name) })
	if len(rows) == 0 {
		return nil, fmt.Errorf("no row matches -rows %q; -list shows them", o.rows)
	}
	return rows, nil
}

func (o *options) run(ctx context.Context, rows []row) error {
	if runtime.GOOS != "linux" {
		return errors.New("the other contenders need Linux")
	}
	dir, err := os.MkdirTemp("", "shootout")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := o.build(ctx, dir); err != nil {
		return err
	}
	a := &arena{iwarp: o.iwarp, dir: cmp.Or(o.libdir, dir), built: o.libdir != "", time: o.time, address: "127.0.0.1"}
	switch o.mode {
	case "lab":
		return o.runInLab(ctx, a, rows)
	case "device":
		err = a.useDevice(os.Getenv("RDMA_ADDR"))
	case "netns":
		defer a.close()
		err = a.useNamespaces(ctx)
	}
	if err != nil {
		return err
	}
	began := time.Now()
	if err := compete(ctx, a, contenders(rows), o.rounds, os.Stderr); err != nil {
		return err
	}
	host := bench.NewReport("", "").Host
	fmt.Printf("Medians of the figures and of the ratios in %d interleaved rounds of %v, mode %s, in %.0f s. %s, %d CPUs, Linux %s, %s.\n\n",
		o.rounds, o.time, o.mode, time.Since(began).Seconds(), host.CPU, host.CPUs, host.Kernel, host.Go)
	return printResults(os.Stdout, rows)
}

// build makes the command, unless one was given.
func (o *options) build(ctx context.Context, dir string) (err error) {
	if o.iwarp != "" {
		if o.iwarp, err = exec.LookPath(o.iwarp); err == nil {
			o.iwarp, err = filepath.Abs(o.iwarp)
		}
		return err
	}
	o.iwarp = filepath.Join(dir, "iwarp")
	args := []string{"go", "build", "-o", o.iwarp}
	if o.mode == "lab" || o.mode == "device" {
		args = append(args, "-tags", "ibverbs")
	}
	if _, err := output(ctx, append(args, module+"/cmd/iwarp")...); err != nil {
		return fmt.Errorf("run this in a clone, or give -iwarp: %w", err)
	}
	return nil
}

// runInLab boots a guest for each kind of device that the rows need.
func (o *options) runInLab(ctx context.Context, a *arena, rows []row) error {
	var onSiw, onRxe []row
	for _, r := range rows {
		if strings.HasPrefix(r.name, rxePrefix) {
			onRxe = append(onRxe, r)
		} else {
			onSiw = append(onSiw, r)
		}
	}
	if onSiw != nil {
		if err := o.runInGuest(ctx, a, onSiw); err != nil {
			return err
		}
	}
	if onRxe == nil {
		return nil
	}
	// The guest would take long to build the C library.
	if err := a.buildLibrary(ctx); err != nil {
		return err
	}
	// Each at its best: Soft-RoCE with packets of 4096 bytes, and loopback as users have it.
	return o.runInGuest(ctx, a, onRxe, "--rxe", "--mtu", "4200", "--offload")
}

// runInGuest runs this program again, in the lab.
func (o *options) runInGuest(ctx context.Context, a *arena, rows []row, labFlags ...string) error {
	root, err := output(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	limit := time.Minute + time.Duration(o.rounds*len(contenders(rows)))*(15*time.Second+2*o.time)
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	lab := exec.CommandContext(ctx, filepath.Join(strings.TrimSpace(root), "testdata", "lab", "lab"),
		slices.Concat([]string{"run"}, labFlags, []string{
			"--timeout", strconv.Itoa(int(limit.Seconds())), "--", self, "-mode", "device", "-guest", "-iwarp", o.iwarp, "-libdir", a.dir,
			"-rounds", strconv.Itoa(o.rounds), "-time", o.time.String(), "-rows", "^(" + strings.Join(names, "|") + ")$",
		})...)
	lab.Stdout, lab.Stderr = os.Stdout, os.Stderr
	if err := lab.Run(); err != nil {
		return fmt.Errorf("in the lab: %w", err)
	}
	return nil
}

// compete runs the rounds. A contender that fails is out, with its error.
func compete(ctx context.Context, a *arena, all []*contender, rounds int, log io.Writer) error {
	for round := range rounds {
		fmt.Fprintf(log, "round %d of %d\n", round+1, rounds)
		for _, c := range all {
			if c.err != nil {
				continue
			}
			sample, err := c.run(ctx, a)
			for again := 0; again < 3 && errors.Is(err, errNoFigure); again++ {
				fmt.Fprintf(log, "%s gave no figure, and runs again\n", c.name)
				sample, err = c.run(ctx, a)
			}
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
			if c.err = err; err != nil {
				fmt.Fprintf(log, "%s failed: %v\n", c.name, err)
				continue
			}
			c.samples = append(c.samples, sample)
		}
		slices.Reverse(all) // so that none always follows the same neighbour
	}
	return nil
}
