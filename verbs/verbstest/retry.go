package verbstest

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var retryTests = []test{
	{"PeerConnectsLate", peerConnectsLate},
	{"NoAnswer", noAnswer},
	{"LateReceive", lateReceive},
	{"LateSRQReceive", lateSRQReceive},
	{"LateReceiveThroughEndpoints", lateReceiveThroughEndpoints},
	{"ReceiverNeverReady", neverReady},
	{"AtomicBehindRefusedSend", atomicRunsOnce},
	{"OtherQPsGoOn", othersGoOn},
}

func peerConnectsLate(f *fixture) {
	c, s := f.client.lone(terms{}), f.server.lone(terms{})
	data, dst := pattern(5000, 1), s.alloc(5000)
	s.recv(1, whole(dst))
	c.join(s, verbs.QPParams{Timeout: 250 * time.Millisecond})
	c.post(verbs.SendWR{ID: 2, SGL: whole(c.region(data, 0))})
	c.idle(c.scq, "the peer has not connected")
	f.empty(s.rcq)
	s.join(c, verbs.QPParams{})
	c.sent(2, verbs.OpSend)
	s.received(1, len(data))
	f.holds(data, dst.Bytes(), "the message")
	barrier(c, s)
}

// A mistake is a way to get no answer. Each address in one is of a QP that the
// test has made, so no packet goes to a stranger.
type mistake struct {
	name  string
	words string // a pattern for the emulator's cause
	// arrange does all but connect c, and returns the address that c is to use.
	arrange func(c, s *end) verbs.QPAddr
}

// afterJoin is a mistake in which a peer that has connected then acts.
func afterJoin(act func(s *end) error) func(c, s *end) verbs.QPAddr {
	return func(c, s *end) verbs.QPAddr {
		addr := s.qp.Addr()
		s.join(c, verbs.QPParams{})
		s.f.ok(act(s))
		return addr
	}
}

var mistakes = []mistake{
	{"a peer in INIT", "INIT", func(_, s *end) verbs.QPAddr { return s.qp.Addr() }},
	{"a peer that was reset", "INIT", afterJoin(func(s *end) error { return s.qp.Reset() })},
	{"a peer that has ended", "ERR|error state", afterJoin(func(s *end) error { return s.qp.Drain(s.f.ctx) })},
	{"a peer that was closed", "no QP|no such QP|gone", afterJoin(func(s *end) error { return s.qp.Close() })},
	{"the number of a QP of another type", "UD", func(c, s *end) verbs.QPAddr {
		s.join(c, verbs.QPParams{})
		return s.lone(datagrams).qp.Addr()
	}},
	{"the number of a QP that has another peer", "another QP|connected to", func(c, s *end) verbs.QPAddr {
		// A packet does not name the QP that sent it, so to hardware this is a wrong PSN.
		other := c.lone(terms{}).qp.Addr()
		other.PSN = earlier(c.qp.Addr().PSN)
		s.f.ok(s.qp.Connect(other, verbs.QPParams{}))
		return s.qp.Addr()
	}},
	{"a wrong PSN", "PSN", func(c, s *end) verbs.QPAddr {
		addr := c.qp.Addr()
		addr.PSN = earlier(addr.PSN)
		s.f.ok(s.qp.Connect(addr, verbs.QPParams{}))
		return s.qp.Addr()
	}},
}

// earlier gives a PSN to expect by mistake. With a later one, a responder would take
// the requests for duplicates and acknowledge them.
func earlier(psn verbs.PSN) verbs.PSN { return (psn - 1000) & (1<<24 - 1) }

// The mistakes are all made at once, as the emulator gives each a second or more.
func noAnswer(f *fixture) {
	type attempt struct {
		mistake
		c, s *end
	}
	var attempts []attempt
	try := func(m mistake, client terms) {
		c, s := f.client.lone(client), f.server.lone(withReceive)
		f.ok(c.qp.Connect(m.arrange(c, s), verbs.QPParams{Timeout: 4 * time.Millisecond, RetryCount: 2}))
		c.post(verbs.SendWR{ID: 2}, verbs.SendWR{ID: 3})
		attempts = append(attempts, attempt{m, c, s})
	}
	for _, m := range mistakes {
		try(m, withReceive)
	}
	if gids := f.sharedGIDs(); len(gids) > 1 {
		host, other := gids[0], gids[1]
		try(mistake{"a wrong GID", "GID", func(c, s *end) verbs.QPAddr {
			client, server := c.qp.Addr(), s.qp.Addr()
			client.GID, server.GID = host[0].GID, other[1].GID
			f.ok(s.qp.Connect(client, verbs.QPParams{}))
			return server
		}}, terms{qp: verbs.QPConfig{GID: other[0]}, prepare: withReceive.prepare})
	} else {
		f.Log("the devices have no second address with which to try a wrong GID")
	}
	for _, a := range attempts {
		f.Log(a.name)
		cause := a.c.expect(a.c.scq, 2, verbs.StatusRetryExceeded).Cause
		require.Error(f, cause)
		if a.c.emulated() {
			assert.Regexp(f, a.words, cause.Error(), a.name)
		} else {
			assert.ErrorContains(f, cause, "QP number, GID, LID or PSN", a.name)
		}
		f.is(a.c.ended(), cause)
		a.c.flushed(a.c.scq, 3)
		a.c.flushed(a.c.rcq, 1)
		var wcs [1]verbs.Completion
		require.False(f, must(a.s.rcq.Poll(wcs[:]))(f) == 1 && wcs[0].Status == verbs.StatusOK, "the peer took the message")
	}
}

// late posts three Sends, and then their receives one by one.
func late(c, s *end, post func([]verbs.RecvWR) (int, error)) {
	f := c.f
	f.Helper()
	sizes := []int{70000, 0, 9}
	for id, size := range sizes {
		c.post(verbs.SendWR{ID: uint64(id), SGL: part(c.region(pattern(size+1, byte(id)), 0), 0, size)})
	}
	for id, size := range sizes {
		c.idle(c.scq, "the peer has no receive")
		dst := s.alloc(size + 1)
		must(post([]verbs.RecvWR{{ID: uint64(id), SGL: whole(dst)}}))(f)
		s.received(uint64(id), size)
		c.sent(uint64(id), verbs.OpSend)
		f.holds(pattern(size+1, byte(id))[:size], dst.Bytes()[:size], "the message")
	}
}

// unhurried keeps a slow device from being flooded with retries.
var unhurried = terms{link: verbs.QPParams{RNRDelay: 5 * time.Millisecond}}

func lateReceive(f *fixture) {
	c, s := f.joined(terms{}, unhurried)
	late(c, s, s.qp.PostRecv)

	f.need(verbs.FeatureWriteImm)
	data, target := pattern(5000, 1), s.alloc(5000)
	c.post(verbs.SendWR{ID: 1, Op: verbs.OpWriteImm, SGL: whole(c.region(data, 0)), Remote: target.Remote(), Imm: 7})
	c.idle(c.scq, "the peer has no receive")
	s.recv(2, nil)
	f.equal(uint64(7), s.expect(s.rcq, 2, verbs.StatusOK).Imm)
	c.sent(1, verbs.OpWriteImm)
	f.holds(data, target.Bytes(), "the Write")
}

func lateSRQReceive(f *fixture) {
	srq, tm := f.newSRQ(0)
	tm.link = unhurried.link
	c, s := f.joined(terms{}, tm)
	late(c, s, srq.PostRecv)
}

func lateReceiveThroughEndpoints(f *fixture) {
	c, s := f.connect(terms{}, terms{params: verbs.ConnParams{RNRRetryCount: 7}})
	c.post(verbs.SendWR{ID: 1})
	c.idle(c.scq, "the peer has no receive")
	s.recv(2, nil)
	s.received(2, 0)
	c.sent(1, verbs.OpSend)
}

func neverReady(f *fixture) {
	for _, count := range []int{verbs.None, 3} {
		c, s := f.joined(terms{link: verbs.QPParams{RNRRetryCount: count}}, terms{})
		barrier(c, s)
		c.post(verbs.SendWR{ID: 1}, verbs.SendWR{ID: 2})
		require.ErrorContains(f, c.expect(c.scq, 1, verbs.StatusRNRRetryExceeded).Cause, "receive")
		c.flushed(c.scq, 2)
		c.inState(verbs.QPError)
		s.inState(verbs.QPReadyToSend)
	}
}

func atomicRunsOnce(f *fixture) {
	f.need(verbs.FeatureAtomics)
	c, s := f.joined(terms{}, unhurried)
	counter, olds := s.region(word(0), readWrite|verbs.RemoteAtomic), c.alloc(16)
	add := func(id uint64, offset int) verbs.SendWR {
		return verbs.SendWR{ID: id, Op: verbs.OpFetchAdd, SGL: part(olds, offset, 8), Remote: counter.Remote(), Atomic: verbs.Atomic{Add: 1}}
	}
	c.post(add(1, 0), verbs.SendWR{ID: 2}, add(3, 8))
	c.sent(1, verbs.OpFetchAdd)
	for range 5 {
		c.idle(c.scq, "the peer has no receive")
	}
	got := make([]byte, 8)
	f.ok(s.qp.Peek(counter, 0, got))
	f.holds(word(1), got, "the counter while the Send is refused")
	s.recv(4, nil)
	c.sent(2, verbs.OpSend)
	c.sent(3, verbs.OpFetchAdd)
	f.holds(append(word(0), word(1)...), olds.Bytes(), "the old values")
	f.holds(word(2), c.read(counter.Remote(), 8), "the counter")
}

func othersGoOn(f *fixture) {
	waiting, _ := f.joined(terms{}, unhurried)
	waiting.post(verbs.SendWR{SGL: whole(waiting.alloc(5000))})
	c, s := f.joined(terms{}, terms{})
	transfer(c, s, verbs.OpSend, 70000)
	f.empty(waiting.scq)
}
