package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/verbs"
)

// A Test is one of the tests that a [Suite] can run.
type Test string

// perftest's eight tests, and two on plain TCP to compare them with.
const (
	SendLat   Test = "send_lat"
	WriteLat  Test = "write_lat"
	ReadLat   Test = "read_lat"
	AtomicLat Test = "atomic_lat"
	SendBW    Test = "send_bw"
	WriteBW   Test = "write_bw"
	ReadBW    Test = "read_bw"
	AtomicBW  Test = "atomic_bw"
	TCPLat    Test = "tcp_lat"
	TCPBW     Test = "tcp_bw"
)

// Latency reports whether t measures latency, and not bandwidth.
func (t Test) Latency() bool { return strings.HasSuffix(string(t), "_lat") }

func (t Test) tcp() bool     { return t == TCPLat || t == TCPBW }
func (t Test) sends() bool   { return t == SendLat || t == SendBW }
func (t Test) writes() bool  { return t == WriteLat || t == WriteBW }
func (t Test) atomic() bool  { return t == AtomicLat || t == AtomicBW }
func (t Test) fetches() bool { return t == ReadLat || t == ReadBW || t.atomic() }

// A Suite is one end of a test. Only Test must be set: zero is perftest's
// default everywhere else, and the comments name perftest's flags. Both ends
// need the same values, down to SendImm.
//
// The peer may be another Suite or perftest itself.
type Suite struct {
	Test Test
	// Size (-s) is the bytes in a message. AllSizes (-a) runs 2, 4 and so on to 8 MiB.
	Size     int
	AllSizes bool
	// Sizes (-s with a list) runs each of these, in rising order. The peer must be a Suite.
	Sizes []int
	// Iterations (-n) is the messages measured on each QP.
	Iterations int
	// Duration (-D) runs by the clock instead. The first and last Margin (-f) of it
	// are not measured; verbs.None asks for no margin.
	Duration, Margin time.Duration
	// Warmup is the messages that go unmeasured before each size: a tenth of
	// Iterations by default, and at most 1000. A run by the clock warms up in its
	// margin, or else for a tenth of its time, up to 100 ms. verbs.None asks for none.
	Warmup int
	// TxDepth (-t) and RxDepth (-r) are the depths of each QP's queues. In TCPBW,
	// TxDepth is the most messages that share a write.
	TxDepth, RxDepth int
	QPs              int  // -q
	Bidirectional    bool // -b
	SignalEvery      int  // -Q
	PostList         int  // -l: requests in one post
	Inline           int  // -I: the longest message to send inline
	Outstanding      int  // -o: Reads or atomics in progress
	SRQ              bool // --use-srq
	CmpSwap          bool // -A CMP_AND_SWAP, in place of FetchAdd
	// Verify checks every payload, which takes time. The peer must be a Suite.
	Verify bool
	// Rate paces a latency test at so many round trips a second. Each is timed from
	// when it was due, so a stall counts against every message that it delays.
	Rate int
	// Endless (--run_infinitely) runs a bandwidth test until the client's context ends,
	// and gives a result for each Duration, which is 5 s by default.
	Endless bool
	// Reversed (--reversed) has the server send and measure. WriteImm (--write_with_imm)
	// has each Write take a receive, as a Send does. For both, the peer must be a Suite.
	Reversed, WriteImm bool
	// SendImm (--send_with_imm) has each Send carry immediate data, which iWARP cannot.
	SendImm bool

	// Gap (--latency_gap) is a pause before each round trip, which no sample includes.
	Gap time.Duration
	// RateLimit (--rate_limit) slows the sender of a bandwidth test.
	RateLimit RateLimit
	// Path is what perftest's flags say of the path between the ends.
	Path Path
	// Events (-e) blocks where the test would spin.
	Events bool
	// NoPeak (-N) leaves out the probes that measure peak bandwidth.
	NoPeak bool
	// KeepSamples (-U, -H) fills in Result.Samples.
	KeepSamples bool
	// Gigabits (--report_gbits) says in which unit a perftest peer reports.
	Gigabits bool
	// CPUs, if any, are the processors that the measuring thread may run on.
	CPUs []int

	// OnStart is called once the ends have agreed, OnProgress twice a second while a
	// size runs, and OnResult after each size. Any may be nil. No two calls overlap.
	OnStart    func(Setup)
	OnProgress func(size int, fraction float64)
	OnResult   func(Result)
}

// A RateLimit bounds what one end sends, over all its QPs. Set at most one of the rates.
type RateLimit struct {
	BytesPerSecond, MessagesPerSecond float64
	// Burst (--burst_size) is how many messages leave together on each QP. The default is 1.
	Burst int
}

// Setup describes a test that is about to run.
type Setup struct {
	// Suite has its defaults filled in.
	Suite Suite
	// Perftest is the peer's version, if it is perftest.
	Perftest      string
	Local, Remote string
	// Device and Info are zero in the TCP tests.
	Device verbs.DeviceAttr
	Info   verbs.ConnInfo
	// MTU is the path's, and GID this end's. They are zero unless the QPs connect by number.
	MTU int
	GID verbs.GIDEntry
}

const (
	largestSweepSize = 1 << 23
	maxSuiteSize     = 1 << 30
	maxSuiteDepth    = 1 << 20
	maxKeptSamples   = 1 << 26
	atomicSize       = 8
	// verifyBudget bounds the buffers of one queue when each message needs its own.
	verifyBudget = 64 << 20
	largestMTU   = 4096
	// unreliableRxDepth bounds the default depth where a missing receive loses a message.
	unreliableRxDepth = 8192
)

// Check reports what is wrong with the settings, as running them would. The
// error matches [verbs.ErrInvalid].
func (s Suite) Check() error {
	if _, err := s.resolve(); err != nil {
		return errkind.Invalid(err)
	}
	return nil
}

// resolve checks the settings and fills in the defaults. Afterwards zero means
// zero, except in Outstanding, which the device decides.
func (s Suite) resolve() (Suite, error) {
	t := s.Test
	if !t.tcp() && !t.sends() && !t.writes() && !t.fetches() {
		return s, fmt.Errorf("there is no test %q", t)
	}
	if err := cmp.Or(s.checkRanges(), s.checkApplies(), s.RateLimit.check(), s.Path.check()); err != nil {
		return s, err
	}
	s.Sizes = slices.Compact(slices.Sorted(slices.Values(s.Sizes)))
	switch {
	case t.atomic():
		s.Size, s.Sizes = atomicSize, nil
	case len(s.Sizes) == 1:
		s.Size, s.Sizes = s.Sizes[0], nil
	case len(s.Sizes) > 1:
		s.Size = slices.Max(s.Sizes)
	case s.AllSizes:
		s.Size = largestSweepSize
	case t.Latency():
		s.Size = cmp.Or(s.Size, 2)
	case s.Path.qpType() == verbs.UD:
		s.Size = cmp.Or(s.Size, largestMTU)
	default:
		s.Size = cmp.Or(s.Size, 64<<10)
	}
	if s.Endless {
		s.Duration, s.Margin, s.Warmup = cmp.Or(s.Duration, 5*time.Second), verbs.None, verbs.None
	}
	if s.Duration > 0 {
		s.Margin = max(cmp.Or(s.Margin, (s.Duration/4).Truncate(time.Second)), 0)
	} else {
		if t == WriteBW {
			s.Iterations = cmp.Or(s.Iterations, 5000)
		}
		s.Iterations = cmp.Or(s.Iterations, 1000)
		s.Warmup = max(cmp.Or(s.Warmup, min(s.Iterations/10, 1000)), 0)
	}
	if t.Latency() {
		s.TxDepth = cmp.Or(s.TxDepth, 1)
	}
	s.TxDepth, s.QPs, s.PostList = cmp.Or(s.TxDepth, 128), cmp.Or(s.QPs, 1), cmp.Or(s.PostList, 1)
	if s.receives() && !t.Latency() && s.Path.qpType() != verbs.RC {
		s.RxDepth = cmp.Or(s.RxDepth, min(max(s.Iterations, 512), unreliableRxDepth))
	}
	if s.receives() {
		// With one receive, there would be none while the answer is on its way.
		s.RxDepth = max(cmp.Or(s.RxDepth, 512), 2)
	}
	if s.Verify {
		fit := max(verifyBudget/s.Size, 1)
		s.TxDepth, s.RxDepth, s.SignalEvery = min(s.TxDepth, fit), min(s.RxDepth, max(fit, 2)), 1
	}
	if s.sizes()[0] > 8192 && !s.AllSizes && !s.Events {
		s.SignalEvery = cmp.Or(s.SignalEvery, 1)
	}
	s.SignalEvery = min(cmp.Or(s.SignalEvery, 100), s.TxDepth)
	s.Events = s.Events || t.tcp() && !sock.CanDup

	switch {
	case s.Duration > 0 && s.Margin >= s.Duration-s.Margin:
		return s, fmt.Errorf("two margins (-f) of %v leave nothing of a duration (-D) of %v", s.Margin, s.Duration)
	case s.PostList > s.TxDepth:
		return s, fmt.Errorf("the post list (-l) of %d is longer than the send queue (-t) of %d", s.PostList, s.TxDepth)
	case s.receives() && s.PostList > s.RxDepth/2:
		return s, fmt.Errorf("the post list (-l) of %d is over half the receive queue (-r) of %d", s.PostList, s.RxDepth)
	case s.KeepSamples && s.Iterations > maxKeptSamples:
		return s, fmt.Errorf("a list of samples (-U, -H) can hold %d iterations (-n), not %d", maxKeptSamples, s.Iterations)
	}
	return s, nil
}

// receives reports whether each message takes a receive.
func (s *Suite) receives() bool { return s.Test.sends() || s.WriteImm }

func (s *Suite) sizes() []int {
	if len(s.Sizes) > 0 {
		return s.Sizes
	}
	if !s.AllSizes {
		return []int{s.Size}
	}
	var sizes []int
	for size := 2; size <= largestSweepSize; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

func (s *Suite) opcode() verbs.Opcode {
	switch t := s.Test; {
	case s.WriteImm:
		return verbs.OpWriteImm
	case s.SendImm:
		return verbs.OpSendImm
	case t.writes():
		return verbs.OpWrite
	case s.CmpSwap:
		return verbs.OpCmpSwap
	case t.atomic():
		return verbs.OpFetchAdd
	case t.fetches():
		return verbs.OpRead
	}
	return verbs.OpSend
}

// A term is a setting on which two ends must agree.
type term struct {
	key, flag string
	applies   bool
	value     any
}

func (s *Suite) terms() []term {
	t, timed := s.Test, s.Duration > 0
	stream := !t.Latency() && !t.tcp()
	return []term{
		{"all_sizes", "-a", s.AllSizes, s.AllSizes},
		{"size", "-s", !s.AllSizes && s.Sizes == nil, s.Size},
		{"sizes", "-s", s.Sizes != nil, strings.Trim(settingText(s.Sizes), "[]")},
		{"duration_seconds", "-D", timed, s.Duration.Seconds()},
		{"margin_seconds", "-f", timed, s.Margin.Seconds()},
		{"iterations", "-n", !timed, s.Iterations},
		{"warmup", "--warmup", !timed || s.Warmup < 0, max(s.Warmup, 0)},
		{"verify", "--verify", true, s.Verify},
		{"tx_depth", "-t", t != TCPLat, s.TxDepth},
		{"rx_depth", "-r", s.receives(), s.RxDepth},
		{"qps", "-q", stream, s.QPs},
		{"bidirectional", "-b", stream, s.Bidirectional},
		{"cq_mod", "-Q", stream, s.SignalEvery},
		{"post_list", "-l", stream, s.PostList},
		{"inline", "-I", t.sends() || t.writes(), s.Inline},
		{"outstanding", "-o", s.Outstanding > 0, s.Outstanding},
		{"srq", "--use-srq", t.sends(), s.SRQ},
		{"cmp_swap", "-A", t.atomic(), s.CmpSwap},
		{"rate", "--rate", s.Rate > 0, s.Rate},
		{"endless", "--run_infinitely", s.Endless, true},
		{"reversed", "--reversed", s.Reversed, true},
		{"write_imm", "--write_with_imm", s.WriteImm, true},
	}
}

// fabricTerms are the settings that iWARP lacks. An end names only those that apply.
func (s *Suite) fabricTerms() []term {
	return []term{
		{"connection", "-c", s.Path.qpType() != verbs.RC, s.Path.Connection},
		{"send_imm", "--send_with_imm", s.SendImm, true},
	}
}

// Config returns what affects the figures, defaults included, for
// [Report.Config]. It is empty if Check fails.
func (s Suite) Config() map[string]any {
	settings := map[string]any{}
	s, err := s.resolve()
	if err != nil {
		return settings
	}
	for _, t := range append(s.terms(), s.fabricTerms()...) {
		if t.applies {
			settings[t.key] = t.value
		}
	}
	settings["events"], settings["pinned"] = s.Events, len(s.CPUs) > 0
	for name, value := range map[string]float64{
		"gap_seconds": s.Gap.Seconds(), "limit_bytes_per_second": s.RateLimit.BytesPerSecond,
		"limit_messages_per_second": s.RateLimit.MessagesPerSecond, "burst": float64(s.RateLimit.Burst),
	} {
		if value > 0 {
			settings[name] = value
		}
	}
	return settings
}
