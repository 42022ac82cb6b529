package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/bench/internal/payload"
	"github.com/goiwarp/iwarp/verbs"
)

// interruptGrace is how long an interrupted run may take to reach a point where
// nothing is in flight, so that the peer sees an orderly end.
const interruptGrace = time.Second

var errNoAnswer = errors.New("the peer does not answer")

// withGrace returns a context that ends interruptGrace after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(interruptGrace):
			cancel()
		case <-later.Done():
		}
	})
	return later, func() { stop(); cancel() }
}

func (pp *pingPong) run(ctx context.Context) (res PingPongResult, err error) {
	if pp.cfg.OnConnect != nil {
		pp.cfg.OnConnect(pp.hello().PingPongAddress, pp.peer.PingPongAddress)
	}
	graceCtx, cancel := withGrace(ctx)
	defer cancel()
	if pp.cfg.Duration > 0 {
		// The last round trip gets 10 s, and time for its bytes at 10 MB/s.
		allowance := 10*time.Second + time.Duration(pp.cfg.Size)*time.Duration(pp.cfg.Burst)*200
		graceCtx, cancel = context.WithTimeoutCause(graceCtx, pp.cfg.Duration+allowance, errNoAnswer)
		defer cancel()
	}

	attr := pp.ep.Device().Attr()
	res.Device, res.Transport, res.Info = attr.Name, attr.Transport, pp.ep.Info()
	samples := measure.NewRecorder(measure.HalfRoundTrip)
	figures := measure.Result{Size: pp.cfg.Size}
	var elapsed time.Duration
	if pp.client == pp.cfg.ClientFirst {
		err = pp.send()
	}
	if err == nil {
		err = pp.receive(graceCtx)
	}
	if err == nil {
		meter := measure.StartMeter()
		elapsed, err = pp.exchange(ctx, graceCtx, samples)
		meter.Stop(&figures)
	}
	if pp.cfg.OnEnd != nil {
		pp.cfg.OnEnd()
	}
	res.SendsPosted, res.SendsCompleted, res.Received = pp.posted, pp.completed, pp.received
	// The peer's timer, set to the same time, may be the first to fire.
	res.Early = elapsed < pp.cfg.Duration-min(pp.cfg.Duration/4, time.Second/2)
	if err == nil || ctx.Err() != nil && errors.Is(err, context.Canceled) {
		pp.markFinished(ctx)
		err = nil
	} else {
		err = pp.explainEnd(err, elapsed, res.Early)
	}

	figures.Iterations = samples.Count() * int64(pp.cfg.Burst)
	figures.SetRates(figures.Iterations, 2*int64(pp.cfg.Size)*figures.Iterations, elapsed)
	samples.Fill(&figures)
	res.Result = newResult(figures)
	return res, err
}

// exchange is the timed loop. It starts and ends on our turn. All that stands
// between the peer's burst and our answer is one reading of the clock; the rest
// is done while the peer works.
func (pp *pingPong) exchange(ctx, graceCtx context.Context, samples *measure.Recorder) (time.Duration, error) {
	limit := pp.cfg.Duration
	if limit == 0 {
		limit = math.MaxInt64
	}
	burst := pp.cfg.Burst
	spent, spare := pp.recvs[:burst], pp.recvs[burst:]
	start := clock.Now()
	last, roundTrip := start, time.Duration(-1)
	var err error
	for stop := false; !stop && last-start < limit; {
		if err = pp.send(); err != nil {
			break
		}
		if _, err = pp.qp.PostRecv(spent); err != nil {
			break
		}
		spent, spare = spare, spent
		if roundTrip >= 0 {
			samples.Record(roundTrip)
			roundTrip = -1
		}
		stop = ctx.Err() != nil
		if err = pp.receive(graceCtx); err != nil {
			break
		}
		t := clock.Now()
		last, roundTrip = t, t-last
	}
	if roundTrip >= 0 {
		samples.Record(roundTrip)
	}
	return last - start, err
}

func (pp *pingPong) send() error {
	if pp.cfg.Verify && pp.cfg.Size > 0 {
		for i := range pp.sends {
			payload.Fill(pp.sends[i].SGL[0].Buf, pp.posted+int64(i), pp.client)
		}
	}
	n, err := pp.qp.PostSend(pp.sends)
	pp.posted += int64(n)
	return err
}

// receive returns once the peer's next burst is here and our Sends have completed.
func (pp *pingPong) receive(graceCtx context.Context) (err error) {
	pp.expected += int64(pp.cfg.Burst)
	for pp.received < pp.expected || pp.completed < pp.posted {
		var n int
		if !pp.cfg.Poll {
			n, err = pp.cq.Wait(graceCtx, pp.wcs)
		} else if n, err = pp.cq.Poll(pp.wcs); n == 0 && err == nil {
			err = graceCtx.Err()
		}
		if err != nil {
			if graceCtx.Err() != nil {
				return context.Cause(graceCtx)
			}
			return err
		}
		for i := range n {
			switch wc := &pp.wcs[i]; {
			case wc.Status != verbs.StatusOK:
				return pp.failure(pp.wcs[i:n])
			case wc.Op != verbs.OpRecv:
				pp.completed++
			case int64(wc.Length) != int64(pp.cfg.Size):
				return sizeError(int64(wc.Length), pp.cfg.Size)
			default:
				if pp.cfg.Verify {
					if err := payload.Check(pp.recvs[wc.ID].SGL[0].Buf[:wc.Length], pp.received, !pp.client); err != nil {
						return err
					}
				}
				pp.received++
			}
		}
	}
	return nil
}

// failure finds the completion at fault, which flushed ones may precede.
func (pp *pingPong) failure(wcs []verbs.Completion) error {
	flushed := wcs[0].Err()
	ctx, cancel := context.WithTimeout(context.Background(), interruptGrace)
	defer cancel()
	_ = pp.qp.Drain(ctx) // at worst the cause is less precise
	for len(wcs) > 0 {
		for i := range wcs {
			switch wcs[i].Status {
			case verbs.StatusOK, verbs.StatusFlushed:
			case verbs.StatusLocalLength:
				return fmt.Errorf("the peer's size is larger than our %d bytes; give both ends the same -s (%w)",
					pp.cfg.Size, wcs[i].Err())
			default:
				return wcs[i].Err()
			}
		}
		n, _ := pp.cq.Poll(pp.wcs) // as above
		wcs = pp.wcs[:n]
	}
	if cause := pp.qp.Err(); cause != nil {
		return cause
	}
	return flushed
}

// markFinished tells a peer of ours that the close which follows is no accident. If
// that fails, the peer has gone or will say that we died; our figures stand.
func (pp *pingPong) markFinished(ctx context.Context) {
	if !pp.peer.ours {
		return
	}
	mark := pp.endMark.SGE()
	mark.Buf = mark.Buf[7:]
	mark.Buf[0] = 1
	if _, err := pp.qp.PostSend([]verbs.SendWR{{Op: verbs.OpWrite, SGL: []verbs.SGE{mark}, Remote: pp.peer.Remote}}); err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*interruptGrace)
	defer cancel()
	for {
		if _, err := pp.cq.Wait(ctx, pp.wcs[:1]); err != nil || pp.wcs[0].Status != verbs.StatusOK || pp.wcs[0].Op == verbs.OpWrite {
			return
		}
	}
}

// explainEnd says what it means that the exchange stopped with err. It returns nil if
// the peer just left.
func (pp *pingPong) explainEnd(err error, elapsed time.Duration, early bool) error {
	const advice = "check that both ends have the same -s, -t and -n"
	var terminate *verbs.TerminateError
	switch {
	case errors.Is(err, errNoAnswer) && !pp.peer.ours:
		return fmt.Errorf("%w; %s", err, advice)
	case errors.As(err, &terminate) && terminate.Remote && !pp.peer.ours:
		return fmt.Errorf("the peer refused a message; %s (%w)", advice, err)
	case !errkind.PeerGone(err):
		return err
	case pp.peer.ours:
		var mark [1]byte
		_ = pp.qp.Peek(pp.endMark, 0, mark[:]) // it copies even though the QP has ended
		if mark[0] != 0 {
			return nil
		}
		return fmt.Errorf("the peer died after %.1f s (%w)", elapsed.Seconds(), err)
	case pp.received < int64(pp.cfg.Burst):
		return fmt.Errorf("the peer died or left before its first burst; %s (%w)", advice, err)
	case pp.client && early:
		return fmt.Errorf("the peer died, or its -T is shorter: the connection ended after %.1f s of %g (%w)",
			elapsed.Seconds(), pp.cfg.Duration.Seconds(), err)
	}
	return nil
}
