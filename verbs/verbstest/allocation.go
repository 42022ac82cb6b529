package verbstest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var allocationTests = []test{
	{"Poll", func(f *fixture) { noAllocation(f, true) }},
	{"Wait", func(f *fixture) { noAllocation(f, false) }},
}

// noAllocation counts for the whole process, so the work that a device does in
// the background is included.
func noAllocation(f *fixture, poll bool) {
	const size = 64
	inline := min(size, f.client.Limits.MaxInline)
	c, s := f.connect(terms{qp: verbs.QPConfig{MaxInline: inline}}, terms{})
	local, remote := c.alloc(size), s.alloc(size).Remote()
	recvs := []verbs.RecvWR{{SGL: whole(s.alloc(size))}, {SGL: whole(s.alloc(size))}}
	sends := []verbs.SendWR{
		{SGL: whole(local)},
		{SGL: part(local, 0, inline), Flags: verbs.Inline | verbs.Unsignaled},
		{Op: verbs.OpWrite, SGL: whole(local), Remote: remote},
		{Op: verbs.OpRead, SGL: whole(c.alloc(size)), Remote: remote},
	}
	allocatesNothing(c, s, poll, sends, recvs)
}

// allocatesNothing runs rounds in which c's sends use up s's receives.
func allocatesNothing(c, s *end, poll bool, sends []verbs.SendWR, recvs []verbs.RecvWR) {
	f, signaled := c.f, 0
	for _, wr := range sends {
		if wr.Flags&verbs.Unsignaled == 0 {
			signaled++
		}
	}
	wcs := make([]verbs.Completion, 1)
	// The assertions allocate, so they run only when there is a failure to report.
	check := func(err error) {
		if err != nil {
			f.ok(err)
		}
	}
	take := func(cq verbs.CQ, count int) {
		for range count {
			if poll {
				check(f.spin(func() (bool, error) {
					n, err := cq.Poll(wcs)
					return n > 0, err
				}))
			} else {
				check(errOf(cq.Wait(f.ctx, wcs)))
			}
			check(wcs[0].Err())
		}
	}
	round := func() {
		check(errOf(s.qp.PostRecv(recvs)))
		check(errOf(c.qp.PostSend(sends)))
		take(s.rcq, len(recvs))
		take(c.scq, signaled)
	}
	rounds := 50
	if c.ep == nil && c.emulated() {
		rounds = 1000 // both devices dial, and the spare stream's setup may still be going on
	}
	require.Zero(f, testing.AllocsPerRun(rounds, round), "allocations in a round of posts and completions")
}
