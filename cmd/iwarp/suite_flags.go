package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/goiwarp/iwarp/verbs"
)

var atomicTypes = []string{"FETCH_AND_ADD", "CMP_AND_SWAP"}

func (c *suiteCommand) addFlags(cmd *cobra.Command) {
	const most = math.MaxInt32
	s, fs := &c.suite, cmd.Flags()
	intFlag(fs, &s.Iterations, "iters", "n", 1, most, "messages to measure on each QP (default 1000; write_bw 5000)")
	fs.VarP((*secondsValue)(&s.Duration), "duration", "D", "run for this long, in place of -n")
	fs.VarP((*secondsValue)(&s.Margin), "margin", "f", "with -D, leave this much unmeasured at each end (default: a quarter)")
	intFlag(fs, &s.Warmup, "warmup", "", 0, most, "unmeasured messages before each size (default: a tenth of -n, up to 1000)")
	intFlag(fs, &c.link.tos, "tos", "T", 0, 255, "IP type of service")
	fs.BoolVar(&s.Verify, "verify", false, "check every payload; both ends must be iwarp")
	fs.Func("cpu", "pin the measuring thread to this `processor`; with --loopback, CLIENT,SERVER", func(list string) error {
		cpus, err := intValue{hi: 1023}.parseList(list)
		s.CPUs = append(s.CPUs, cpus...)
		return err
	})
	fs.Func("pin_cores", "keep the measuring thread on these `processors`, such as 0-3,8", func(list string) (err error) {
		c.sharedCPUs, err = parseCPUList(list)
		return err
	})
	fs.Func("numa_node", "keep the measuring thread on this NUMA `node`", func(text string) (err error) {
		node := intValue{p: new(int), hi: 1023}
		if err = node.Set(text); err == nil {
			c.sharedCPUs, err = nodeCPUs(hostFiles, *node.p)
		}
		return err
	})
	fs.BoolVar(&c.ipv6, "ipv6-addr", false, "use the host's IPv6 address; with --loopback, ::1")
	figures := []string{"bandwidth", "message_rate"}
	if c.test.Latency() {
		figures = []string{"latency"}
	}
	choiceFlag(fs, &c.only, "output", "print only this average, one line for each row", figures...)
	fs.BoolVar(&c.cpuColumn, "cpu_util", false, "with -D, add a column for CPU use")
	fs.BoolVarP(&c.version, "version", "V", false, "print the version")
	fs.BoolVar(&c.persistent, "persistent", false, "keep the server up for the next client")
	fs.BoolVar(&c.saveJSON, "out_json", false, "also write the results to a JSON file")
	fs.StringVar(&c.jsonFile, "out_json_file", "perftest_out.json", "the `file` for --out_json, which this implies")

	// Every test has every tuning flag, so that it can refuse one by name.
	tuning := pflag.NewFlagSet("", pflag.ContinueOnError)
	tuning.FuncP("size", "s", "message size in `bytes`, or a list such as 64,4K,1M (default: 2 for latency, 64K for bandwidth)", c.setSizes)
	tuning.BoolVarP(&s.AllSizes, "all", "a", false, "run every size from 2 bytes to 8M")
	intFlag(tuning, &s.TxDepth, "tx-depth", "t", 1, most, "messages in flight on each QP; in tcp_bw, in one write (default 128)")
	intFlag(tuning, &s.RxDepth, "rx-depth", "r", 1, most, "receives posted on each QP (default 512)")
	intFlag(tuning, &s.QPs, "qp", "q", 1, most, "number of QPs (default 1)")
	tuning.BoolVarP(&s.Bidirectional, "bidirectional", "b", false, "send both ways, and report the sum")
	intFlag(tuning, &s.SignalEvery, "cq-mod", "Q", 1, most, "ask for one completion in so many (default 100; 1 above 8K, except with -a or -e)")
	intFlag(tuning, &s.PostList, "post_list", "l", 1, most, "requests in one post (default 1)")
	sizeFlag(tuning, &s.Inline, "inline_size", "I", 0, most, "send messages up to this size inline")
	intFlag(tuning, &s.Outstanding, "outs", "o", 1, most, "Reads or atomics in progress (default: the device's limit)")
	tuning.BoolVarP(&s.Events, "events", "e", false, "block, and do not spin")
	tuning.BoolVar(&s.SRQ, "use-srq", false, "receive through a shared receive queue")
	tuning.FuncP("atomic_type", "A", "`type`: "+strings.Join(atomicTypes, " (the default) or "), func(name string) error {
		if s.CmpSwap = name == "CMP_AND_SWAP"; !s.CmpSwap && name != "FETCH_AND_ADD" {
			return errors.New("it must be FETCH_AND_ADD or CMP_AND_SWAP")
		}
		return nil
	})
	intFlag(tuning, &s.Rate, "rate", "", 1, 1e9, "round trips a second, each timed from when it was due")
	tuning.BoolVarP(&c.unsorted, "report-unsorted", "U", false, "list the samples in the order measured")
	tuning.BoolVarP(&c.sorted, "report-histogram", "H", false, "list the samples in rising order")
	tuning.BoolVar(&s.Gigabits, "report_gbits", false, "print Gb/s in place of MiB/s")
	tuning.BoolVarP(&s.NoPeak, "noPeak", "N", false, "do not measure the peak")
	tuning.BoolVar(&s.Endless, "run_infinitely", false, "run until interrupted, with a row every -D seconds (default 5)")
	positiveFlag(tuning, &c.rateLimit, "rate_limit", "", "send no faster than this `rate`, in --rate_units")
	choiceFlag(tuning, &c.rateUnit, "rate_units", "Gb/s (the default), MiB/s or messages a second", "g", "M", "p")
	choiceFlag(tuning, &c.rateLimiter, "rate_limit_type", "", "SW", "HW", "PP")
	intFlag(tuning, &s.RateLimit.Burst, "burst_size", "", 0, most, "with --rate_limit, messages that leave together (default 1)")
	positiveFlag(tuning, &c.leastBandwidth, "limit_bw", "w", "fail if no row's average reaches this `bandwidth`, in the table's unit")
	positiveFlag(tuning, &c.leastRate, "limit_msgrate", "y", "fail if no row reaches this `rate`, in Mpps")
	tuning.BoolVar(&c.bothDirections, "report-both", false, "with -b, also print each direction")
	tuning.BoolVar(&s.Reversed, "reversed", false, "send from the server to the client")
	tuning.BoolVar(&s.WriteImm, "write_with_imm", false, "have each Write carry immediate data, and take a receive")
	tuning.BoolVar(&s.SendImm, "send_with_imm", false, "have each Send carry immediate data; not on iWARP")
	intFlag(tuning, &c.gapMicroseconds, "latency_gap", "", 0, most, "microseconds to pause before each round trip")
	tuning.BoolVarP(&c.cycles, "report-cycles", "C", false, "print CPU cycles in place of microseconds")
	tuning.StringSliceVarP(&c.counters, "report-counters", "W", nil, "")
	tuning.VisitAll(func(f *pflag.Flag) { f.Hidden = !c.has(f.Name) })
	fs.AddFlagSet(tuning)
	c.addStockFlags(fs)
}

func (c *suiteCommand) setSizes(text string) (err error) {
	if regexp.MustCompile(`^\d{1,3}(,\d{3})*,0\d\d$`).MatchString(text) { // the last part would be octal
		return errors.New("a comma separates sizes, so write one size with none")
	}
	c.suite.Sizes, err = intValue{lo: 1, hi: 1 << 30, size: true}.parseList(text)
	return err
}

func (c *suiteCommand) ignore(flag, why string) {
	c.ignored = append(c.ignored, flag+" is ignored: "+why)
}

// dropOverridden clears the settings that perftest takes and then does not use.
func (c *suiteCommand) dropOverridden() {
	s := &c.suite
	drop := func(given bool, flag, why string, reset func()) {
		if given {
			c.ignore(flag, why)
			reset()
		}
	}
	drop(s.Endless && s.AllSizes, "-a", "--run_infinitely runs one size", func() { s.AllSizes = false })
	drop(s.AllSizes && len(s.Sizes) == 1, "-s", "-a runs every size", func() { s.Sizes = nil })
	timed := s.Duration > 0 || s.Endless
	drop(timed && s.Iterations > 0, "-n", "the test runs by the clock", func() { s.Iterations = 0 })
	drop(timed && (c.sorted || c.unsorted) && c.test.Latency(), "-U or -H", "a test by the clock keeps no list of samples",
		func() { c.sorted, c.unsorted = false, false })
	drop(s.Margin > 0 && (s.Duration == 0 || s.Endless), "-f", "only a run of one duration (-D) has margins", func() { s.Margin = 0 })
	drop(s.SignalEvery > 1 && c.test.Latency(), "-Q", "a latency test signals every request", func() { s.SignalEvery = 0 })
	drop(s.RxDepth > 1 && c.has("write_with_imm") && !s.WriteImm, "-r", "a Write takes no receive", func() { s.RxDepth = 0 })
	drop(c.leastBandwidth+c.leastRate > 0 && c.test.Latency(), "-w or -y", "this is a latency test",
		func() { c.leastBandwidth, c.leastRate = 0, 0 })
	drop(c.rateLimiter == "HW", "--rate_limit_type HW", "the rate is limited in software", func() {})
	c.cpuColumn = c.cpuColumn && timed
}

// settle checks the flags that were given, and completes c.suite from them.
func (c *suiteCommand) settle(fs *pflag.FlagSet) (err error) {
	if err := c.checkStockFlags(fs); err != nil {
		return err
	}
	c.dropOverridden()
	s := &c.suite
	switch {
	case c.rateLimiter == "PP":
		return errors.New("--rate_limit_type PP needs an adapter's raw Ethernet queues; use SW")
	case c.counters != nil && (c.tcp() || c.backend.Name() != "ibv"):
		return errors.New("-W (--report-counters) needs an adapter, whose counters it reads")
	case c.only != "" && c.output.machine():
		return errors.New("give only one of --output, --json, --csv and --benchfmt")
	case c.cycles && !c.test.Latency():
		return fmt.Errorf("a time in cycles (-C) does not apply to %s", c.test)
	case s.CPUs != nil && c.sharedCPUs != nil || fs.Changed("pin_cores") && fs.Changed("numa_node"):
		return errors.New("give only one of --cpu, --pin_cores and --numa_node")
	case fs.Changed("atomic_type") && fs.Lookup("atomic_type").Hidden:
		return fmt.Errorf("an atomic type (-A) does not apply to %s", c.test)
	case fs.Changed("duration") && s.Duration == 0:
		return errors.New("the duration (-D) must be above 0")
	case c.persistent && c.link.role() != "server":
		return errors.New("--persistent is for a server: it takes no host and no --loopback")
	case len(s.CPUs) > 2 || len(s.CPUs) == 2 && !c.link.loopback:
		return errors.New("--cpu takes one processor, or with --loopback two")
	case c.jsonFile == "":
		return errors.New("--out_json_file needs a name")
	}
	if fs.Changed("margin") && s.Margin == 0 {
		s.Margin = verbs.None
	}
	if fs.Changed("warmup") && s.Warmup == 0 {
		s.Warmup = verbs.None
	}
	switch c.rateUnit {
	case "p":
		s.RateLimit.MessagesPerSecond = c.rateLimit
	case "M":
		s.RateLimit.BytesPerSecond = c.rateLimit * mebibyte
	default:
		s.RateLimit.BytesPerSecond = c.rateLimit * gigabit
	}
	if c.cycles && s.Duration == 0 { // as in perftest, a row by the clock stays in microseconds
		if c.megahertz, err = cyclesPerMicrosecond(hostFiles); err != nil {
			return err
		}
	}
	s.Gap = time.Duration(c.gapMicroseconds) * time.Microsecond
	s.KeepSamples = c.unsorted || c.sorted
	c.saveJSON = c.saveJSON || fs.Changed("out_json_file")
	return s.Check()
}
