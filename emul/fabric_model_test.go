package emul_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// A couple is two QPs that are connected by number, over and over.
type couple struct {
	ends        [2]*side
	kind        verbs.QPType
	connections int // so far
	connected   bool

	// These are of one round.
	plans    [2]*plan // by sender
	unposted [2][]verbs.SendWR
	guilty   verbs.Completion // the request of the first end that is to fail, if it has a status
	upset    func()           // what is still to befall the first end in the middle
	broken   bool             // either of those was drawn
	silenced bool             // the first end was reset or closed, so that its work was dropped
	closed   bool
}

func (c *couple) create(r *rig) *side {
	return r.numbered(nil, verbs.QPConfig{Type: c.kind, MaxSendSGE: maxPieces, MaxRecvSGE: maxPieces, MaxInline: maxInline})
}

func (c *couple) connect(t *rapid.T) {
	params := verbs.QPParams{MTU: 256 << upTo(t, "MTU", 4)}
	if c.kind == verbs.RC {
		params.Timeout, params.RNRDelay = 50*time.Microsecond, 10*time.Microsecond
		params.ORD = pick(t, "ORD", 0, 1, 2)
		params.IRD = params.ORD
	}
	// The first connection's PSNs wrap. Later ones keep away from packets still on their way.
	var psns [2]int
	for i := range psns {
		psns[i] = (c.connections<<20 - 1 - upTo(t, "PSNs before the wrap", 300)) & (1<<24 - 1)
	}
	for i, s := range c.ends {
		peer := c.ends[1-i].qp.Addr()
		peer.PSN, params.PSN = verbs.PSN(psns[1-i]), psns[i]
		s.connectTo(peer, params)
	}
	c.connections, c.connected = c.connections+1, true
}

func (c *couple) plan(t *rapid.T) {
	ops := []verbs.Opcode{verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm}
	if c.kind == verbs.RC {
		ops = append(ops, verbs.OpRead, verbs.OpSendInvalidate, verbs.OpFetchAdd, verbs.OpCmpSwap, verbs.OpLocalInvalidate, verbs.OpBindMW)
	}
	for i := range c.plans {
		p := newPlan(c.ends[i], c.ends[1-i])
		p.onFabric, c.plans[i] = true, p
		for range upTo(t, "requests", 12) {
			flags := pick(t, "flags", 0, verbs.Unsignaled, verbs.Solicited, verbs.Fence, verbs.Fence|verbs.Unsignaled)
			if c.kind == verbs.UC {
				flags &^= verbs.Fence
			}
			p.add(t, pick(t, "op", ops...), flags)
		}
		if p.add(t, verbs.OpSend, 0); c.kind == verbs.UC {
			p.postReceives(len(p.receives))
		}
	}
	c.guilty, c.broken, c.silenced, c.closed = verbs.Completion{}, false, false, false
	if c.kind == verbs.RC {
		c.planTrouble(t)
	}
	c.unposted = [2][]verbs.SendWR{c.plans[0].wrs, c.plans[1].wrs}
}

func (c *couple) planTrouble(t *rapid.T) {
	p, s := c.plans[0], c.ends[0]
	bad := verbs.SendWR{ID: uint64(len(p.wrs)), SGL: s.blank(8).whole(), Remote: p.target.Remote(), Flags: pick(t, "flags", 0, verbs.Unsignaled)}
	var status verbs.Status
	switch pick(t, "trouble", "", "", "", "", "remote key", "range", "alignment", "local key", "reset", "drain", "close") {
	case "":
		return
	case "remote key":
		bad.Op, bad.Remote.RKey, status = verbs.OpWrite, bad.Remote.RKey^1, verbs.StatusRemoteAccess
	case "range":
		bad.Op, bad.Remote, status = verbs.OpRead, bad.Remote.Add(targetSize-7), verbs.StatusRemoteAccess
	case "alignment":
		bad.Op, bad.Remote, status = verbs.OpFetchAdd, bad.Remote.Add(1), verbs.StatusRemoteInvalidRequest
	case "local key":
		bad.SGL[0].LKey, status = bad.SGL[0].LKey^1, verbs.StatusLocalProtection
	case "reset":
		c.upset = func() {
			require.NoError(t, s.qp.Reset())
			require.NoError(t, s.qp.Drain(s.ctx)) // or the peer would wait a second for it to connect
			c.silenced = true
		}
	case "drain":
		c.upset = func() { require.NoError(t, s.qp.Drain(s.ctx)) }
	case "close":
		c.upset = func() {
			require.NoError(t, s.qp.Close())
			c.silenced, c.closed = true, true
		}
	}
	if c.broken = true; status != verbs.StatusOK {
		c.guilty = verbs.Completion{ID: bad.ID, Status: status}
		p.wrs = append(p.wrs, bad, verbs.SendWR{ID: bad.ID + 1})
	}
}

// steps lists what the couple can do next.
func (c *couple) steps(t *rapid.T) (steps []func()) {
	for i, p := range c.plans {
		if rest := c.unposted[i]; len(rest) > 0 && (i == 1 || !c.silenced) {
			steps = append(steps, func() {
				n := 1 + upTo(t, "batch", len(rest)-1)
				p.from.post(rest[:n]...)
				c.unposted[i] = rest[n:]
			})
		}
		if len(p.receives) > 0 && (i == 0 || !c.silenced) {
			steps = append(steps, func() { p.postReceives(1 + upTo(t, "receives", len(p.receives)-1)) })
		}
	}
	if upset := c.upset; upset != nil {
		steps = append(steps, func() {
			c.upset = nil
			time.Sleep(time.Duration(upTo(t, "head start", 3)) * 300 * time.Microsecond) // varies how far the traffic has got
			upset()
		})
	}
	return steps
}

// collect takes completions up to that of the given request, or with a negative ID those that are there.
func collect(s *side, cq verbs.CQ, last int) (all []verbs.Completion) {
	for wc := make([]verbs.Completion, 1); ; {
		n, err := cq.Poll(wc)
		if n == 0 && last >= 0 {
			n, err = cq.Wait(s.ctx, wc)
		}
		require.NoError(s.t, err, "after %d completions", len(all))
		if all = append(all, wc[:n]...); n == 0 || int(wc[0].ID) == last {
			return all
		}
	}
}

// checkSends requires that each request has completed once and in order, and none has
// succeeded after a failure. It returns how many are known to have succeeded.
func (p *plan) checkSends(t *rapid.T, got []verbs.Completion, dropped bool) (succeeded uint64) {
	failed := false
	for _, wr := range p.wrs {
		if len(got) == 0 || got[0].ID != wr.ID {
			require.True(t, dropped && len(got) == 0 || !failed && wr.Flags&verbs.Unsignaled != 0, "request %d has no completion", wr.ID)
			continue
		}
		switch wc := got[0]; {
		case failed:
			require.Equal(t, verbs.StatusFlushed, wc.Status)
		case wc.Status != verbs.StatusOK:
			require.Error(t, wc.Cause)
			failed, succeeded = true, wr.ID
		default:
			require.Equal(t, wr.Op, wc.Op)
			require.Zero(t, wr.Flags&verbs.Unsignaled)
			succeeded = wr.ID + 1
		}
		got = got[1:]
	}
	require.Empty(t, got)
	return succeeded
}

// checkReceives requires that the messages which came are the first ones sent, and
// include all that succeeded.
func (p *plan) checkReceives(t *rapid.T, got []verbs.Completion, succeeded uint64, dropped bool) {
	require.LessOrEqual(t, len(got), len(p.recvs))
	failed := false
	for i, want := range p.recvs {
		if i >= len(got) {
			require.True(t, dropped, "receive %d has no completion", want.ID)
		} else if require.Equal(t, want.ID, got[i].ID); got[i].Status == verbs.StatusOK && !failed {
			got[i].QP = nil
			require.Equal(t, want, got[i])
			sameBytes(t, p.buffers[p.inboxes[i]], p.inboxes[i].Bytes(), "a receive")
			continue
		} else {
			require.Equal(t, verbs.StatusFlushed, got[i].Status)
		}
		failed = true
		require.GreaterOrEqual(t, want.ID, succeeded, "a message that succeeded has not arrived")
	}
}

// finishBroken checks a round that the QPs did not survive, and makes them as new.
func (c *couple) finishBroken(t *rapid.T) {
	var sends [2][]verbs.Completion
	for i, p := range c.plans {
		if i == 1 || !c.silenced {
			sends[i] = collect(p.from, p.from.scq, len(p.wrs)-1)
		}
	}
	for i, s := range c.ends {
		if i == 1 || !c.closed {
			require.NoError(t, s.qp.Drain(s.ctx))
		}
	}
	for i, p := range c.plans {
		sends[i] = append(sends[i], collect(p.from, p.from.scq, -1)...)
		succeeded := p.checkSends(t, sends[i], i == 0 && c.silenced)
		p.checkReceives(t, collect(p.to, p.to.rcq, -1), succeeded, i == 1 && c.silenced)
		if i == 0 && c.guilty.Status != verbs.StatusOK {
			first := sends[0][slices.IndexFunc(sends[0], func(wc verbs.Completion) bool { return wc.Status != verbs.StatusOK })]
			require.Equal(t, c.guilty, verbs.Completion{ID: first.ID, Status: first.Status}, "%v", first.Err())
			p.checkMemory(t)
		}
	}
	for i, s := range c.ends {
		if i == 0 && c.closed {
			c.ends[0] = c.create(s.rig)
		} else {
			require.NoError(t, s.qp.Reset())
		}
	}
	c.connected = false
}

// A failure prints its seed. Run longer with -rapid.checks.
func TestRandomFabricTrafficAgreesWithModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var network emul.Network
		if pick(t, "in memory", false, true) {
			network = choppy{emultest.NewNetwork(emultest.NetworkConfig{Buffer: pick(t, "buffer", 0, 20000)}), []int{1 + upTo(t, "short read", 99), 1 << 20}}
		}
		fabric, refuseEvery := pick(t, "fabric", verbs.RoCE, verbs.InfiniBand), pick[int64](t, "refuse every", 1000, 5, 3)
		var offered atomic.Int64
		open := func() *rig {
			cfg := drawConfig(t, network)
			cfg.Fabric, cfg.Hooks = fabric, []emul.Hooks{{Refuse: func(qp verbs.QP) bool {
				return qp.Config().Type == verbs.RC && offered.Add(1)%refuseEvery == 0
			}}}
			return newRig(t, cfg)
		}
		rigs := []*rig{open(), open()}
		couples := make([]*couple, 1+upTo(t, "more couples", 2))
		for i := range couples {
			c := &couple{kind: pick(t, "type", verbs.RC, verbs.RC, verbs.RC, verbs.UC)}
			first := upTo(t, "first end", 1)
			c.ends, couples[i] = [2]*side{c.create(rigs[first]), c.create(rigs[pick(t, "second end", 1-first, 1-first, first)])}, c
		}
		for range 1 + upTo(t, "more rounds", 2) {
			playRound(t, couples)
		}
	})
}

func playRound(t *rapid.T, couples []*couple) {
	for _, c := range couples {
		if !c.connected {
			c.connect(t)
		}
		c.plan(t)
	}
	for {
		var steps []func()
		for _, c := range couples {
			steps = append(steps, c.steps(t)...)
		}
		if steps == nil {
			break
		}
		steps[upTo(t, "step", len(steps)-1)]()
	}
	for _, c := range couples {
		if c.broken {
			c.finishBroken(t)
			continue
		}
		for _, p := range c.plans {
			p.check(t)
		}
	}
}
