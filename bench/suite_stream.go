package bench

import (
	"context"
	"errors"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// flow is the state of a lane in a bandwidth test. Its numbers count messages
// since the connection was made.
type flow struct {
	goal      int64 // where this burst ends
	signaled  int64 // the last message that will give a completion
	completed int64
	// siw completes messages ahead of an earlier probe, which keeps their slots in use.
	finished int64
	probing  bool
	slot     int // of the next message
	account
}

// A stream runs one size of a bandwidth test, in both directions if need be.
type stream struct {
	*session
	size          int
	slots, stride int
	list          int64 // requests in a post
	op            verbs.Opcode
	flags         verbs.SendFlags
	buffers       [][]verbs.SGE // for each lane: the slots, then those to read back into
	sends         []verbs.SendWR
	recvs         []verbs.RecvWR
	extra         [1]verbs.SendWR
	extraSGE      [1]verbs.SGE
	word          [creditSize]byte

	window     int64 // receives that a sender may count on; 0 if it needs none
	lastCredit int64 // no credit follows one above this
	arrived    int64 // messages received, on all lanes
	sent       int64
	turn       int // empty polls in a row

	probes int   // in flight
	probed int64 // what they will confirm
	tally  *tally
}

func (s *session) newStream(size int) *stream {
	st := &stream{session: s, size: size, op: s.opcode(), list: int64(s.PostList)}
	st.slots, st.stride = s.slots(size, s.ctl.Cycle, s.ctl.Line)
	if size <= s.Inline {
		st.flags = verbs.Inline
	}
	st.sends = make([]verbs.SendWR, s.PostList*s.requestsPerMessage())
	st.recvs = make([]verbs.RecvWR, 0, len(s.wcs))
	for _, l := range s.lanes {
		sges := make([]verbs.SGE, st.slots*s.requestsPerMessage())
		for i := range sges {
			sges[i] = verbs.SGE{Buf: l.local.Bytes()[i*st.stride:][:size], LKey: l.local.LKey()}
		}
		st.buffers = append(st.buffers, sges)
		l.slot = int(l.posted % int64(st.slots))
	}
	st.openAccounts()
	return st
}

func (s *stream) run(ctx context.Context, res *Result) error {
	warmup := max(s.Warmup, 0)
	if s.ctl.Stock && s.Test == SendBW {
		warmup = 0 // perftest receives just so many
	}
	expected := (int64(warmup) + int64(s.Iterations)) * int64(len(s.lanes))
	if !s.client && !s.Bidirectional {
		return s.listen(ctx, expected, res)
	}
	began, err := now(), s.bandwidth(ctx, s, warmup, res)
	if err == nil && s.Duration == 0 {
		res.Iterations = int64(s.Iterations) * int64(len(s.lanes)) // the last few may have had no credit
	}
	if err != nil || s.Test != SendBW || !s.Bidirectional {
		return err
	}
	if s.Duration == 0 {
		return s.listen(ctx, expected, new(Result))
	}
	if s.ctl.Stock { // it sends no row, so count the other direction here
		var inbound Result
		inbound.setRates(s.arrived, s.arrived*int64(s.size), now()-began)
		res.addDirection(inbound)
	}
	return nil
}

// listen only receives, until the expected messages have come or time is up.
func (s *stream) listen(ctx context.Context, expected int64, res *Result) error {
	if s.Duration == 0 {
		s.goal.Store(expected)
		began := now()
		for s.arrived < expected {
			if err := s.pump(ctx, s.Events); err != nil {
				return err
			}
			s.done.Store(s.arrived)
		}
		if s.ctl.Stock {
			res.Iterations = expected
			res.setRates(expected, expected*int64(s.size), now()-began)
		}
		return nil
	}
	for s.arrived == 0 {
		if err := s.pump(ctx, s.Events); err != nil {
			return err
		}
	}
	tt := s.timetable()
	ctx, cancel := tt.limit(ctx, 0, errTimeUp)
	defer cancel()
	for {
		before := s.arrived
		if err := s.pump(ctx, s.Events); errors.Is(err, errTimeUp) {
			break
		} else if err != nil {
			return err
		}
		if s.ctl.Stock && s.arrived > before {
			if t := now(); t >= tt.from && t < tt.to {
				res.Iterations += s.arrived - before
			}
		}
	}
	res.setRates(res.Iterations, res.Iterations*int64(s.size), tt.to-tt.from)
	return nil
}

func (s *stream) burst(ctx context.Context, count int64, until time.Duration, probes bool, c *tally) error {
	for _, l := range s.lanes {
		l.goal = l.posted + min(count, forever-l.posted)
	}
	s.tally = c
	for _, l := range s.lanes {
		op, _ := s.probeOf(l)
		c.unconfirmed = c.unconfirmed || op != verbs.OpRead && s.completesEarly()
	}
	var credits *creditLog
	if s.confirmsByCredit() {
		credits = s.newCreditLog(tally{began: c.began, at: c.began})
		defer credits.replace(c)
	}
	before := s.sent
	for {
		more, starved := false, false
		for _, l := range s.lanes {
			short, err := s.fill(l)
			if err != nil {
				return err
			}
			more, starved = more || l.posted < l.goal, starved || short
		}
		if !more {
			break
		}
		s.done.Store(s.sent)
		// A credit raises no event, so a sender that needs one cannot sleep.
		if err := s.pump(ctx, s.Events && !starved); err != nil {
			return err
		}
		if credits != nil {
			if _, err := s.logCredits(credits); err != nil {
				return err
			}
		}
		if !probes && until == forever {
			continue
		}
		t := now()
		if t >= until {
			break
		}
		if probes && s.probes == 0 && t-c.at >= probeInterval {
			if err := s.probe(s.sent - before); err != nil {
				return err
			}
		}
	}
	if credits != nil {
		if err := s.awaitCredits(ctx, credits); err != nil {
			return err
		}
	}
	if err := s.awaitProbes(ctx); err != nil {
		return err
	}
	if err := s.probe(s.sent - before); err != nil {
		return err
	}
	return s.awaitProbes(ctx)
}

func (s *stream) awaitProbes(ctx context.Context) (err error) {
	for s.probes > 0 && err == nil {
		err = s.pump(ctx, s.Events)
	}
	return err
}

// probe posts a Read behind the messages of each lane. Its response proves that
// they were placed (RFC 5040 §5.5), whereas a Send or Write completes as soon as
// TCP has it.
func (s *stream) probe(messages int64) error {
	s.probes, s.probed = len(s.lanes), messages
	for _, l := range s.lanes {
		op, length := s.probeOf(l)
		l.signaled, l.probing = l.posted, true
		if err := s.postExtra(l, op, l.id(forProbe, l.posted), l.local, len(l.local.Bytes())-probeSink, length); err != nil {
			return err
		}
	}
	return nil
}

// probeOf chooses a lane's probe. A Write confirms nothing, and only flushes the
// send queue.
//
// perftest's memory can be read only in its Read tests. An empty Read needs no
// access right (§5.2.1), but if one reaches siw while that is sending, siw answers
// from the buffer of its last request, and the connection fails.
func (s *stream) probeOf(l *lane) (op verbs.Opcode, length int) {
	switch {
	case !l.canRead && !s.Test.fetches():
		return verbs.OpWrite, 0
	case !s.ctl.Stock || s.Test == ReadBW:
		return verbs.OpRead, 1
	case s.Test.atomic() || s.Test == WriteBW && !s.Bidirectional:
		return verbs.OpRead, 0
	}
	return verbs.OpWrite, 0
}

func (s *stream) postExtra(l *lane, op verbs.Opcode, id uint64, mr verbs.MR, offset, length int) error {
	s.extraSGE[0] = verbs.SGE{Buf: mr.Bytes()[offset:][:length], LKey: mr.LKey()}
	s.extra[0] = verbs.SendWR{ID: id, Op: op, SGL: s.extraSGE[:], Remote: l.peer}
	_, err := l.qp.PostSend(s.extra[:])
	return err
}

// fill posts what the lane has room for, and reports whether it lacks credit.
func (s *stream) fill(l *lane) (starved bool, err error) {
	depth, every, op := int64(s.TxDepth), int64(s.SignalEvery), s.op
	buffers := s.buffers[l.index]
	for {
		n := min(s.list, l.goal-l.posted)
		if n == 0 || l.posted+n-l.completed > depth {
			return false, nil
		}
		if starved, err = s.lacksCredit(l, n); starved {
			return true, err
		}
		wrs := s.sends[:n]
		for i := range wrs {
			wr := &wrs[i]
			wr.Op, wr.Flags, wr.SGL = op, s.flags|verbs.Unsignaled, buffers[l.slot:l.slot+1]
			wr.Remote = l.peer.Add(l.slot * s.stride)
			if op >= verbs.OpFetchAdd {
				wr.Atomic = increment(l.posted / int64(s.slots))
			}
			if l.slot++; l.slot == s.slots {
				l.slot = 0
			}
			l.posted++
			// Unsignaled work must never keep the next list from fitting.
			if run := l.posted - l.signaled; run >= every || run+s.list > depth {
				wr.ID, wr.Flags, l.signaled = l.id(forData, l.posted), s.flags, l.posted
			}
		}
		if s.Verify {
			wrs = s.prepareChecks(l, wrs)
		}
		if _, err := l.qp.PostSend(wrs); err != nil {
			return false, err
		}
		s.sent += n
	}
}

// prepareChecks gives the requests just built their payloads. A Write's target
// hears nothing of it, so each is followed by a Read that brings it back.
func (s *stream) prepareChecks(l *lane, wrs []verbs.SendWR) []verbs.SendWR {
	n := len(wrs)
	for i := range n {
		wr, seq := &wrs[i], l.posted-int64(n-i)
		slot := int(seq % int64(s.slots))
		if s.Test.fetches() {
			s.spoil(wr.SGL[0].Buf, slot*s.stride)
			continue
		}
		fillPayload(wr.SGL[0].Buf, seq, s.client)
		if s.Test == WriteBW {
			sink := s.buffers[l.index][s.slots+slot:][:1]
			fillPayload(sink[0].Buf, seq, !s.client)
			wr.Flags |= verbs.Unsignaled
			wrs = append(wrs, verbs.SendWR{ID: wr.ID, Op: verbs.OpRead, SGL: sink, Remote: wr.Remote})
		}
	}
	return wrs
}

// check verifies message seq, which has just completed.
func (s *stream) check(l *lane, seq int64) error {
	slot, buffers := int(seq%int64(s.slots)), s.buffers[l.index]
	switch {
	case s.Test == WriteBW:
		return checkPayload(buffers[s.slots+slot].Buf, seq, s.client)
	case s.Test.fetches():
		return s.checkFetched(buffers[slot].Buf, slot*s.stride, seq/int64(s.slots))
	}
	return nil
}

// repost puts back the receives gathered from one lane's messages.
func (s *stream) repost(l *lane) error {
	if len(s.recvs) == 0 {
		return nil
	}
	_, err := l.receives.PostRecv(s.recvs)
	s.arrived += int64(len(s.recvs))
	s.recvs = s.recvs[:0]
	if err != nil {
		return err
	}
	return s.giveCredit(l)
}

// pump handles one batch of completions, which may be empty unless it sleeps.
func (s *stream) pump(ctx context.Context, sleeps bool) (err error) {
	var wcs []verbs.Completion
	if sleeps {
		wcs, err = s.sleep(ctx)
	} else {
		var n int
		n, err = s.cq.Poll(s.wcs[:])
		wcs = s.wcs[:n]
	}
	if err != nil {
		return err
	}
	if len(wcs) == 0 {
		s.turn++
		return idle(ctx, s.turn)
	}
	s.turn = 0
	var from *lane // whose receives are being gathered
	for i := range wcs {
		wc := &wcs[i]
		if wc.Status != verbs.StatusOK {
			return wc.Err()
		}
		purpose, l, n := s.parseID(wc.ID)
		if purpose == forReceive && s.srq != nil {
			l = s.byQP[wc.QP]
		}
		// Credit must not be given for a receive that is still to be posted.
		if l != from || purpose == forCredit {
			if err = s.repost(from); err != nil {
				return err
			}
			from = l
		}
		switch purpose {
		case forReceive:
			s.recvs = s.recvs[:len(s.recvs)+1]
			s.recvs[len(s.recvs)-1], err = s.take(l, wc, s.size)
		case forData:
			if l.finished = max(l.finished, n); !l.probing {
				l.completed = l.finished
			}
			if s.Verify {
				err = s.check(l, n-1)
			}
		case forProbe:
			l.finished, l.probing = max(l.finished, n), false
			l.completed = l.finished
			if s.probes--; s.probes == 0 {
				s.tally.confirm(s.probed)
			}
		case forCredit:
			l.crediting = false
			err = s.giveCredit(l)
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
