package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/control"
)

const (
	forever = math.MaxInt64
	// setupLimit bounds everything between a first connection and a first run.
	setupLimit = 30 * time.Second
	// overtime is how long a latency test by the clock waits for its last answers.
	overtime = 10 * time.Second
)

var (
	errPeerLeft   = errors.New("the peer left before the test was over: it died, failed or was interrupted")
	errSetupLimit = fmt.Errorf("the peer did not set up the test within %v: is it running the same one?", setupLimit)
	errNoGreeting = errors.New("the peer hung up at once")
	errTimeUp     = errors.New("the test's time is up")
	errOvertime   = fmt.Errorf("messages were still unanswered %v after the time was up: "+
		"the connection has stalled, or cannot keep up with --rate", overtime)
	errNothingMeasured = errors.New("no message fell within the time measured: give a longer duration (-D) or a smaller margin (-f)")
)

// A trial is one end of one test, in what RDMA and TCP have in common.
type trial struct {
	Suite  // resolved
	client bool
	ctl    *control.Channel

	release  func() // ends the reservation of memory
	recorder *recorder
	results  []Result
	// done counts towards goal, for OnProgress.
	done, goal atomic.Int64
}

// begin checks the settings. It reserves memory and pins the caller's thread until
// finish is called.
func (s Suite) begin(client, tcp bool) (t *trial, finish func(), err error) {
	if s, err = s.resolve(); err != nil {
		return nil, nil, settingError{err}
	}
	if s.Test.tcp() != tcp {
		return nil, nil, settingError{fmt.Errorf("%s does not run on this kind of connection", s.Test)}
	}
	t = &trial{Suite: s, client: client, release: func() {}}
	if err := t.reserve(control.MinCycle, control.MinLine); err != nil {
		return nil, nil, err
	}
	switch {
	case s.Test.Latency() && s.Test.fetches():
		t.recorder = newRecorder(RoundTrip)
	case s.Test.Latency():
		t.recorder = newRecorder(HalfRoundTrip)
	}
	if len(s.CPUs) == 0 {
		return t, func() { t.release() }, nil
	}
	runtime.LockOSThread()
	restore, err := pinThread(s.CPUs)
	if err != nil {
		runtime.UnlockOSThread()
		t.release()
		return nil, nil, fmt.Errorf("cannot pin to CPU %v: %w", s.CPUs, err)
	}
	return t, func() { t.release(); restore(); runtime.UnlockOSThread() }, nil
}

// agree greets the peer and, unless it is stock, compares options with it.
func (t *trial) agree(ctx context.Context, link control.Link) (err error) {
	if t.ctl, err = control.Greet(ctx, link, t.client); peerGone(err) {
		return fmt.Errorf("%w: is it running %s? (%w)", errNoGreeting, t.Test, err)
	} else if err != nil {
		return err
	}
	if t.ctl.Stock {
		if t.Verify {
			return fmt.Errorf("the peer is perftest %s, whose payloads cannot be checked (--verify)", t.ctl.Version)
		}
		return nil
	}
	mine, theirs := map[string]string{"test": string(t.Test)}, map[string]string{}
	for _, term := range t.terms() {
		mine[term.key] = "not given"
		if term.applies {
			mine[term.key] = settingText(term.value)
		}
	}
	if err := t.ctl.Swap(ctx, mine, &theirs); err != nil {
		return err
	}
	if theirs["test"] != mine["test"] {
		return fmt.Errorf("the two ends run different tests: %s here and %+q at the peer", t.Test, theirs["test"])
	}
	var differences []string
	for _, term := range t.terms() {
		if here, there := mine[term.key], theirs[term.key]; here != there {
			there = strings.Trim(fmt.Sprintf("%+q", there), `"`)
			differences = append(differences, fmt.Sprintf("%s (%s) is %s here and %s at the peer", term.key, term.flag, here, there))
		}
	}
	if differences != nil {
		return fmt.Errorf("the two ends were given different options: %s", strings.Join(differences, "; "))
	}
	return nil
}

func (t *trial) announce(setup Setup) {
	setup.Suite = t.Suite
	if t.ctl.Stock {
		setup.Perftest = t.ctl.Version
	}
	if t.OnStart != nil {
		t.OnStart(setup)
	}
}

// publish takes the result of a size, if anything was measured.
func (t *trial) publish(res Result) {
	if res.Iterations == 0 {
		return
	}
	t.results = append(t.results, res)
	if t.OnResult != nil {
		t.OnResult(res)
	}
}

// swapRows gives both ends the client's figures, or the sum of both directions.
// An end that has timed samples keeps its own, and each keeps its own CPU use.
func (t *trial) swapRows(ctx context.Context, res *Result) error {
	mine, theirs := *res, Result{}
	mine.Samples = nil
	if err := t.ctl.Swap(ctx, mine, &theirs); err != nil {
		return err
	}
	switch {
	case t.Bidirectional:
		res.addDirection(theirs)
	case !t.client && res.Latency == nil:
		theirs.CPUPercent, theirs.GCCount = res.CPUPercent, res.GCCount
		*res = theirs
	}
	if res.Iterations == 0 {
		return errNothingMeasured
	}
	return nil
}

func (r *Result) addDirection(other Result) {
	r.MessagesPerSecond += other.MessagesPerSecond
	r.BytesPerSecond += other.BytesPerSecond
	if r.PeakBytesPerSecond > 0 {
		r.PeakBytesPerSecond += max(other.PeakBytesPerSecond, other.BytesPerSecond)
	}
	r.Unconfirmed = r.Unconfirmed || other.Unconfirmed
}

// watch reports the progress of one size until stop is called.
func (t *trial) watch(size int) (stop func()) {
	t.done.Store(0)
	t.goal.Store(0)
	if t.OnProgress == nil {
		return func() {}
	}
	var reporter sync.WaitGroup
	over, began := make(chan struct{}), now()
	reporter.Go(func() {
		tick := time.NewTicker(time.Second / 2)
		defer tick.Stop()
		for {
			select {
			case <-over:
				return
			case <-tick.C:
			}
			if t.Duration > 0 {
				t.OnProgress(size, min(float64(now()-began)/float64(t.Duration), 1))
			} else if goal := t.goal.Load(); goal > 0 {
				t.OnProgress(size, min(float64(t.done.Load())/float64(goal), 1))
			}
		}
	})
	return func() { close(over); reporter.Wait() }
}

// A timetable says when a run measures and when it ends.
type timetable struct{ from, to, end time.Duration }

// timetable starts the run's clock. A run that counts has no times to keep.
func (t *trial) timetable() timetable {
	if t.Duration == 0 {
		return timetable{-forever, forever, forever}
	}
	start, warmup := now(), t.Margin
	if warmup == 0 && t.Warmup == 0 {
		warmup = min(t.Duration/10, 100*time.Millisecond)
	}
	return timetable{start + warmup, start + t.Duration - t.Margin, start + t.Duration}
}

// limit returns a context that ends with cause, so much later than the run does.
func (tt timetable) limit(ctx context.Context, later time.Duration, cause error) (context.Context, context.CancelFunc) {
	if tt.end == forever {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, tt.end+later-now(), cause)
}

// idle is what a spinning loop does after its nth empty turn. It yields rarely,
// since that can wake another thread, but both ends may have to share one.
func idle(ctx context.Context, n int) error {
	if n%1024 == 0 {
		runtime.Gosched()
	}
	return ended(ctx)
}

// ended is context.Cause at the cost of an atomic load.
func ended(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	return context.Cause(ctx)
}
