package emultest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// A program has one bug, unless it is fixed. It returns the place to blame.
type program func(t *testing.T, p *emultest.Pair, fixed bool) (site string)

const rw = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead

func reusesBuffer(t *testing.T, p *emultest.Pair, fixed bool) string {
	mr := must(p.Client.Alloc(8, 0))
	site := post(t, p.Client.QP, verbs.SendWR{ID: 7, SGL: sgl(mr)})
	synctest.Wait() // it has even been delivered, but the program cannot know
	if !fixed {
		mr.Bytes()[7]++
	}
	wait(t, p.Client.SendCQ)
	mr.Bytes()[0]++
	return site
}

func reusesUnsignaledBuffer(t *testing.T, p *emultest.Pair, fixed bool) string {
	mr, target := must(p.Client.Alloc(8, 0)), must(p.Server.Alloc(8, rw))
	site := post(t, p.Client.QP, verbs.SendWR{ID: 7, Op: verbs.OpWrite, Flags: verbs.Unsignaled, SGL: sgl(mr), Remote: target.Remote()})
	synctest.Wait()
	if !fixed {
		mr.Bytes()[0]++
	}
	require.NoError(t, p.Client.Send(guard(t), nil))
	mr.Bytes()[1]++
	return site
}

func closesSource(t *testing.T, p *emultest.Pair, fixed bool) string {
	mr := must(p.Client.PD.Alloc(1<<12, 0))
	site := post(t, p.Client.QP, verbs.SendWR{ID: 7, SGL: sgl(mr)})
	synctest.Wait()
	if !fixed {
		require.NoError(t, mr.Close())
	}
	wait(t, p.Client.SendCQ)
	require.NoError(t, mr.Close())
	return site
}

func closesReceiveBuffer(t *testing.T, p *emultest.Pair, fixed bool) string {
	mr, srq := must(p.Client.PD.Alloc(8, rw)), must(p.Client.PD.CreateSRQ(verbs.SRQConfig{}))
	defer srq.Close()
	must(srq.PostRecv([]verbs.RecvWR{{ID: 7, SGL: sgl(mr)}}))
	site := above()
	if fixed {
		require.NoError(t, srq.Close())
	}
	require.NoError(t, mr.Close())
	return site
}

func neverSignals(t *testing.T, p *emultest.Pair, fixed bool) (site string) {
	mr, target := must(p.Client.Alloc(8, 0)), must(p.Server.Alloc(8, rw))
	wrs := []verbs.SendWR{{ID: 7, Op: verbs.OpWrite, Flags: verbs.Unsignaled, SGL: sgl(mr), Remote: target.Remote()}}
	for i := 1; i <= 2*verbs.DefaultQueueDepth; i++ {
		if fixed && i%verbs.DefaultQueueDepth == 0 {
			require.NoError(t, p.Client.Do(guard(t), wrs[0]))
			continue
		}
		_, err := p.Client.QP.PostSend(wrs)
		if site = above(); err != nil {
			require.ErrorIs(t, err, verbs.ErrQueueFull)
			break
		}
		synctest.Wait()
	}
	return site
}

// sharesCQ puts two QPs on one CQ and, if it is set, on one SRQ.
func sharesCQ(useSRQ bool) program {
	return func(t *testing.T, p *emultest.Pair, fixed bool) string {
		cfg, depth := verbs.QPConfig{SendDepth: 16, RecvDepth: 16}, 4*16
		if useSRQ {
			cfg.SRQ, depth = must(p.Client.PD.CreateSRQ(verbs.SRQConfig{Depth: 16})), 3*16
			defer cfg.SRQ.Close()
		}
		if !fixed {
			depth--
		}
		cfg.SendCQ = must(p.Client.PD.Device().CreateCQ(verbs.CQConfig{Depth: depth}))
		site := above()
		defer cfg.SendCQ.Close()
		newQP := func() verbs.Endpoint {
			ep := must(p.ClientProvider.Resolve(t.Context(), "127.0.0.1:1", verbs.ResolveConfig{}))
			must(ep.CreateQP(p.Client.PD, cfg))
			return ep
		}
		require.NoError(t, newQP().Close()) // a closed QP counts no more
		defer newQP().Close()
		defer newQP().Close()
		return site
	}
}

func greetsFirst(t *testing.T, p *emultest.Pair, fixed bool) string {
	if fixed {
		require.NoError(t, p.Client.Send(guard(t), nil))
	}
	site := post(t, p.Server.QP, verbs.SendWR{ID: 7})
	if wc := wait(t, p.Server.SendCQ); fixed {
		assert.NoError(t, wc.Err())
	} else {
		assert.ErrorAs(t, wc.Err(), new(*emultest.Misuse), "nothing hangs, and the error says why")
	}
	return site
}

func greetsAndGivesUp(t *testing.T, p *emultest.Pair, fixed bool) string {
	site := post(t, p.Server.QP, verbs.SendWR{ID: 7})
	time.Sleep(time.Second)
	if fixed { // an initiator may be slow
		require.NoError(t, p.Client.Send(guard(t), nil))
		time.Sleep(time.Minute)
		assert.NoError(t, p.Server.QP.Err())
	}
	return site
}

func repostsLate(t *testing.T, p *emultest.Pair, fixed bool) (site string) {
	repost := func() {
		must(p.Server.QP.PostRecv([]verbs.RecvWR{{ID: 7}}))
		site = above()
	}
	for i := range 3 {
		require.NoError(t, p.Client.Send(guard(t), nil))
		synctest.Wait()
		if p.Server.QP.Err() != nil {
			break
		}
		wait(t, p.Server.RecvCQ)
		if fixed || i == 0 {
			repost()
		}
	}
	return site
}

func leaks(_ *testing.T, p *emultest.Pair, fixed bool) string {
	cq := must(p.Client.PD.Device().CreateCQ(verbs.CQConfig{}))
	site := above()
	if fixed {
		cq.Close()
	}
	return site
}

// misuses runs a program, and gives what strict mode found.
func misuses(t *testing.T, profile string, run func(*testing.T, *emultest.Pair)) (found []*emultest.Misuse) {
	synctest.Test(t, func(t *testing.T) {
		cfg := emultest.Config{Profile: profile, Report: func(m *emultest.Misuse) { found = append(found, m) }}
		run(t, emultest.NewPair(t, emultest.PairConfig{Client: cfg, Server: cfg, Conn: verbs.ConnConfig{Receives: 1, Raw: true}}))
	})
	return found
}

func TestStrictFindsEachBugAndPassesItsFix(t *testing.T) {
	request := func(op verbs.Opcode) *emultest.Request { return &emultest.Request{ID: 7, Op: op} }
	for name, tc := range map[string]struct {
		program program
		profile string
		kind    emultest.MisuseKind
		request *emultest.Request
	}{
		"buffer reused":            {reusesBuffer, "", emultest.BufferChanged, request(verbs.OpSend)},
		"unsignaled buffer reused": {reusesUnsignaledBuffer, "", emultest.BufferChanged, request(verbs.OpWrite)},
		"source closed":            {closesSource, "", emultest.MRInUse, request(verbs.OpSend)},
		"receive buffer closed":    {closesReceiveBuffer, "", emultest.MRInUse, request(verbs.OpRecv)},
		"never signals":            {neverSignals, "", emultest.UnsignaledFull, request(verbs.OpWrite)},
		"CQ shared":                {sharesCQ(false), "", emultest.CQTooSmall, nil},
		"CQ and SRQ shared":        {sharesCQ(true), "", emultest.CQTooSmall, nil},
		"server greets":            {greetsFirst, "siw", emultest.SendFirst, request(verbs.OpSend)},
		"server greets, gives up":  {greetsAndGivesUp, "siw", emultest.SendFirst, request(verbs.OpSend)},
		"late receive":             {repostsLate, "", emultest.NoReceive, request(verbs.OpRecv)},
		"leak":                     {leaks, "", emultest.LeftOpen, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var site string
			found := misuses(t, tc.profile, func(t *testing.T, p *emultest.Pair) { site = tc.program(t, p, false) })
			require.Len(t, found, 1)
			assert.Equal(t, tc.kind, found[0].Kind)
			assert.Equal(t, tc.request, found[0].Request)
			assert.Equal(t, site, found[0].Site)
			assert.ErrorContains(t, found[0], site)
			t.Log(found[0])

			assert.Empty(t, misuses(t, tc.profile, func(t *testing.T, p *emultest.Pair) { tc.program(t, p, true) }))
		})
	}
}

func TestStrictAllowsWhatAdaptersDo(t *testing.T) {
	for name, run := range map[string]func(*testing.T, *emultest.Pair){
		"reuse once the answer is in": func(t *testing.T, p *emultest.Pair) {
			mr := must(p.Client.PD.Alloc(8, 0))
			post(t, p.Client.QP, verbs.SendWR{Flags: verbs.Unsignaled, SGL: sgl(mr)})
			require.NoError(t, p.Server.Send(guard(t), must(p.Server.Recv(guard(t)))))
			synctest.Wait()
			must(p.Client.Recv(guard(t)))
			mr.Bytes()[0]++
			require.NoError(t, mr.Close())
		},
		"reuse once a peek may have seen the answer": func(t *testing.T, p *emultest.Pair) {
			mr := must(p.Client.Alloc(8, 0))
			post(t, p.Client.QP, verbs.SendWR{SGL: sgl(mr)})
			synctest.Wait()
			require.NoError(t, p.Client.QP.Peek(mr, 0, make([]byte, 1)))
			mr.Bytes()[0]++
			wait(t, p.Client.SendCQ)
		},
		"the answer overwrites the question": func(t *testing.T, p *emultest.Pair) {
			mr, answer := must(p.Client.Alloc(8, rw)), must(p.Server.Alloc(8, 0))
			copy(answer.Bytes(), "answer")
			post(t, p.Client.QP, verbs.SendWR{SGL: sgl(mr)})
			must(p.Server.Recv(guard(t)))
			require.NoError(t, p.Server.Do(guard(t), verbs.SendWR{Op: verbs.OpWrite, SGL: sgl(answer), Remote: mr.Remote()}))
			synctest.Wait()
			wait(t, p.Client.SendCQ)
			assert.Equal(t, answer.Bytes(), mr.Bytes())
		},
		"close after a drain": func(t *testing.T, p *emultest.Pair) {
			mr := must(p.Client.PD.Alloc(8, 0))
			post(t, p.Client.QP, verbs.SendWR{Flags: verbs.Unsignaled, SGL: sgl(mr)})
			require.NoError(t, p.Client.QP.Drain(guard(t)))
			require.NoError(t, mr.Close())
		},
		"the server speaks first behind an RTR": func(t *testing.T, p *emultest.Pair) {
			require.NoError(t, p.Server.Send(guard(t), nil))
			must(p.Client.Recv(guard(t)))
			time.Sleep(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) { assert.Empty(t, misuses(t, "", run)) })
	}
}

func TestStrictReportsEachPlaceOnce(t *testing.T) {
	assert.Len(t, misuses(t, "", func(t *testing.T, p *emultest.Pair) {
		for range 3 {
			reusesBuffer(t, p, false)
			must(p.Server.Recv(guard(t)))
		}
	}), 1)
}
