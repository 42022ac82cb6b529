package verbstest

import (
	"context"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var cqTests = []test{
	{"PollTakesWhatFits", pollTakesWhatFits},
	{"WaitBlocks", waitBlocks},
	{"WaitHeedsContext", waitHeedsContext},
	{"CloseWakes", closeWakes},
	{"Misuse", cqMisuse},
	{"NotifyOnce", notifyOnce},
	{"NotifyOnlyForLaterCompletions", notifyLater},
	{"NotifySolicited", notifySolicited},
	{"NotifySolicitedOnFailure", notifyOnFailure},
	{"SharedChannel", sharedChannel},
	{"CloseWithNotificationPending", closeNotified},
	{"Overrun", overrun},
}

// deliver sends n empty messages, and returns once they have completed at the
// server, which has not polled.
func deliver(c, s *end, n int, flags verbs.SendFlags) {
	c.f.Helper()
	for id := range uint64(n) {
		s.recv(id, nil)
		c.do(verbs.SendWR{Flags: flags})
	}
	c.read(s.alloc(1).Remote(), 1)
}

func pollTakesWhatFits(f *fixture) {
	c, s := f.pair()
	deliver(c, s, 5, 0)
	wcs := make([]verbs.Completion, 3)
	f.equal(3, must(s.rcq.Poll(wcs))(f))
	f.equal(uint64(2), wcs[2].ID)
	// Wait returns what there is, and does not hold out for a full slice.
	f.equal(2, must(s.rcq.Wait(f.ctx, wcs))(f))
	f.equal(uint64(4), wcs[1].ID)
	f.empty(s.rcq)
}

func waitBlocks(f *fixture) {
	c, s := f.connect(terms{}, withReceive)
	wcs := make([]verbs.Completion, 1)
	wait := f.blocked(func() error { return errOf(s.rcq.Wait(f.ctx, wcs)) })
	c.do(verbs.SendWR{})
	f.ok(wait())
	f.equal(uint64(1), wcs[0].ID)
}

func waitHeedsContext(f *fixture) {
	c, s := f.pair()
	wait := func(ctx context.Context) (int, error) { return s.rcq.Wait(ctx, make([]verbs.Completion, 1)) }
	silent(f, wait, "nothing was sent")
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	canceled := f.blocked(func() error { return errOf(wait(ctx)) })
	cancel()
	f.is(canceled(), context.Canceled)
	barrier(c, s)
}

func closeWakes(f *fixture) {
	cq, channel := f.client.newCQ(verbs.CQConfig{}), must(f.client.dev.CreateCompChannel())(f)
	wait := func() error { return errOf(cq.Wait(f.ctx, make([]verbs.Completion, 1))) }
	next := func() error { return errOf(channel.Next(f.ctx)) }
	calls := []func() error{f.blocked(wait), f.blocked(wait), f.blocked(next), f.blocked(next)}
	f.close(cq, channel)
	for _, woken := range calls {
		f.is(woken(), verbs.ErrClosed)
	}
}

func cqMisuse(f *fixture) {
	plain := f.client.newCQ(verbs.CQConfig{})
	f.is(errOf(plain.Wait(f.ctx, nil)), verbs.ErrInvalid, "Wait with no room")
	f.is(plain.Arm(verbs.NotifyAll), verbs.ErrInvalid, "Arm with no channel")
	notified := f.client.newCQ(verbs.CQConfig{Channel: must(f.client.dev.CreateCompChannel())(f)})
	f.is(errOf(notified.Wait(f.ctx, make([]verbs.Completion, 1))), verbs.ErrInvalid, "Wait with a channel")
	f.is(notified.Arm(9), verbs.ErrInvalid, "an unknown kind of notification")
}

// notified connects a server whose receive CQ reports to the channel, or to a
// new one if that is nil.
func (f *fixture) notified(channel verbs.CompChannel) (c, s *end, _ verbs.CompChannel) {
	f.Helper()
	if channel == nil {
		channel = must(f.server.dev.CreateCompChannel())(f)
	}
	c, s = f.connect(terms{}, terms{qp: verbs.QPConfig{RecvCQ: f.server.newCQ(verbs.CQConfig{Channel: channel})}})
	return c, s, channel
}

func (f *fixture) fired(channel verbs.CompChannel, want verbs.CQ) {
	f.Helper()
	f.same(want, must(channel.Next(f.ctx))(f), "the CQ that fired")
}

func notifyOnce(f *fixture) {
	c, s, channel := f.notified(nil)
	for range 2 {
		f.ok(s.rcq.Arm(verbs.NotifyAll))
		f.ok(s.rcq.Arm(verbs.NotifyAll))
		deliver(c, s, 2, 0)
		f.fired(channel, s.rcq)
		silent(f, channel.Next, "a CQ fires once")
		s.received(0, 0)
		s.received(1, 0)
	}
}

func notifyLater(f *fixture) {
	c, s, channel := f.notified(nil)
	deliver(c, s, 1, 0)
	f.ok(s.rcq.Arm(verbs.NotifyAll))
	silent(f, channel.Next, "the completion came before Arm")
	s.received(0, 0)
	f.empty(s.rcq) // polling leaves it armed
	deliver(c, s, 1, 0)
	f.fired(channel, s.rcq)
}

func notifySolicited(f *fixture) {
	c, s, channel := f.notified(nil)
	f.ok(s.rcq.Arm(verbs.NotifySolicited))
	deliver(c, s, 1, 0)
	silent(f, channel.Next, "the message was not solicited")
	s.received(0, 0)
	deliver(c, s, 1, verbs.Solicited)
	s.received(0, 0)
	s.skipIf(ignoresSolicited)
	f.fired(channel, s.rcq)
}

func notifyOnFailure(f *fixture) {
	f.server.skipIf(ignoresSolicited)
	c, s, channel := f.notified(nil)
	s.recv(1, nil)
	f.ok(s.rcq.Arm(verbs.NotifySolicited))
	f.ok(c.ep.Disconnect())
	f.fired(channel, s.rcq)
	s.flushed(s.rcq, 1)
}

func sharedChannel(f *fixture) {
	c1, s1, channel := f.notified(nil)
	c2, s2, _ := f.notified(channel)
	f.ok(s1.rcq.Arm(verbs.NotifyAll))
	f.ok(s2.rcq.Arm(verbs.NotifyAll))
	deliver(c2, s2, 1, 0)
	f.fired(channel, s2.rcq)
	deliver(c1, s1, 1, 0)
	f.fired(channel, s1.rcq)
}

// libibverbs would block for ever here, over an event that was not acknowledged.
func closeNotified(f *fixture) {
	c, s, channel := f.notified(nil)
	for taken := range 2 {
		f.ok(s.rcq.Arm(verbs.NotifyAll))
		deliver(c, s, 1, 0)
		if taken == 0 {
			f.fired(channel, s.rcq)
		}
	}
	f.close(s.ep, s.rcq)
	silent(f, channel.Next, "the CQ is closed")
	f.close(channel)
}

func overrun(f *fixture) {
	bystander, served := f.pair()
	small := f.server.newCQ(verbs.CQConfig{Depth: 2})
	c, s := f.connect(terms{}, terms{qp: verbs.QPConfig{RecvCQ: small}})
	deliver(c, s, small.Depth(), 0)
	f.ok(s.qp.Err())
	s.recv(0, nil)
	c.post(verbs.SendWR{})

	ev := s.event(verbs.EventCQError)
	f.same(small, ev.CQ, "the event's CQ")
	f.is(ev.Err, verbs.ErrOverrun)
	wcs := make([]verbs.Completion, 1)
	f.is(errOf(small.Poll(wcs)), verbs.ErrOverrun)
	f.is(errOf(small.Wait(f.ctx, wcs)), syscall.EOVERFLOW)
	require.ErrorIs(f, s.ended(), verbs.ErrOverrun)
	_ = c.ended()
	barrier(bystander, served)
	f.close(s.ep, small)
}
