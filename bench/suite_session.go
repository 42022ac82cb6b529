package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/control"
	"github.com/goiwarp/iwarp/verbs"
)

// Run runs the test against the server at a "host:port" address, and returns
// a result for each size. If it fails or ctx ends, it returns what it had
// measured until then, with the error.
func (s Suite) Run(ctx context.Context, p verbs.Provider, address string, route verbs.ResolveConfig) ([]Result, error) {
	return s.play(ctx, true, dialer{p, address, route})
}

// Serve runs the test for the listener's next client, and returns as [Suite.Run]
// does. Call it again for another. Against perftest it has the rows that
// perftest's own server prints, which for ReadLat and AtomicLat is none.
func (s Suite) Serve(ctx context.Context, ln verbs.Listener) ([]Result, error) {
	return s.play(ctx, false, acceptor{ln})
}

func (s Suite) play(ctx context.Context, client bool, c connector) ([]Result, error) {
	t, finish, err := s.begin(client, false)
	if err != nil {
		return nil, err
	}
	defer finish()
	conn, err := c.control(ctx)
	if err != nil {
		return nil, err
	}
	ses := &session{trial: t, conn: conn}
	inner, abort := context.WithCancelCause(ctx)
	ses.abort, ses.over = abort, inner.Done()
	ses.guard(conn.Endpoint)

	if err = ses.run(inner, c); err != nil {
		err = ses.explain(ctx, err)
	}
	abort(nil)
	if closed := ses.close(); err == nil {
		err = closed
	}
	return t.results, err
}

// explain picks the most telling cause of a failure.
func (s *session) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !peerGone(err) || errors.Is(err, errNoGreeting):
		return err
	}
	// A passive end hears of a broken data connection only through the control one.
	for _, l := range s.lanes {
		if cause := l.ep.Err(); cause != nil && !peerGone(cause) {
			return cause
		}
	}
	return fmt.Errorf("%w (%w)", errPeerLeft, err)
}

func (s *session) run(ctx context.Context, c connector) error {
	setup, cancel := context.WithTimeoutCause(ctx, setupLimit, errSetupLimit)
	defer cancel()
	script, err := s.open(setup, c)
	if err != nil {
		if cause := context.Cause(setup); cause != nil {
			return cause
		}
		return err
	}
	cancel()
	s.release()
	first := s.lanes[0].ep
	s.announce(Setup{
		Local: first.LocalAddr().String(), Remote: first.RemoteAddr().String(),
		Device: first.Device().Attr(), Info: first.Info(),
	})
	var res Result
	for _, size := range s.sizes() {
		res = Result{Size: size}
		err := s.follow(ctx, script.EachSize, &res)
		s.publish(res)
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
		s.publish(res)
	}
	if s.ctl.Stock && s.Test == WriteLat && s.Duration > 0 {
		// Nothing marks the end, and perftest fails if its last Write finds us gone.
		select {
		case <-first.Done():
		case <-ctx.Done():
		case <-time.After(grace):
		}
	}
	return nil
}

// open does all that comes before the first size.
func (s *session) open(ctx context.Context, c connector) (script control.Script, err error) {
	if err = s.agree(ctx, s.conn); err != nil {
		return script, err
	}
	if err = s.allocate(); err != nil {
		return script, err
	}
	// One barrier comes before the data connections, and one after.
	if _, err = s.ctl.Place(ctx, verbs.Remote{}); err != nil {
		return script, err
	}
	for range s.QPs {
		if err = c.data(ctx, s); err != nil {
			return script, fmt.Errorf("data connection: %w", err)
		}
	}
	if err = s.postReceives(); err != nil {
		return script, err
	}
	if _, err = s.ctl.Place(ctx, verbs.Remote{}); err != nil {
		return script, err
	}
	script = s.ctl.Script(control.Shape{
		Op: s.opcode(), Latency: s.Test.Latency(),
		AllSizes: s.AllSizes, Bidirectional: s.Bidirectional, ByTheClock: s.Duration > 0,
	})
	return script, s.follow(ctx, script.Opening, nil)
}

func (s *session) follow(ctx context.Context, steps []control.Step, res *Result) (err error) {
	for _, step := range steps {
		switch step {
		case control.Barrier:
			_, err = s.ctl.Place(ctx, s.lanes[0].advertised.Remote())
		case control.Places:
			for i := 0; i < len(s.lanes) && err == nil; i++ {
				s.lanes[i].peer, err = s.ctl.Place(ctx, s.lanes[i].advertised.Remote())
			}
		case control.Run:
			if s.passive() { // its device works while it sleeps in the next step
				s.serving = startMeter()
				break
			}
			*res, err = s.runSize(res.Size, func(res *Result) error { return s.exercise(ctx, res) })
		case control.SwapRows:
			err = s.swapRows(ctx, res)
			if s.passive() {
				s.serving.stop(res)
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
	return !s.client && !s.Bidirectional && !s.Test.sends() && s.Test != WriteLat
}

func (s *session) exercise(ctx context.Context, res *Result) error {
	if !s.Test.Latency() {
		return s.newStream(res.Size).run(ctx, res)
	}
	x, leads := s.newExchange(res.Size)
	play := func(ctx context.Context) error { return s.latency(ctx, x, leads, res) }
	switch {
	case s.Duration == 0:
		if err := play(ctx); err != nil {
			return err
		}
		return x.settle(ctx)
	case s.ctl.Stock || s.Test.fetches():
		return play(ctx)
	}
	return s.onClientsClock(ctx, play)
}

// onClientsClock has the server play until the client has done. If it kept its own
// time, the client could not tell a last message left unanswered from a stall.
func (s *session) onClientsClock(ctx context.Context, play func(context.Context) error) error {
	if s.client {
		if err := play(ctx); err != nil {
			return err
		}
		_, err := s.ctl.Place(ctx, verbs.Remote{})
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	var barrier sync.WaitGroup
	defer barrier.Wait()
	defer stop(nil)
	barrier.Go(func() {
		_, err := s.ctl.Place(ctx, verbs.Remote{})
		stop(cmp.Or(err, errTimeUp))
	})
	return play(ctx)
}

// report exchanges rows with perftest.
func (s *session) report(ctx context.Context, res *Result) error {
	unit := float64(1 << 20)
	if s.Gigabits {
		unit = 1e9 / 8
	}
	row, err := s.ctl.Report(ctx, control.Row{
		Size: uint64(res.Size), Messages: uint64(res.Iterations),
		Peak: res.PeakBytesPerSecond / unit, Average: res.BytesPerSecond / unit, Rate: res.MessagesPerSecond / 1e6,
	})
	if err != nil || s.client && !s.Bidirectional {
		return err
	}
	if !row.Valid() {
		return fmt.Errorf("%w: it reported %+v", control.ErrOutOfStep, row)
	}
	theirs := Result{
		Size: int(row.Size), Iterations: int64(row.Messages), Unconfirmed: !s.Test.fetches() && s.completesEarly(),
		PeakBytesPerSecond: row.Peak * unit, BytesPerSecond: row.Average * unit, MessagesPerSecond: row.Rate * 1e6,
	}
	if s.Bidirectional {
		res.addDirection(theirs)
		return nil
	}
	if theirs.MessagesPerSecond > 0 {
		theirs.Seconds = float64(theirs.Iterations) / theirs.MessagesPerSecond
	}
	*res = theirs
	s.serving.stop(res)
	return nil
}
