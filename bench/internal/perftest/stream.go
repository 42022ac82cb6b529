package perftest

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/verbs"
)

// sendState is the sending half of a connection in a bandwidth test. Its numbers
// count messages since the connection was made.
type sendState struct {
	first     int64 // where this burst began
	signaled  int64 // the last message that will give a completion
	completed int64
	// siw completes messages ahead of an earlier probe, which keeps their slots in use.
	finished int64
	probing  bool
	slot     int // of the next message
}

// A stream runs one size of a bandwidth test, in both directions if need be.
type stream struct {
	cfg     *Config
	side    *side
	set     *connSet
	credits creditFlow

	size          int
	slots, stride int
	list          int64 // requests in a post
	flags         verbs.SendFlags
	flushes       bool          // it goes by completions, so the last message of a burst is signaled
	buffers       [][]verbs.SGE // for each connection: the slots, then those to read back into
	sends         []verbs.SendWR
	recvs         []verbs.RecvWR

	arrived     int64         // messages received, on all connections
	lastArrival time.Duration // on UC and UD
	sent        int64
	turn        int // empty polls in a row

	probes     int   // in flight
	probed     int64 // what they will confirm
	deliveries *deliveries
}

func newStream(t *side, set *connSet, size int) *stream {
	cfg := t.cfg
	s := &stream{cfg: cfg, side: t, set: set, credits: creditFlow{cfg: cfg, set: set}, size: size, list: int64(cfg.PostList)}
	s.flushes = set.goesByCompletions()
	s.slots, s.stride = cfg.slots(size, set.ctl.Cycle, set.ctl.Line)
	if size <= cfg.Inline {
		s.flags = verbs.Inline
	}
	s.sends = make([]verbs.SendWR, cfg.PostList*cfg.requestsPerMessage())
	s.recvs = make([]verbs.RecvWR, 0, len(set.wcs))
	for _, dc := range set.conns {
		sges := make([]verbs.SGE, s.slots*cfg.requestsPerMessage())
		for i := range sges {
			sges[i] = verbs.SGE{Buf: dc.local.Bytes()[i*s.stride:][:size], LKey: dc.local.LKey()}
		}
		s.buffers = append(s.buffers, sges)
		dc.send.slot = int(dc.posted % int64(s.slots))
	}
	if s.credits.start(); s.credits.window > 0 {
		s.list = min(s.list, s.credits.window/2)
	}
	return s
}

func (s *stream) run(ctx context.Context, res *measure.Result) error {
	if s.cfg.unreliable() && s.cfg.sendBW() && !s.set.ctl.Stock {
		return s.runCounted(ctx, res)
	}
	warmup := max(s.cfg.Warmup, 0)
	if s.set.ctl.Stock && s.cfg.sendBW() {
		warmup = 0 // perftest receives just so many
	}
	expected := (int64(warmup) + int64(s.cfg.Iterations)) * int64(len(s.set.conns))
	if !s.cfg.client && !s.cfg.Bidirectional {
		return s.receive(ctx, expected, res)
	}
	began, err := clock.Now(), s.measure(ctx, warmup, res)
	if err == nil && s.cfg.Duration == 0 {
		res.Iterations = int64(s.cfg.Iterations) * int64(len(s.set.conns)) // the last few may have had no credit
	}
	if s.cfg.Endless && s.cfg.Bidirectional && s.set.ctl.Stock {
		// No rows are exchanged, so perftest takes the other direction to equal its own.
		res.Unconfirmed = true
		res.AddDirection(*res)
	}
	if err != nil || !s.cfg.sendBW() || !s.cfg.Bidirectional {
		return err
	}
	if s.cfg.Duration == 0 {
		var inbound measure.Result
		err = s.receive(ctx, expected, &inbound)
		res.Lost = inbound.Lost
		return err
	}
	if s.set.ctl.Stock { // it sends no row, so count the other direction here
		var inbound measure.Result
		inbound.SetRates(s.arrived, s.arrived*int64(s.size), clock.Now()-began)
		res.AddDirection(inbound)
	}
	return nil
}

// measure is the sending end's part.
func (s *stream) measure(ctx context.Context, warmup int, res *measure.Result) error {
	if s.cfg.sendBW() && s.set.retriesSends() && s.cfg.Duration > 0 && !s.cfg.Endless {
		// perftest posts no receive once its time is up, so our last Sends may be retried for ever.
		var cancel context.CancelFunc
		ctx, cancel = s.cfg.schedule().limit(ctx, Grace/2, errTimeUp)
		defer cancel()
	}
	if err := s.side.bandwidth(ctx, s, warmup, res); !errors.Is(err, errTimeUp) {
		return err
	}
	if res.Iterations == 0 {
		return ErrNothingMeasured
	}
	return nil
}

func (s *stream) burst(ctx context.Context, count int64, until time.Duration, probes bool, c *deliveries) error {
	s.deliveries, s.probed = c, 0
	for _, dc := range s.set.conns {
		op, _ := s.probeOf(dc)
		c.unconfirmed = c.unconfirmed || op != verbs.OpRead && s.set.completesEarly()
	}
	var credits *creditLog
	if s.credits.confirms() {
		credits = s.credits.newLog(deliveries{began: c.began, at: c.began})
		defer credits.replace(c)
	}
	before := s.sent
	err := s.send(ctx, count, until, probes, credits)
	if err == nil && credits != nil {
		err = s.awaitCredits(ctx, credits)
	}
	if err == nil || interrupted(ctx) {
		later, cancel := afterward(ctx)
		defer cancel()
		err = cmp.Or(err, s.confirm(later, s.sent-before), ended(ctx))
	}
	if errors.Is(err, errTimeUp) {
		c.confirmAt(max(until, c.at), s.completedInBurst())
	}
	return err
}

// send posts count messages on each connection, or stops at a time.
func (s *stream) send(ctx context.Context, count int64, until time.Duration, probes bool, credits *creditLog) error {
	before, limit := s.sent, s.cfg.rateLimit(s.size, count, clock.Now())
	for _, dc := range s.set.conns {
		dc.send.first = dc.posted
	}
	for {
		allowed, next, last := count, time.Duration(forever), false
		if limit.interval > 0 { // what falls due by the end is still sent
			t := min(clock.Now(), until)
			allowed, next = limit.allowed(t)
			last = t == until
		}
		more, noCredit := false, false
		for _, dc := range s.set.conns {
			short, err := s.fill(dc, allowed)
			if err != nil {
				return err
			}
			more, noCredit = more || dc.posted-dc.send.first < count, noCredit || short
		}
		if !more || last {
			return nil
		}
		s.side.progress.done.Store(s.sent)
		var err error
		// A credit raises no event, so a sender that needs one cannot sleep.
		if sleeps := s.cfg.Events && !noCredit; next == forever {
			err = s.poll(ctx, sleeps)
		} else {
			err = s.pollUntil(ctx, sleeps, min(next, until)-clock.Now())
		}
		if err == nil && credits != nil {
			_, err = s.credits.update(credits)
		}
		if err != nil {
			return err
		}
		if !probes && until == forever {
			continue
		}
		t := clock.Now()
		if t >= until && limit.interval == 0 {
			return nil
		}
		if probes && s.flushes {
			s.markStretch(t)
		} else if probes && s.probes == 0 && t-s.deliveries.at >= probeInterval {
			if err := s.probe(s.sent - before); err != nil {
				return err
			}
		}
	}
}

// fill posts what the connection has room for, up to so many messages of this burst,
// and reports whether it lacks credit.
func (s *stream) fill(dc *dataConn, allowed int64) (noCredit bool, err error) {
	depth, every, op := int64(s.cfg.TxDepth), int64(s.cfg.SignalEvery), s.cfg.Op
	buffers := s.buffers[dc.index]
	atomic := s.cfg.atomic()
	for {
		n := min(s.list, allowed-(dc.posted-dc.send.first))
		if n == 0 || dc.posted+n-dc.send.completed > depth {
			return false, nil
		}
		if noCredit, err = s.credits.lacks(dc, n); noCredit {
			return true, err
		}
		wrs := s.sends[:n]
		for i := range wrs {
			wr := &wrs[i]
			wr.Op, wr.Flags, wr.SGL = op, s.flags|verbs.Unsignaled, buffers[dc.send.slot:dc.send.slot+1]
			wr.Remote = dc.target().Add(dc.send.slot * s.stride)
			wr.Dest = dc.dest
			if atomic {
				wr.Atomic = increment(dc.posted / int64(s.slots))
			}
			if dc.send.slot++; dc.send.slot == s.slots {
				dc.send.slot = 0
			}
			dc.posted++
			// Unsignaled work must never keep the next list from fitting.
			if run := dc.posted - dc.send.signaled; run >= every || run+s.list > depth || s.flushes && dc.posted-dc.send.first == allowed {
				wr.ID, wr.Flags, dc.send.signaled = dc.id(forData, dc.posted), s.flags, dc.posted
			}
		}
		if s.cfg.Verify {
			wrs = s.prepareChecks(dc, wrs)
		}
		if _, err := dc.qp.PostSend(wrs); err != nil {
			return false, err
		}
		s.sent += n
	}
}

// repost puts back the receives gathered from one connection's messages.
func (s *stream) repost(dc *dataConn) error {
	if len(s.recvs) == 0 {
		return nil
	}
	_, err := dc.receives.PostRecv(s.recvs)
	s.arrived += int64(len(s.recvs))
	if s.recvs = s.recvs[:0]; s.cfg.unreliable() {
		s.lastArrival = clock.Now()
	}
	if err != nil {
		return err
	}
	return s.credits.give(dc)
}

// poll handles one batch of completions, which may be empty unless it sleeps.
func (s *stream) poll(ctx context.Context, sleeps bool) (err error) {
	var wcs []verbs.Completion
	if sleeps {
		wcs, err = s.set.sleep(ctx)
	} else {
		var n int
		n, err = s.set.cq.Poll(s.set.wcs[:])
		wcs = s.set.wcs[:n]
	}
	if err != nil {
		return err
	}
	if len(wcs) == 0 {
		s.turn++
		return idle(ctx, s.turn)
	}
	s.turn = 0
	var from *dataConn // whose receives are being gathered
	for i := range wcs {
		wc := &wcs[i]
		if wc.Status != verbs.StatusOK {
			return wc.Err()
		}
		purpose, dc, n := s.set.parseID(wc.ID)
		if purpose == forReceive && s.set.srq != nil {
			dc = s.set.byQP[wc.QP]
		}
		// Credit must not be given for a receive that is still to be posted.
		if dc != from || purpose == forCredit {
			if err = s.repost(from); err != nil {
				return err
			}
			from = dc
		}
		switch purpose {
		case forReceive:
			s.recvs = s.recvs[:len(s.recvs)+1]
			s.recvs[len(s.recvs)-1], err = s.set.takeMessage(dc, wc, s.size)
		case forData:
			if dc.send.finished = max(dc.send.finished, n); !dc.send.probing {
				dc.send.completed = dc.send.finished
			}
			if s.cfg.Verify {
				err = s.check(dc, n-1)
			}
		case forProbe:
			dc.send.finished, dc.send.probing = max(dc.send.finished, n), false
			dc.send.completed = dc.send.finished
			if s.probes--; s.probes == 0 {
				s.deliveries.confirm(s.probed)
			}
		case forCredit:
			dc.credit.writing = false
			err = s.credits.give(dc)
		}
		if err != nil {
			return err
		}
	}
	if err = s.repost(from); err != nil {
		return err
	}
	return ended(ctx)
}
