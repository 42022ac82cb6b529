package perftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/verbs"
)

// Run runs an RDMA test against the server at a "host:port" address.
func Run(ctx context.Context, cfg Config, p verbs.Provider, address string, route verbs.ResolveConfig) error {
	return runSession(ctx, cfg, true, dialer{p, address, route})
}

// Serve runs an RDMA test for the listener's next client.
func Serve(ctx context.Context, cfg Config, ln verbs.Listener) error {
	return runSession(ctx, cfg, false, acceptor{ln})
}

// A session is one end of an RDMA test. It follows the control protocol's script.
type session struct {
	cfg      *Config
	side     *side
	set      *connSet
	watchdog *watchdog
	serving  measure.Meter // runs while this end is passive
	stream   *stream       // of the latest size, in a bandwidth test
	dialed   bool
}

func runSession(ctx context.Context, cfg Config, client bool, c connector) error {
	t, err := newSide(cfg, client)
	if err != nil {
		return err
	}
	defer t.close()
	conn, err := c.control(ctx)
	if err != nil {
		return err
	}
	watched, dog := newWatchdog(ctx)
	dog.watch(conn.Endpoint)
	s := &session{cfg: t.cfg, side: t, set: &connSet{cfg: t.cfg, control: conn}, watchdog: dog, dialed: client}

	if err = s.run(watched, c); err != nil {
		err = s.explain(ctx, err)
	}
	dog.stop()
	return cmp.Or(err, s.set.close())
}

// explain picks the most telling cause of a failure.
func (s *session) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !errkind.PeerGone(err) || errors.Is(err, errNoGreeting):
		return err
	}
	// A passive end hears of a broken data connection only through the control one.
	for _, dc := range s.set.conns {
		if cause := dc.ep.Err(); cause != nil && !errkind.PeerGone(cause) {
			return cause
		}
	}
	return fmt.Errorf("%w (%w)", ErrPeerLeft, err)
}

func (s *session) run(ctx context.Context, c connector) error {
	setup, cancel := context.WithTimeoutCause(ctx, setupLimit, ErrSetupLimit)
	defer cancel()
	script, err := s.open(setup, c)
	if err != nil {
		if cause := context.Cause(setup); cause != nil {
			return cause
		}
		return err
	}
	cancel()
	s.side.release()
	first := s.set.conns[0].ep
	s.side.announce(Setup{
		Local: first.LocalAddr().String(), Remote: first.RemoteAddr().String(),
		Device: first.Device().Attr(), Info: first.Info(),
	})
	if s.cfg.Endless {
		return s.runEndless(ctx, script)
	}
	var res measure.Result
	for _, size := range s.cfg.Sizes {
		res = measure.Result{Size: size}
		err := s.follow(ctx, script.EachSize, &res)
		s.side.publish(res)
		if err != nil {
			return err
		}
	}
	// The passive end of one of perftest's bandwidth tests gets its row only now.
	passive := res.Iterations == 0
	if err := s.follow(ctx, script.End, &res); err != nil {
		return err
	}
	if passive {
		s.side.publish(res)
	}
	if s.side.ctl.Stock && s.cfg.writeLat() && s.cfg.Duration > 0 {
		// Nothing marks the end, and perftest fails if its last Write finds us gone.
		select {
		case <-first.Done():
		case <-ctx.Done():
		case <-time.After(Grace):
		}
	}
	return nil
}

// runEndless publishes a row for each interval. A server is done when its client
// leaves, and a client only when ctx ends.
func (s *session) runEndless(ctx context.Context, script control.Script) (err error) {
	for err == nil && (!s.side.ctl.Stock || !s.passive()) {
		res := measure.Result{Size: s.cfg.Size}
		if err = s.follow(ctx, script.EachSize, &res); err == nil || !s.cfg.Bidirectional { // half a sum would mislead
			s.side.publish(res)
		}
	}
	// perftest takes its last steps when its client is interrupted. Their row is junk.
	if err == nil || s.dialed && interrupted(ctx) {
		later, cancel := afterward(ctx)
		defer cancel()
		err = cmp.Or(err, s.follow(later, script.End, new(measure.Result)))
	}
	if !s.dialed && errkind.PeerGone(err) {
		return nil
	}
	return err
}

// open does all that comes before the first size.
func (s *session) open(ctx context.Context, c connector) (script control.Script, err error) {
	if err = s.side.agree(ctx, s.set.control); err != nil {
		return script, err
	}
	s.set.ctl = s.side.ctl
	if err = s.cfg.checkDevice(s.set.control.Endpoint.Device().Attr()); err != nil {
		return script, err
	}
	if err = s.side.reserve(s.side.ctl.Cycle, s.side.ctl.Line); err != nil { // the peer may have asked for larger buffers
		return script, err
	}
	if err = s.set.allocate(); err != nil {
		return script, err
	}
	// One barrier comes before the data connections, and one after.
	if _, err = s.side.ctl.Place(ctx, verbs.Remote{}); err != nil {
		return script, err
	}
	for i := range s.cfg.QPs {
		if err = c.data(ctx, s.set); err != nil {
			return script, fmt.Errorf("data connection: %w", err)
		}
		s.watchdog.watch(s.set.conns[i].ep)
	}
	if err = s.set.postReceives(); err != nil {
		return script, err
	}
	if _, err = s.side.ctl.Place(ctx, verbs.Remote{}); err != nil {
		return script, err
	}
	script = s.side.ctl.Script(control.Shape{
		Op: s.cfg.Op, Latency: s.cfg.Latency,
		AllSizes: s.cfg.AllSizes, Bidirectional: s.cfg.Bidirectional, ByTheClock: s.cfg.Duration > 0, Endless: s.cfg.Endless,
	})
	if err = s.follow(ctx, script.Opening, nil); err != nil {
		return script, err
	}
	for _, dc := range s.set.conns {
		if s.cfg.Op == verbs.OpWriteImm {
			dc.immTarget = new(verbs.Remote)
			if *dc.immTarget, err = s.side.ctl.Place(ctx, dc.exposed.Remote()); err != nil {
				return script, err
			}
		}
		// On iWARP the end that listened may not send first, so an empty Write goes ahead.
		if s.dialed && !s.cfg.client {
			if _, err = dc.qp.PostSend([]verbs.SendWR{{Op: verbs.OpWrite, Flags: verbs.Unsignaled, Remote: dc.peer}}); err != nil {
				return script, err
			}
		}
	}
	return script, nil
}

func (s *session) follow(ctx context.Context, steps []control.Step, res *measure.Result) (err error) {
	for _, step := range steps {
		switch step {
		case control.Barrier:
			_, err = s.side.ctl.Place(ctx, s.set.conns[0].advertised.Remote())
		case control.Places:
			for i := 0; i < len(s.set.conns) && err == nil; i++ {
				s.set.conns[i].peer, err = s.side.ctl.Place(ctx, s.set.conns[i].advertised.Remote())
			}
		case control.Run:
			if s.passive() { // its device works while it sleeps in the next step
				s.serving = measure.StartMeter()
				break
			}
			*res, err = s.side.runSize(res.Size, func(res *measure.Result) error { return s.transfer(ctx, res) })
		case control.SwapRows:
			err = s.side.swapRows(ctx, res)
			if s.passive() {
				s.serving.Stop(res)
			}
			if err == nil && s.cfg.sendBW() && s.cfg.Duration > 0 && (s.cfg.Endless || res.Size != s.cfg.Size) {
				err = s.stream.drain(ctx)
			}
		case control.ReportRow:
			err = s.report(ctx, res)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// passive reports whether this end only offers its memory.
func (s *session) passive() bool {
	return !s.cfg.client && !s.cfg.Bidirectional && !s.cfg.sends() && !s.cfg.writeLat()
}

func (s *session) transfer(ctx context.Context, res *measure.Result) error {
	if !s.cfg.Latency {
		if s.stream == nil || s.stream.size != res.Size {
			s.stream = newStream(s.side, s.set, res.Size)
		}
		return s.stream.run(ctx, res)
	}
	req := newRequest(s.set, res.Size)
	x, leads := newExchange(req)
	run := func(ctx context.Context) error { return s.side.latency(ctx, x, leads, res) }
	var err error
	switch {
	case s.cfg.Duration > 0 && s.side.ctl.Stock:
		return run(ctx)
	case s.cfg.Duration > 0 && !s.cfg.fetches():
		err = s.onClientsClock(ctx, run)
	default:
		err = run(ctx)
	}
	// The next size must find the queues as this one did.
	if sends, ok := x.(*sendExchange); ok && err == nil && res.Size != s.cfg.Size {
		err = sends.putBack()
	}
	if err != nil {
		return err
	}
	return req.awaitCompletion(ctx)
}

// onClientsClock has the server run until the client has done. If it kept its own
// time, the client could not tell a last message left unanswered from a stall.
func (s *session) onClientsClock(ctx context.Context, run func(context.Context) error) error {
	if s.cfg.client {
		if err := run(ctx); err != nil {
			return err
		}
		_, err := s.side.ctl.Place(ctx, verbs.Remote{})
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	var barrier sync.WaitGroup
	defer barrier.Wait()
	defer stop(nil)
	barrier.Go(func() {
		_, err := s.side.ctl.Place(ctx, verbs.Remote{})
		stop(cmp.Or(err, errTimeUp))
	})
	return run(ctx)
}

// report exchanges rows with perftest.
func (s *session) report(ctx context.Context, res *measure.Result) error {
	unit := float64(1 << 20)
	if s.cfg.Gigabits {
		unit = 1e9 / 8
	}
	row, err := s.side.ctl.Report(ctx, control.Row{
		Size: uint64(res.Size), Messages: uint64(res.Iterations),
		Peak: res.PeakBytesPerSecond / unit, Average: res.BytesPerSecond / unit, Rate: res.MessagesPerSecond / 1e6,
	})
	if err != nil || s.cfg.Endless || s.cfg.client && !s.cfg.Bidirectional {
		return err
	}
	if !row.Valid() {
		return fmt.Errorf("%w: it reported %+v", control.ErrOutOfStep, row)
	}
	theirs := measure.Result{
		Size: int(row.Size), Iterations: int64(row.Messages), Unconfirmed: !s.cfg.fetches() && s.set.completesEarly(),
		PeakBytesPerSecond: row.Peak * unit, BytesPerSecond: row.Average * unit, MessagesPerSecond: row.Rate * 1e6,
	}
	if s.cfg.Bidirectional {
		res.AddDirection(theirs)
		return nil
	}
	if theirs.MessagesPerSecond > 0 {
		theirs.Seconds = float64(theirs.Iterations) / theirs.MessagesPerSecond
	}
	*res = theirs
	s.serving.Stop(res)
	return nil
}
