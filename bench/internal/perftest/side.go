package perftest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/bench/internal/machine"
	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	forever = math.MaxInt64
	// setupLimit bounds everything between a first connection and a first run.
	setupLimit = 30 * time.Second
	// overtime is how long a latency test by the clock waits for its last answers.
	overtime = 10 * time.Second
)

// The ways in which a test itself can fail.
var (
	ErrPeerLeft   = errors.New("the peer left before the test was over: it died, failed or was interrupted")
	ErrSetupLimit = fmt.Errorf("the peer did not set up the test within %v: is it running the same one?", setupLimit)
	errNoGreeting = errors.New("the peer hung up at once")
	errTimeUp     = errors.New("the test's time is up")
	ErrOvertime   = fmt.Errorf("messages were still unanswered %v after the time was up: "+
		"the connection has stalled, or cannot keep up with --rate", overtime)
	ErrNothingMeasured = errors.New("no message fell within the time measured: give a longer duration (-D) or a smaller margin (-f)")
)

// A side is one end of one test, in what RDMA and TCP have in common.
type side struct {
	cfg *Config
	ctl *control.Channel

	release  func() // ends the reservation of memory
	unpin    func()
	recorder *measure.Recorder // nil in a bandwidth test
	margin   *measure.Recorder // for the first margin of a latency test by the clock
	progress progress
}

// newSide reserves memory and pins the caller's thread, until close is called.
func newSide(cfg Config, client bool) (*side, error) {
	cfg.client = client
	t := &side{cfg: &cfg, release: func() {}, unpin: func() {}}
	if err := t.reserve(control.MinCycle, control.MinLine); err != nil {
		return nil, err
	}
	kind := measure.HalfRoundTrip
	if cfg.fetches() {
		kind = measure.RoundTrip
	}
	if cfg.Latency {
		t.recorder = measure.NewRecorder(kind)
	}
	if cfg.Latency && cfg.Duration > 0 {
		t.margin = measure.NewRecorder(kind)
	}
	if len(cfg.CPUs) == 0 {
		return t, nil
	}
	runtime.LockOSThread()
	restore, err := machine.PinThread(cfg.CPUs)
	if err != nil {
		runtime.UnlockOSThread()
		t.close()
		return nil, fmt.Errorf("cannot pin to CPU %v: %w", cfg.CPUs, err)
	}
	t.unpin = func() { restore(); runtime.UnlockOSThread() }
	return t, nil
}

func (t *side) close() {
	t.release()
	t.unpin()
}

// agree greets the peer and, unless it is stock, compares options with it.
func (t *side) agree(ctx context.Context, link control.Link, mtu int) (err error) {
	if t.ctl, err = control.Greet(ctx, link, t.cfg.client, mtu); errkind.PeerGone(err) {
		how := ""
		if _, byNumber := link.(*control.Socket); byNumber {
			how = " on the same fabric, without -R"
		}
		return fmt.Errorf("%w: is it running %s%s? (%w)", errNoGreeting, t.cfg.Name, how, err)
	} else if err != nil {
		return err
	}
	if t.ctl.Stock {
		return t.cfg.checkStock(t.ctl.Version)
	}
	mine, theirs := map[string]string{"test": t.cfg.Name}, map[string]string{}
	for _, term := range t.cfg.Terms {
		if term.Optional {
			theirs[term.Key] = NotGiven
		}
		if !term.Optional || term.Value != NotGiven {
			mine[term.Key] = term.Value
		}
	}
	if err := t.ctl.Swap(ctx, mine, &theirs); err != nil {
		return err
	}
	if theirs["test"] != mine["test"] {
		return fmt.Errorf("the two ends run different tests: %s here and %+q at the peer", t.cfg.Name, theirs["test"])
	}
	var differences []string
	for _, term := range t.cfg.Terms {
		if here, there := term.Value, theirs[term.Key]; here != there {
			there = strings.Trim(fmt.Sprintf("%+q", there), `"`)
			differences = append(differences, fmt.Sprintf("%s (%s) is %s here and %s at the peer", term.Key, term.Flag, here, there))
		}
	}
	if differences != nil {
		return fmt.Errorf("the two ends were given different options: %s", strings.Join(differences, "; "))
	}
	// With traffic both ways there is nothing to reverse.
	t.cfg.client = t.cfg.client != (t.cfg.Reversed && !t.cfg.Bidirectional)
	return nil
}

// checkStock refuses what needs iwarp at both ends.
func (c *Config) checkStock(version string) error {
	for _, f := range []struct {
		given bool
		why   string
	}{
		{c.Verify, "whose payloads cannot be checked (--verify)"},
		{len(c.Sizes) > 1 && !c.AllSizes, "which takes no list of sizes (-s)"},
		{c.AllSizes && c.Duration > 0, "which cannot run a sweep (-a) by the clock (-D)"},
		{c.Endless && c.sendBW() && c.Bidirectional, "whose send_bw -b cannot run without end (--run_infinitely)"},
		{c.Reversed, "and --reversed needs iwarp at both ends"},
		{c.Op == verbs.OpWriteImm, "and --write_with_imm needs iwarp at both ends"},
	} {
		if f.given {
			return fmt.Errorf("the peer is perftest %s, %s", version, f.why)
		}
	}
	return nil
}

func (t *side) announce(setup Setup) {
	if t.ctl.Stock {
		setup.Perftest = t.ctl.Version
	}
	t.cfg.OnStart(setup)
}

// runSize runs one size with its meter and progress. The result is valid on
// failure too.
func (t *side) runSize(size int, run func(*measure.Result) error) (measure.Result, error) {
	res := measure.Result{Size: size}
	if t.cfg.KeepSamples {
		res.Samples = make([]float64, 0, t.cfg.Iterations)
	}
	if t.recorder != nil {
		t.recorder.Reset()
	}
	if t.margin != nil {
		t.margin.Reset()
	}
	stop := t.progress.watch(t.cfg, size)
	meter := measure.StartMeter()
	err := run(&res)
	meter.Stop(&res)
	stop()
	if t.recorder != nil {
		t.recorder.Fill(&res)
	}
	return res, err
}

// publish takes the result of a size, if anything was measured.
func (t *side) publish(res measure.Result) {
	if res.Iterations > 0 {
		t.cfg.OnResult(res)
	}
}

// swapRows gives both ends the client's figures, or the sum of both directions.
// An end that has timed samples keeps its own, and each keeps its own CPU use.
func (t *side) swapRows(ctx context.Context, res *measure.Result) error {
	mine, theirs := *res, measure.Result{}
	mine.Samples = nil
	if err := t.ctl.Swap(ctx, mine, &theirs); err != nil {
		return err
	}
	switch {
	case t.cfg.Bidirectional:
		res.AddDirection(theirs)
	case !t.cfg.client && res.Latency == nil:
		theirs.CPUPercent, theirs.GCCount = res.CPUPercent, res.GCCount
		*res = theirs
	}
	if res.Iterations == 0 && !t.cfg.Endless {
		return ErrNothingMeasured
	}
	return nil
}
