package verbstest

import (
	"context"
	"errors"
	"runtime"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var resetTests = []test{
	{"DropsUnfinishedWork", resetDropsWork},
	{"DropsUnansweredWork", resetDropsUnanswered},
	{"KeepsCompletions", resetKeepsCompletions},
	{"KeepsCause", resetKeepsCause},
	{"ToAnotherPeer", resetToAnotherPeer},
	{"IgnoresLateAnswer", resetIgnoresAnswer},
	{"LeavesSRQ", resetLeavesSRQ},
	{"UD", resetDatagrams},
	{"UnderTraffic", resetUnderTraffic},
}

// reset checks that the QP is as new, but for its number.
func (e *end) reset() {
	e.f.Helper()
	want, state := e.qp.Addr(), verbs.QPInit
	if e.qp.Config().Type == verbs.UD {
		state = verbs.QPReadyToSend
	}
	e.f.ok(e.qp.Reset())
	want.PSN = e.qp.Addr().PSN
	e.f.equal(want, e.qp.Addr())
	e.f.ok(e.qp.Err())
	e.inState(state)
}

func rejoin(c, s *end) {
	c.f.Helper()
	c.reset()
	s.reset()
	s.join(c, unhurried.link)
	c.join(s, unhurried.link)
}

var shallow = terms{qp: verbs.QPConfig{SendDepth: 4, RecvDepth: 4}}

func resetDropsWork(f *fixture) {
	c, s := f.joined(shallow, unhurried)
	cfg, psns := c.qp.Config(), map[verbs.PSN]bool{}
	for range 3 {
		overfill(f, c.qp.PostRecv, cfg.RecvDepth)
		overfill(f, c.qp.PostSend, cfg.SendDepth) // they find no receive
		psns[c.qp.Addr().PSN] = true
		rejoin(c, s)
		f.empty(c.scq)
		f.empty(c.rcq)
	}
	require.Greater(f, len(psns), 1, "PSNs")
	barrier(c, s)
	barrier(s, c)
	c.reset()
	f.is(c.tryPost(verbs.SendWR{}), verbs.ErrInvalid, "a Send before Connect")
	c.reset()
}

func resetDropsUnanswered(f *fixture) {
	c, s := f.client.lone(shallow), f.server.lone(terms{})
	c.join(s, verbs.QPParams{Timeout: verbs.None})
	overfill(f, c.qp.PostSend, c.qp.Config().SendDepth)
	c.idle(c.scq, "the peer has not connected")
	rejoin(c, s)
	transfer(c, s, verbs.OpSend, 9)
}

func resetKeepsCompletions(f *fixture) {
	c, s := f.joined(terms{}, shallow)
	s.recv(1, nil)
	s.recv(2, nil)
	c.do(verbs.SendWR{})
	c.read(s.alloc(1).Remote(), 1) // so the receive has completed
	rejoin(c, s)
	overfill(f, s.qp.PostRecv, s.qp.Config().RecvDepth)
	s.received(1, 0)
	f.empty(s.rcq)
	overfill(f, s.qp.PostRecv, 0) // the old completion has freed no slot of the new work
	c.do(verbs.SendWR{})
	s.received(0, 0)
	overfill(f, s.qp.PostRecv, 1)
}

func resetKeepsCause(f *fixture) {
	c, s := f.joined(terms{link: verbs.QPParams{RNRRetryCount: verbs.None}, prepare: withReceive.prepare}, terms{})
	c.post(verbs.SendWR{ID: 2}, verbs.SendWR{ID: 3})
	polled := c.expect(c.scq, 2, verbs.StatusRNRRetryExceeded)
	cause := c.ended()
	f.ok(c.qp.Drain(f.ctx))
	rejoin(c, s)
	for _, wc := range []verbs.Completion{polled, c.expect(c.scq, 3, verbs.StatusFlushed), c.expect(c.rcq, 1, verbs.StatusFlushed)} {
		f.is(wc.Err(), cause, "request %d", wc.ID)
	}
	f.ok(c.qp.Err()) // the old failures have not ended the new connection
	barrier(c, s)
	barrier(s, c)
}

func resetToAnotherPeer(f *fixture) {
	c, first := f.joined(terms{link: verbs.QPParams{ORD: verbs.None, Deny: verbs.RemoteWrite, MTU: 256}}, terms{link: verbs.QPParams{MTU: 256}})
	barrier(c, first)
	c.reset()
	s := f.server.lone(terms{})
	s.join(c, verbs.QPParams{})
	c.join(s, verbs.QPParams{})
	transfer(c, s, verbs.OpRead, 5000)
	transfer(s, c, verbs.OpWrite, 5000)
	f.empty(first.rcq)
}

// The emulator numbers each side's attempts in a byte, and the rounds take the two
// through every difference.
func resetIgnoresAnswer(f *fixture) {
	rounds := 2
	if f.client.emulated() {
		rounds = 256
	}
	c, s := f.joined(terms{}, terms{})
	beside, its := f.joined(terms{}, terms{})
	write := verbs.SendWR{Op: verbs.OpWrite, Flags: verbs.Unsignaled, Remote: s.alloc(1).Remote()}
	for range rounds {
		c.post(write)
		c.reset()
		barrier(beside, its) // so the answer has come
		for range 2 {
			s.reset()
			s.join(c, verbs.QPParams{})
		}
		c.join(s, verbs.QPParams{})
		barrier(s, c)
	}
}

func resetLeavesSRQ(f *fixture) {
	_, tm := f.newSRQ(2)
	c, s := f.joined(terms{}, tm)
	for id := range uint64(2) {
		if id > 0 {
			rejoin(c, s)
		}
		c.do(verbs.SendWR{})
		s.received(id, 0)
	}
}

func resetDatagrams(f *fixture) {
	c, s, to := f.datagramPair()
	s.recv(1, whole(s.alloc(verbs.GRHLen)))
	c.reset()
	s.reset()
	datagram(c, s, to, 8)
}

// Calls that race with a Reset may be refused, but must not harm what follows it.
func resetUnderTraffic(f *fixture) {
	c, s := f.joined(terms{}, terms{})
	write := []verbs.SendWR{{Op: verbs.OpWrite, SGL: whole(c.alloc(span)), Remote: s.alloc(span).Remote()}}
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	completed := make(chan struct{})
	traffic := f.start(func() error {
		defer close(completed)
		wcs := make([]verbs.Completion, 16)
		for ; ctx.Err() == nil; runtime.Gosched() {
			if _, err := c.qp.PostSend(write); err != nil && !isAny(err, verbs.ErrInvalid, verbs.ErrQueueFull) {
				return err
			}
			n, err := c.scq.Poll(wcs)
			for i := range n {
				err = errors.Join(err, wcs[i].Err())
				select {
				case completed <- struct{}{}:
				default:
				}
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	for range 10 {
		<-completed
		rejoin(c, s)
	}
	stop()
	f.ok(traffic())
	barrier(s, c)
}
