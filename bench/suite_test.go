package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/bench/internal/perftest"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

var (
	rdmaTests = []Test{SendLat, WriteLat, ReadLat, AtomicLat, SendBW, WriteBW, ReadBW, AtomicBW}
	allTests  = append(slices.Clone(rdmaTests), TCPLat, TCPBW)
)

// sized gives the size to a test that can have one.
func sized(s Suite, size int) Suite {
	if s.Size = size; s.Test.atomic() {
		s.Size = atomicSize
	}
	return s
}

func TestEveryTest(t *testing.T) {
	for _, test := range allTests {
		for _, portable := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/portable=%t", test, portable), func(t *testing.T) {
				cfg := emultest.Config{Emul: emul.Config{Portable: portable}}
				suite := sized(Suite{Test: test, Iterations: 30, Verify: portable}, 1001)
				client, server := newRig(t, cfg, cfg).succeeds(suite)
				require.Len(t, client, 1)
				require.Len(t, server, 1)
				res := client[0]
				assert.Equal(t, suite.Size, res.Size)
				assert.EqualValues(t, 30, res.Iterations)
				assert.InEpsilon(t, 30/res.Seconds, res.MessagesPerSecond, 1e-9)
				assert.InEpsilon(t, res.MessagesPerSecond*float64(res.Size), res.BytesPerSecond, 1e-9)
				assert.False(t, res.Unconfirmed)
				server[0].CPUPercent, server[0].GCCount = res.CPUPercent, res.GCCount
				assert.Equal(t, res, server[0], "the server has the client's figures")
				if !test.Latency() {
					assert.Nil(t, res.Latency)
					assert.GreaterOrEqual(t, res.PeakBytesPerSecond, res.BytesPerSecond)
					return
				}
				assert.Equal(t, test.fetches(), res.LatencyKind == RoundTrip)
				assert.Equal(t, !test.fetches(), res.LatencyKind == HalfRoundTrip)
				l := res.Latency
				assert.True(t, slices.IsSorted([]float64{l.Min, l.P50, l.P99, l.P999, l.Max}), "%+v", l)
				assert.EqualValues(t, 30, slower(res, -1))
			})
		}
	}
}

// slower counts the samples above so many microseconds.
func slower(res Result, us float64) (n int64) {
	for _, b := range res.Histogram {
		if b.Microseconds > us {
			n += b.Count
		}
	}
	return n
}

func TestOptions(t *testing.T) {
	for i, s := range []Suite{
		{Test: SendLat, Size: 1, RxDepth: 1, Verify: true},
		{Test: SendLat, Size: 64, Inline: 64, SRQ: true, Verify: true},
		{Test: SendLat, Size: 200_000, Events: true, Verify: true, Iterations: 3},
		{Test: SendLat, Iterations: 1, Warmup: verbs.None},
		{Test: WriteLat, Size: 1, Iterations: 260, Verify: true}, // the round's number wraps
		{Test: WriteLat, Size: 64, Inline: 64},
		{Test: WriteLat, Size: 200_000, Verify: true, Iterations: 3},
		{Test: WriteLat, Rate: 10_000},
		{Test: ReadLat, Outstanding: 1, Events: true},
		{Test: AtomicLat, CmpSwap: true, Verify: true, Rate: 10_000},
		{Test: SendBW, RxDepth: 2},
		{Test: SendBW, RxDepth: 3, Bidirectional: true, QPs: 3, Verify: true},
		{Test: SendBW, RxDepth: 7, QPs: 3, SRQ: true, Verify: true},
		{Test: SendBW, RxDepth: 8, PostList: 4, TxDepth: 5, SignalEvery: 5, Iterations: 101},
		{Test: SendBW, RxDepth: 4, Events: true, Bidirectional: true, SRQ: true, QPs: 2},
		{Test: SendBW, Size: 32, Inline: 32, TxDepth: 1},
		{Test: WriteBW, TxDepth: 4, QPs: 2, Bidirectional: true, Verify: true},
		{Test: WriteBW, TxDepth: 7, PostList: 3, Verify: true},
		{Test: WriteBW, TxDepth: 7, PostList: 3, SignalEvery: 7, Events: true},
		{Test: WriteBW, Size: 8, Inline: 8, NoPeak: true, Iterations: 1000},
		{Test: ReadBW, Outstanding: 2, TxDepth: 8, QPs: 2, Bidirectional: true, Verify: true},
		{Test: ReadBW, PostList: 16, TxDepth: 16, Events: true},
		{Test: AtomicBW, TxDepth: 4, CmpSwap: true, Verify: true},
		{Test: AtomicBW, TxDepth: 4, QPs: 2, Bidirectional: true, Verify: true},
		{Test: TCPLat, Size: 1, Events: true, Verify: true},
		{Test: TCPLat, Size: perftest.TCPChunk + 1, Verify: true, Iterations: 3},
		{Test: TCPLat, Rate: 10_000},
		{Test: TCPBW, Size: 1, Verify: true, TxDepth: 3},
		{Test: TCPBW, Size: perftest.TCPChunk + 1, Verify: true, Events: true, Iterations: 3},
	} {
		if s.Iterations == 0 {
			s.Iterations = 25
		}
		if s.Size == 0 {
			s = sized(s, 100)
		}
		t.Run(fmt.Sprint(i, "/", s.Test), func(t *testing.T) {
			client, server := plainRig(t).succeeds(s)
			require.Len(t, client, 1)
			res := client[0]
			assert.EqualValues(t, s.Iterations*max(s.QPs, 1), res.Iterations)
			assert.Equal(t, res.MessagesPerSecond, server[0].MessagesPerSecond)
			assert.Equal(t, s.Bidirectional, res.MessagesPerSecond > 1.000001*float64(res.Iterations)/res.Seconds,
				"the other direction is added")
			assert.Equal(t, s.NoPeak || s.Test.Latency(), res.PeakBytesPerSecond == 0)
		})
	}
}

func TestSweep(t *testing.T) {
	for _, test := range []Test{WriteLat, SendBW, TCPBW} {
		t.Run(string(test), func(t *testing.T) {
			lax := emultest.Config{Lax: true} // strict mode would sum every byte
			var told []Result
			server := Suite{Test: test, AllSizes: true, Iterations: 1}
			client := server
			client.OnResult = func(res Result) { told = append(told, res) }
			c, s := newRig(t, lax, lax).suite(client, server)
			require.NoError(t, errors.Join(c.err, s.err))
			require.Len(t, c.value, 23)
			assert.Equal(t, c.value, told)
			for i, res := range c.value {
				assert.Equal(t, 2<<i, res.Size)
				assert.EqualValues(t, 1, res.Iterations)
			}
		})
	}
}

func TestEveryTestByTheClock(t *testing.T) {
	suites := []Suite{{Test: SendBW, Bidirectional: true, RxDepth: 8}, {Test: WriteBW, Bidirectional: true}}
	for _, test := range allTests {
		suites = append(suites, Suite{Test: test})
	}
	for _, s := range suites {
		t.Run(string(s.Test), func(t *testing.T) {
			// On a busy machine a short run can pass without one message.
			for s.Duration, s.Warmup = 10*time.Millisecond, verbs.None; ; s.Duration *= 4 {
				c, server := plainRig(t).suite(sized(s, 100), sized(s, 100))
				if errors.Is(c.err, perftest.ErrNothingMeasured) {
					continue
				}
				require.NoError(t, errors.Join(c.err, server.err))
				require.Len(t, c.value, 1)
				assert.Positive(t, c.value[0].Iterations)
				assert.Equal(t, c.value[0].MessagesPerSecond, server.value[0].MessagesPerSecond)
				return
			}
		})
	}
}

func TestSetup(t *testing.T) {
	var setup Setup
	server := Suite{Test: ReadBW, Iterations: 5, Outstanding: 4}
	client := server
	client.OnStart = func(s Setup) { setup = s }
	r := plainRig(t)
	c, s := r.suite(client, server)
	require.NoError(t, errors.Join(c.err, s.err))
	assert.Equal(t, r.address, setup.Remote)
	assert.Equal(t, "emul0", setup.Device.Name)
	assert.Equal(t, 4, setup.Info.ORD)
	assert.Equal(t, 64<<10, setup.Suite.Size)
	assert.Empty(t, setup.Perftest)
}

func TestDefaultsArePerftests(t *testing.T) {
	for want, s := range map[string]Suite{
		"iterations=1000 rx_depth=512 size=2 tx_depth=1 warmup=100":     {Test: SendLat},
		"cq_mod=1 iterations=5000 size=65536 tx_depth=128 warmup=500":   {Test: WriteBW},
		"cq_mod=100 iterations=1000 size=8192":                          {Test: ReadBW, Size: 8192},
		"all_sizes=true cq_mod=16":                                      {Test: SendBW, AllSizes: true, TxDepth: 16},
		"size=8":                                                        {Test: AtomicLat},
		"duration_seconds=10 margin_seconds=2":                          {Test: SendBW, Duration: 10 * time.Second},
		"duration_seconds=10 margin_seconds=0":                          {Test: SendBW, Duration: 10 * time.Second, Margin: verbs.None},
		"iterations=1000000 warmup=1000 events=true pinned=true rate=5": {Test: TCPLat, Iterations: 1e6, Events: true, CPUs: []int{0}, Rate: 5},
	} {
		assert.Subset(t, (&Report{Config: s.Config()}).Settings(), strings.Fields(want))
	}
}

func TestBadSettings(t *testing.T) {
	for want, s := range map[string]Suite{
		"(-Q) does not apply to read_lat":    {Test: ReadLat, SignalEvery: 2},
		"(-r) does not apply to write_bw":    {Test: WriteBW, RxDepth: 2},
		"(-a) do not go together":            {Test: SendBW, Size: 8, AllSizes: true},
		"(-U, -H) do not go together":        {Test: SendLat, Duration: time.Second, KeepSamples: true},
		"needs a duration (-D)":              {Test: SendBW, Margin: time.Second},
		"a size (-s) is 0":                   {Test: SendBW, Sizes: []int{8, 0}},
		"in bytes or in messages":            {Test: SendBW, RateLimit: RateLimit{BytesPerSecond: 1, MessagesPerSecond: 1}},
		`no test "send"`:                     {Test: "send"},
		"(-s) is -1, but must be from 0 to":  {Test: SendLat, Size: -1},
		"(-q) is 16385":                      {Test: SendBW, QPs: 1<<14 + 1},
		"must be from 0 to a year":           {Test: SendBW, Duration: -1},
		"(-b) does not apply to write_lat":   {Test: WriteLat, Bidirectional: true},
		"(-n) do not go together":            {Test: SendBW, Duration: time.Second, Iterations: 5},
		"leave nothing of a duration":        {Test: SendBW, Duration: 2 * time.Second, Margin: time.Second},
		"over half the receive queue (-r)":   {Test: SendBW, PostList: 3, RxDepth: 4},
		"longer than the send queue (-t)":    {Test: WriteBW, PostList: 129},
		"can hold 67108864 iterations (-n),": {Test: SendLat, KeepSamples: true, Iterations: 1 << 27},
	} {
		assert.ErrorContains(t, s.Check(), want)
		assert.ErrorIs(t, s.Check(), verbs.ErrInvalid)
		_, err := s.Run(t.Context(), nil, "", verbs.ResolveConfig{})
		assert.Equal(t, s.Check(), err)
		assert.Empty(t, s.Config())
	}
	_, err := Suite{Test: TCPLat}.Serve(t.Context(), nil)
	assert.ErrorContains(t, err, "tcp_lat does not run on this kind of connection")
}

func TestDeviceLimits(t *testing.T) {
	for want, s := range map[string]Suite{
		"device emul0 has no atomics":                   {Test: AtomicBW},
		"no shared receive queues (--use-srq)":          {Test: SendBW, SRQ: true},
		"(-t) is 5000, but device emul0 allows 4061":    {Test: WriteBW, TxDepth: 5000},
		"(-r) is 5000, but device emul0 allows 4062":    {Test: SendLat, RxDepth: 5000},
		"(-I) is 81, but device emul0 allows 80":        {Test: SendLat, Inline: 81},
		"(-o) is 33, but device emul0 allows 32":        {Test: ReadBW, Outstanding: 33},
		"(-q), at these depths, is 52, but device emul": {Test: SendBW, QPs: 52},
	} {
		c, server := newRig(t, emultest.Config{Profile: "portable"}, emultest.Config{}).suite(s, s)
		assert.ErrorContains(t, c.err, want)
		assert.ErrorIs(t, server.err, perftest.ErrPeerLeft)
	}
}

func TestEveryProfile(t *testing.T) {
	for _, profile := range emultest.Profiles() {
		for _, test := range []Test{SendLat, WriteLat, ReadLat, SendBW, WriteBW, ReadBW} {
			t.Run(profile+"/"+string(test), func(t *testing.T) {
				cfg := emultest.Config{Profile: profile}
				client, _ := newRig(t, cfg, cfg).succeeds(Suite{Test: test, Size: 64, Iterations: 5})
				assert.False(t, client[0].Unconfirmed)
			})
		}
	}
}

// Without an RTR, a server must not be the first to send on a data connection.
func TestBothDirectionsWithoutRTR(t *testing.T) {
	for _, test := range []Test{SendBW, WriteBW, ReadBW} {
		t.Run(string(test), func(t *testing.T) {
			siw := emultest.Config{Profile: "siw"}
			slow := faulty(t, "delay:2ms")
			slow.Profile = "siw"
			client, _ := newRig(t, slow, siw).succeeds(Suite{Test: test, Size: 64, Iterations: 5, QPs: 2, Bidirectional: true})
			assert.EqualValues(t, 10, client[0].Iterations)
		})
	}
}

func TestDifferentOptions(t *testing.T) {
	for _, c := range []struct {
		client, server Suite
		want           string
	}{
		{Suite{Test: SendLat}, Suite{Test: ReadBW}, `different tests: send_lat here and "read_bw" at the peer`},
		{Suite{Test: SendBW, Size: 8192, QPs: 2}, Suite{Test: SendBW, Size: 4},
			"different options: size (-s) is 8192 here and 4 at the peer; qps (-q) is 2 here and 1 at the peer"},
		{Suite{Test: WriteLat, Duration: time.Second}, Suite{Test: WriteLat}, "(-D) is 1 here and not given at the peer"},
		{Suite{Test: TCPLat}, Suite{Test: TCPLat, Verify: true}, "(--verify) is false here and true at the peer"},
		{Suite{Test: TCPLat}, Suite{Test: TCPBW}, "different tests"},
	} {
		client, server := plainRig(t).suite(c.client, c.server)
		assert.ErrorContains(t, client.err, c.want)
		assert.ErrorContains(t, server.err, "the two ends")
	}
}

func TestVerifyFindsAFlippedBit(t *testing.T) {
	for _, test := range []Test{SendLat, WriteLat, ReadLat, SendBW, WriteBW, ReadBW} {
		t.Run(string(test), func(t *testing.T) {
			// The control connection never gets as far as 30 FPDUs.
			client, server := faulty(t, "corrupt:30"), emultest.Config{}
			if test.fetches() {
				client, server = server, client
			}
			client.Emul.CRC, server.Emul.CRC = emul.CRCOff, emul.CRCOff
			suite := Suite{Test: test, Size: 8000, Iterations: 50, Verify: true, Warmup: verbs.None, NoPeak: true} // no probes
			if test == WriteBW {
				suite.TxDepth = 1
				client.Faults[0].At = 31 // each Write is followed by a Read
			}
			c, s := newRig(t, client, server).suite(suite, suite)
			require.Error(t, c.err)
			require.Error(t, s.err)
			assert.Regexp(t, `message \d+ is corrupt: byte \d+|verification failed`, errors.Join(c.err, s.err).Error())
		})
	}
}

func TestConnectionCutInMidRun(t *testing.T) {
	suites := []Suite{{Test: SendBW, SRQ: true}, {Test: SendLat, Events: true}, {Test: SendLat, Duration: time.Hour, Margin: verbs.None}}
	for _, test := range rdmaTests {
		suites = append(suites, Suite{Test: test})
	}
	for _, s := range suites {
		t.Run(string(s.Test), func(t *testing.T) {
			t.Parallel()
			c, server := newRig(t, faulty(t, "cut:40"), emultest.Config{}).suite(sized(s, 64), sized(s, 64))
			assert.ErrorIs(t, c.err, perftest.ErrPeerLeft)
			assert.ErrorIs(t, server.err, perftest.ErrPeerLeft)
		})
	}
}

// Every step of setup can fail, and must leave nothing open and nobody waiting.
func TestFailedSetup(t *testing.T) {
	specs := []string{"reject:2", "post-recv:3", "post:4"}
	for n := 1; n <= 7; n++ {
		specs = append(specs, fmt.Sprint("register:", n), fmt.Sprint("cut:", n))
	}
	for _, spec := range specs {
		for _, atClient := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/client=%t", spec, atClient), func(t *testing.T) {
				if spec == "register:1" && atClient {
					t.Skip("the server never hears of this client")
				}
				client, server := faulty(t, spec), emultest.Config{}
				if !atClient {
					client, server = server, client
				}
				inFakeTime(t, client, server, func(t *testing.T, r *rig) {
					began, suite := time.Now(), Suite{Test: SendBW, QPs: 2, Size: 64, Events: true}
					c, s := r.suite(suite, suite)
					assert.Error(t, c.err)
					assert.Error(t, s.err)
					assert.LessOrEqual(t, time.Since(began), 2*perftest.Grace)
				})
			})
		}
	}
}

func TestInterruptKeepsWhatWasMeasured(t *testing.T) {
	for _, test := range []Test{WriteLat, ReadBW, TCPLat} {
		t.Run(string(test), func(t *testing.T) {
			r := plainRig(t)
			ctx, interrupt := context.WithCancel(r.ctx)
			defer interrupt()
			server := Suite{Test: test, AllSizes: true, Iterations: 5}
			client := server
			client.OnResult = func(Result) { interrupt() }
			var c end[[]Result]
			var wait func() end[[]Result]
			if test.tcp() {
				near, far := tcpPair(t)
				wait = background(func() ([]Result, error) { return server.ServeTCP(r.ctx, far) })
				c.value, c.err = client.RunTCP(ctx, near)
			} else {
				wait = background(func() ([]Result, error) { return server.Serve(r.ctx, r.ln) })
				c.value, c.err = client.Run(ctx, r.client, r.address, verbs.ResolveConfig{})
			}
			assert.ErrorIs(t, c.err, context.Canceled)
			require.NotEmpty(t, c.value)
			assert.Equal(t, 2, c.value[0].Size)
			assert.ErrorIs(t, wait().err, perftest.ErrPeerLeft)
		})
	}
}

func TestStrangers(t *testing.T) {
	t.Run("RDMA", func(t *testing.T) {
		r := plainRig(t)
		wait := background(func() ([]Result, error) { return Suite{Test: SendLat}.Serve(r.ctx, r.ln) })
		r.send(r.dial(verbs.ConnConfig{}), []byte("hello"))
		assert.ErrorContains(t, wait().err, "not running the same test with the same options: it sent 5 bytes where 16 were due")
	})
	t.Run("TCP", func(t *testing.T) {
		near, far := tcpPair(t)
		_, err := near.Write([]byte("GET / HTTP/1.1\r\n"))
		require.NoError(t, err)
		_, err = Suite{Test: TCPBW}.ServeTCP(t.Context(), far)
		assert.EqualError(t, err, `the peer is not running tcp_bw: it began with "GE"`)
	})
	t.Run("hangs up", func(t *testing.T) {
		near, far := tcpPair(t)
		require.NoError(t, far.Close())
		_, err := Suite{Test: TCPLat}.RunTCP(t.Context(), near)
		assert.ErrorContains(t, err, "the peer hung up at once: is it running tcp_lat?")
	})
	t.Run("silent", func(t *testing.T) {
		inFakeTime(t, emultest.Config{}, emultest.Config{}, func(t *testing.T, r *rig) {
			wait := background(func() ([]Result, error) { return Suite{Test: SendLat}.Serve(r.ctx, r.ln) })
			r.dial(verbs.ConnConfig{})
			assert.ErrorIs(t, wait().err, perftest.ErrSetupLimit)
		})
	})
}
