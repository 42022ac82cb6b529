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
	return runSession(ctx, cfg, true, &dialer{p, address, route})
}

// Serve runs an RDMA test for the listener's next client.
func Serve(ctx context.Context, cfg Config, ln verbs.Listener) error {
	return runSession(ctx, cfg, false, acceptor{ln})
}

// A session is one end of an RDMA test. It follows the control protocol's script.
type session struct {
	cfg      *Config
	side     *side
	control  *controlConn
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
	dog.watch(conn)
	set := &connSet{cfg: t.cfg, pd: conn.pd, attr: conn.pd.Device().Attr()}
	s := &session{cfg: t.cfg, side: t, control: conn, set: set, watchdog: dog, dialed: client}

	if err = s.run(watched, c); err != nil {
		err = s.explain(ctx, err)
	}
	dog.stop()
	// The data connections go down before the control one, as in perftest.
	return cmp.Or(err, errors.Join(set.close(), conn.close()))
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
	s.side.announce(s.setup())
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
		case <-s.control.Done():
		case <-ctx.Done():
		case <-time.After(Grace):
		}
	}
	return nil
}

func (s *session) setup() Setup {
	first := s.set.conns[0]
	setup := Setup{Device: s.set.attr, Info: first.info}
	if first.ep != nil {
		setup.Local, setup.Remote = first.ep.LocalAddr().String(), first.ep.RemoteAddr().String()
		return setup
	}
	setup.Local, setup.Remote = first.qp.Addr().String(), first.peerQP.String()
	setup.MTU, setup.GID = s.side.ctl.MTU, first.qp.Config().GID
	return setup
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
	if !s.dialed && errkind.PeerGone(s.blamePeer(err)) {
		return nil
	}
	return err
}

// open does all that comes before the first size.
func (s *session) open(ctx context.Context, c connector) (script control.Script, err error) {
	if err = s.side.agree(ctx, s.control.link, s.control.mtu); err != nil {
		return script, err
	}
	s.set.ctl = s.side.ctl
	if err = cmp.Or(s.cfg.fitDatagrams(s.side.ctl.MTU), s.cfg.checkDevice(s.set.attr)); err != nil {
		return script, err
	}
	if err = s.side.reserve(s.side.ctl.Cycle, s.side.ctl.Line); err != nil { // the peer may have asked for larger buffers
		return script, err
	}
	if err = s.set.allocate(); err != nil {
		return script, err
	}
	if err = s.connect(ctx, c); err != nil {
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
		if s.dialed && !s.cfg.client && s.set.onIWARP() {
			if _, err = dc.qp.PostSend([]verbs.SendWR{{Op: verbs.OpWrite, Flags: verbs.Unsignaled, Remote: dc.peer}}); err != nil {
				return script, err
			}
		}
	}
	return script, nil
}

// connect makes the data connections. With rdma_cm one barrier comes before, and one after.
func (s *session) connect(ctx context.Context, c connector) error {
	barrier := func() (err error) {
		if !s.control.byNumber {
			_, err = s.side.ctl.Place(ctx, verbs.Remote{})
		}
		return err
	}
	if err := barrier(); err != nil {
		return err
	}
	for i := range s.cfg.QPs {
		if err := c.data(ctx, s.set); err != nil {
			return fmt.Errorf("data connection: %w", err)
		}
		if ep := s.set.conns[i].ep; ep != nil {
			s.watchdog.watch(ep)
		}
	}
	if err := s.set.postReceives(); err != nil {
		return err
	}
	return barrier()
}

func (s *session) follow(ctx context.Context, steps []control.Step, res *measure.Result) (err error) {
	for _, step := range steps {
		switch step {
		case control.Barrier:
			_, err = s.side.ctl.Introduce(ctx, s.set.address(s.set.conns[0]))
		case control.Places:
			err = s.introduceAll(ctx)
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

func (s *session) introduceAll(ctx context.Context) error {
	for _, dc := range s.set.conns {
		peer, err := s.side.ctl.Introduce(ctx, s.set.address(dc))
		if err == nil {
			err = s.set.join(dc, peer)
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
	run := func(ctx context.Context) error {
		if !s.cfg.unreliable() || !s.cfg.client && !s.side.ctl.Stock { // our client notices for both ends
			return s.side.latency(ctx, x, leads, res)
		}
		ctx, watched, stop := watchAnswers(ctx, x, answerWait+s.cfg.Gap)
		defer stop()
		return s.side.latency(ctx, watched, leads, res)
	}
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
