package bench

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench/internal/perftest"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

var uc, ud = Path{Connection: "UC"}, Path{Connection: "UD"}

func onFabric(fabric verbs.Transport) emultest.Config {
	return emultest.Config{Emul: emul.Config{Fabric: fabric}, TCP: true}
}

func eachFabric(t *testing.T, test func(*testing.T, emultest.Config)) {
	for _, fabric := range []verbs.Transport{verbs.RoCE, verbs.InfiniBand} {
		t.Run(fabric.String(), func(t *testing.T) { test(t, onFabric(fabric)) })
	}
}

// A numberRig is a device for each end of a test that connects by number.
type numberRig struct {
	t              *testing.T
	ctx            context.Context
	client, server verbs.Device
}

func newNumberRig(t *testing.T, cfg emultest.Config) *numberRig {
	open := func() verbs.Device {
		devices, err := emultest.Open(t, cfg).Devices()
		require.NoError(t, err)
		return devices[0]
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // only against hangs
	t.Cleanup(cancel)
	return &numberRig{t, ctx, open(), open()}
}

func (r *numberRig) suite(client, server Suite) (c, s end[[]Result]) {
	near, far := tcpPair(r.t)
	wait := background(func() ([]Result, error) { return server.ServeByNumber(r.ctx, r.server, far) })
	c.value, c.err = client.RunByNumber(r.ctx, r.client, near)
	return c, wait()
}

func (r *numberRig) succeeds(suite Suite) (client, server []Result) {
	r.t.Helper()
	c, s := r.suite(suite, suite)
	require.NoError(r.t, c.err, "the client; the server said %v", s.err)
	require.NoError(r.t, s.err, "the server")
	return c.value, s.value
}

func fabricSuites() map[string]Suite {
	const brief = 50 * time.Millisecond
	suites := map[string]Suite{
		"send_lat imm":     {Test: SendLat, SendImm: true},
		"send_lat -e srq":  {Test: SendLat, Events: true, SRQ: true},
		"send_lat -D":      {Test: SendLat, Duration: brief},
		"write_lat imm":    {Test: WriteLat, WriteImm: true},
		"send_bw -b -q":    {Test: SendBW, Bidirectional: true, QPs: 3, RxDepth: 6, Size: 1000},
		"send_bw -e srq":   {Test: SendBW, Events: true, SRQ: true, QPs: 2, Sizes: []int{8, 5000}},
		"send_bw -D":       {Test: SendBW, Duration: brief, Sizes: []int{64, 1000}},
		"write_bw reverse": {Test: WriteBW, Reversed: true, Size: 1000},
		"read_bw -b -o":    {Test: ReadBW, Bidirectional: true, Outstanding: 2, Size: 1000},

		"UC send_lat":       {Test: SendLat, Path: uc, Verify: true, Size: 9000},
		"UC write_lat":      {Test: WriteLat, Path: uc, Verify: true, Size: 9000},
		"UC send_bw":        {Test: SendBW, Path: uc, Verify: true, Size: 9000},
		"UC write_bw":       {Test: WriteBW, Path: uc, Size: 1000},
		"UC write_bw -b -D": {Test: WriteBW, Path: uc, Size: 1000, Bidirectional: true, Duration: brief},
		"UC write_bw imm":   {Test: WriteBW, Path: uc, WriteImm: true, Size: 1000},
		"UD send_lat":       {Test: SendLat, Path: ud, Verify: true, Size: 4096},
		"UD send_lat -D -e": {Test: SendLat, Path: ud, Duration: brief, Events: true},
		"UD send_bw":        {Test: SendBW, Path: ud, Verify: true, SendImm: true},
		"UD send_bw -b -q":  {Test: SendBW, Path: ud, Bidirectional: true, QPs: 2, SRQ: true},
		"UD send_bw -e":     {Test: SendBW, Path: ud, Events: true, Reversed: true, PostList: 4},
		"UD send_bw -D":     {Test: SendBW, Path: ud, Duration: brief, Sizes: []int{64, 1000}},
	}
	for _, test := range []Test{SendLat, WriteLat, ReadLat, AtomicLat, SendBW, WriteBW, ReadBW, AtomicBW} {
		suite := Suite{Test: test, Verify: true}
		if !test.atomic() {
			suite.Size = 5000
		}
		suites[string(test)] = suite
	}
	for name, suite := range suites {
		if suite.Duration == 0 {
			suite.Iterations = 30
			suites[name] = suite
		}
	}
	return suites
}

func checkFabricResults(t *testing.T, suite Suite, client, server []Result) {
	require.Len(t, client, max(len(suite.Sizes), 1))
	require.Len(t, server, len(client))
	for i, res := range client {
		assert.Positive(t, res.Iterations)
		if suite.Duration == 0 {
			assert.EqualValues(t, suite.Iterations*max(suite.QPs, 1), res.Iterations)
			assert.Equal(t, res.Iterations, server[i].Iterations)
			assert.Zero(t, res.Lost)
		}
		assert.Equal(t, suite.Test == WriteBW && suite.Path.Connection == "UC" && !suite.WriteImm, res.Unconfirmed)
		assert.Equal(t, suite.Bidirectional, res.Inbound != nil)
	}
}

func TestSuiteOnFabrics(t *testing.T) {
	eachFabric(t, func(t *testing.T, cfg emultest.Config) {
		for name, suite := range fabricSuites() {
			t.Run(name, func(t *testing.T) {
				client, server := newNumberRig(t, cfg).succeeds(suite)
				checkFabricResults(t, suite, client, server)
			})
			if suite.Path.Connection != "" || suite.Duration > 0 {
				continue
			}
			t.Run(name+" -R", func(t *testing.T) {
				client, server := newRig(t, cfg, cfg).succeeds(suite)
				checkFabricResults(t, suite, client, server)
			})
		}
	})
}

func TestDatagramsFitTheSmallerMTU(t *testing.T) {
	sizes := func(suite Suite) (sizes []int, err error) {
		small := suite
		small.Path.MTU = 512
		c, s := newNumberRig(t, onFabric(verbs.RoCE)).suite(suite, small)
		assert.Equal(t, c.err, s.err)
		for _, res := range c.value {
			sizes = append(sizes, res.Size)
		}
		return sizes, c.err
	}
	got, err := sizes(Suite{Test: SendBW, Path: ud, Iterations: 5})
	require.NoError(t, err)
	assert.Equal(t, []int{512}, got)
	got, err = sizes(Suite{Test: SendLat, Path: ud, Iterations: 5, AllSizes: true})
	require.NoError(t, err)
	assert.Equal(t, []int{2, 4, 8, 16, 32, 64, 128, 256, 512}, got)
	_, err = sizes(Suite{Test: SendBW, Path: ud, Size: 513})
	assert.ErrorContains(t, err, "at most the path's MTU of 512")
}

// A spyDevice gives its QPs to a hook that may change what they are asked to do.
type (
	spyDevice struct {
		verbs.Device
		connect func(*verbs.QPAddr, verbs.QPParams)
		post    func(*verbs.SendWR)
	}
	spyPD struct {
		verbs.PD
		hooks spyDevice
	}
	spyQP struct {
		verbs.QP
		hooks spyDevice
	}
)

func (d spyDevice) AllocPD() (verbs.PD, error) {
	pd, err := d.Device.AllocPD()
	return spyPD{pd, d}, err
}

func (p spyPD) CreateQP(cfg verbs.QPConfig) (verbs.QP, error) {
	qp, err := p.PD.CreateQP(cfg)
	return spyQP{qp, p.hooks}, err
}

func (q spyQP) Connect(peer verbs.QPAddr, params verbs.QPParams) error {
	q.hooks.connect(&peer, params)
	return q.QP.Connect(peer, params)
}

func (q spyQP) PostSend(wrs []verbs.SendWR) (int, error) {
	wrs = slices.Clone(wrs)
	for i := 0; i < len(wrs) && q.hooks.post != nil; i++ {
		q.hooks.post(&wrs[i])
	}
	return q.QP.PostSend(wrs)
}

func TestPathReachesTheQP(t *testing.T) {
	r := newNumberRig(t, onFabric(verbs.RoCE))
	var got verbs.QPParams
	r.client = spyDevice{Device: r.client, connect: func(_ *verbs.QPAddr, params verbs.QPParams) { got = params }}
	suite := Suite{Test: ReadLat, Iterations: 5, Outstanding: 3, Path: Path{
		MTU: 1024, GIDIndex: new(2), Timeout: new(20), ServiceLevel: 5, TrafficClass: 96, HopLimit: new(9), RetryCount: 4,
	}}
	client := suite
	client.OnStart = func(setup Setup) { assert.Equal(t, []int{1024, 2}, []int{setup.MTU, setup.GID.Index}) }
	c, s := r.suite(client, suite)
	require.NoError(t, c.err)
	require.NoError(t, s.err)
	assert.Equal(t, verbs.QPParams{
		MTU: 1024, Route: verbs.Route{ServiceLevel: 5, TrafficClass: 96, HopLimit: 9}, Timeout: 4096 << 20, RetryCount: 4, IRD: 3, ORD: 3,
	}, got)
}

func TestByNumberRefuses(t *testing.T) {
	for want, path := range map[string]Path{
		"has no GID at index 99 (-x)":                          {GIDIndex: new(99)},
		"the GID is ::1 here and 127.0.0.1 at the peer":        {GIDIndex: new(1)},
		"connection (-c) is UC here and not given at the peer": uc,
	} {
		c, s := newNumberRig(t, onFabric(verbs.RoCE)).suite(Suite{Test: SendLat, Path: path}, Suite{Test: SendLat})
		assert.ErrorContains(t, c.err, want)
		assert.Error(t, s.err)
	}
	c, _ := newNumberRig(t, onFabric(verbs.IWARP)).suite(Suite{Test: SendLat}, Suite{Test: SendLat})
	assert.ErrorContains(t, c.err, "connects only with rdma_cm")
	c, _ = plainRig(t).suite(Suite{Test: SendLat, SendImm: true}, Suite{Test: SendLat, SendImm: true})
	assert.ErrorContains(t, c.err, "has no Send with immediate")
}

// lossyRig has a client whose nth datagram, from 1, is dropped if lose says so.
func lossyRig(t *testing.T, lose func(n int) bool) *numberRig {
	cfg := onFabric(verbs.RoCE)
	cfg.Lax = true
	r, n := newNumberRig(t, cfg), 0
	r.client = spyDevice{Device: r.client, post: func(wr *verbs.SendWR) {
		if n++; lose(n) {
			wr.Dest.QKey = verbs.DefaultQKey + 1
		}
	}}
	return r
}

func TestLostDatagrams(t *testing.T) {
	suite := Suite{Test: SendBW, Path: ud, Iterations: 50, Warmup: verbs.None, Events: true}
	t.Run("some", func(t *testing.T) {
		t.Parallel()
		client, server := lossyRig(t, func(n int) bool { return n%10 == 0 }).succeeds(suite)
		for _, res := range []Result{client[0], server[0]} {
			assert.Equal(t, []int64{45, 5}, []int64{res.Iterations, res.Lost})
			assert.InDelta(t, 45, res.MessagesPerSecond*res.Seconds, 1e-6)
			assert.Equal(t, "5 lost", new(Report).status(&res))
		}
	})
	t.Run("all", func(t *testing.T) {
		t.Parallel()
		suite := suite
		suite.Warmup = 5 // these arrive, and must not pass for a result
		c, s := lossyRig(t, func(n int) bool { return n > 5 }).suite(suite, suite)
		assert.ErrorContains(t, c.err, "none of 50 messages arrived")
		assert.ErrorIs(t, s.err, perftest.ErrLost)
		assert.Empty(t, c.value)
	})
	t.Run("latency", func(t *testing.T) {
		t.Parallel()
		suite := suite
		suite.Test = SendLat
		c, s := lossyRig(t, func(n int) bool { return n == 8 }).suite(suite, suite)
		assert.ErrorContains(t, c.err, "no answer came for 5s, after 7 that did")
		assert.ErrorIs(t, s.err, perftest.ErrPeerLeft)
	})
}

// No QP tells of the peer's end, so the socket must.
func TestPeerLeavesATestByNumber(t *testing.T) {
	for _, test := range []Test{SendLat, WriteBW} {
		t.Run(string(test), func(t *testing.T) {
			t.Parallel()
			r := newNumberRig(t, onFabric(verbs.RoCE))
			near, far := tcpPair(t)
			suite := Suite{Test: test, Duration: time.Hour, Events: true}
			ctx, leave := context.WithCancel(r.ctx)
			defer leave()
			server := suite
			server.OnProgress = func(int, float64) { leave() }
			if test == WriteBW { // its server is passive, and shows no progress
				suite.OnProgress = server.OnProgress
			}
			wait := background(func() ([]Result, error) { return server.ServeByNumber(ctx, r.server, far) })
			_, err := suite.RunByNumber(r.ctx, r.client, near)
			assert.ErrorIs(t, err, perftest.ErrPeerLeft)
			assert.ErrorIs(t, wait().err, context.Canceled)
		})
	}
}
