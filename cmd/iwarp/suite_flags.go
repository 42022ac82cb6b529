package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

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
		for text := range strings.SplitSeq(list, ",") {
			cpu := intValue{p: new(int), hi: 1023}
			if err := cpu.Set(text); err != nil {
				return err
			}
			s.CPUs = append(s.CPUs, *cpu.p)
		}
		return nil
	})
	fs.BoolVar(&c.persistent, "persistent", false, "keep the server up for the next client")
	fs.BoolVar(&c.saveJSON, "out_json", false, "also write the results to a JSON file")
	fs.StringVar(&c.jsonFile, "out_json_file", "perftest_out.json", "the `file` for --out_json, which this implies")

	// Every test has every tuning flag, so that it can refuse one by name.
	tuning := pflag.NewFlagSet("", pflag.ContinueOnError)
	sizeFlag(tuning, &s.Size, "size", "s", 1, 1<<30, "message size (default: 2 for latency, 64K for bandwidth)")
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
	tuning.VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(strings.Fields(c.flags), f.Name) })
	fs.AddFlagSet(tuning)
	c.addPerftestFlags(cmd)
}

// alwaysOn are perftest's switches for what these tests do anyway.
const alwaysOn = "rdma_cm,R com_rdma_cm,z CPU-freq,F cpu_util perform_warm_up mr_per_qp use_old_post_send"

// refusedFlags are perftest's other flags. A name that takes a value ends in "=".
var refusedFlags = []struct{ names, reason string }{
	{"mtu,m= gid-index,x= sl,S= qp-timeout,u= hop_limit,L= dlid= pkey_index= tclass= force-link= ipv6 retry_count=",
		"the connection manager chooses the path from the address; --tos sets the traffic class"},
	{"mcg,g MGID,M= log_dci_streams= log_active_dci_streams=", "only reliable connections are tested"},
	{"dualport,O report-per-port", "a test runs on one port"},
	{"limit_bw,w= limit_msgrate,y=", "use iwarp compare to hold a result to a limit"},
	{"rate_limit= rate_units= rate_limit_type= burst_size= typical_pkt_size= latency_gap=",
		"only latency tests can be paced, with --rate"},
	{"output= report-cycles,C report-both report-counters,W=", "use --json or --csv for other forms of the results"},
	{"run_infinitely", "use -D, and --persistent on the server"},
	{"reversed", "start the client on the end that should send"},
	{"dont_xchg_versions", "the ends always exchange versions"},
	{"version,V", "use iwarp version"},
	{"recv_post_list=", "receives are posted again in the batches in which they complete"},
	{"wait_destroy=", "resources are released as soon as the test ends"},
	{"mmap= mmap-offset= odp use_hugepages use_cuda= use_rocm=", "buffers are ordinary registered memory"},
	{"vector,X= inline_recv= disable_pcie_relaxed aes_xts encrypt_on_tx sig_before aes_block_size= data_enc_keys_number= " +
		"kek_path= credentials_path= data_enc_key_app_path=", "it needs a feature of particular adapters"},
}

const refusal = "refusal" // the annotation that holds a refused flag's reason

// addPerftestFlags adds, hidden, the flags of perftest that change nothing here.
func (c *suiteCommand) addPerftestFlags(cmd *cobra.Command) {
	fs := cmd.Flags()
	add := func(spec string) *pflag.Flag {
		spec, takesValue := strings.CutSuffix(spec, "=")
		name, short, _ := strings.Cut(spec, ",")
		if takesValue {
			fs.StringP(name, short, "", "")
		} else {
			fs.BoolP(name, short, false, "")
		}
		fs.Lookup(name).Hidden = true
		return fs.Lookup(name)
	}
	for spec := range strings.FieldsSeq(alwaysOn + " connection,c=") {
		add(spec)
	}
	for _, group := range refusedFlags {
		for spec := range strings.FieldsSeq(group.names) {
			add(spec).Annotations = map[string][]string{refusal: {group.reason}}
		}
	}
	c.link.addBindFlag(cmd, "source_ip", "", "")
	fs.Lookup("source_ip").Hidden = true
}

// settle checks the flags that were given, and completes c.suite from them.
func (c *suiteCommand) settle(fs *pflag.FlagSet) (err error) {
	fs.Visit(func(f *pflag.Flag) {
		if reason := f.Annotations[refusal]; reason != nil && err == nil {
			name := "--" + f.Name
			if f.Shorthand != "" {
				name = "-" + f.Shorthand + " (" + name + ")"
			}
			err = fmt.Errorf("perftest's %s does not apply here: %s", name, reason[0])
		}
	})
	s, kind := &c.suite, fs.Lookup("connection").Value.String()
	switch {
	case err != nil:
		return err
	case fs.Changed("connection") && kind != "RC":
		return fmt.Errorf("-c (--connection) must be RC, not %q: only reliable connections are tested", kind)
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
	s.KeepSamples = c.unsorted || c.sorted
	c.saveJSON = c.saveJSON || fs.Changed("out_json_file")
	return s.Check()
}
