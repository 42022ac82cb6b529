package emultest_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

func echo(t *testing.T, p *emultest.Pair, msg string) {
	t.Helper()
	ctx := guard(t)
	require.NoError(t, p.Client.Send(ctx, []byte(msg)))
	require.NoError(t, p.Server.Send(ctx, must(p.Server.Recv(ctx))))
	assert.Equal(t, msg, string(must(p.Client.Recv(ctx))))
}

func TestPairsRunInParallel(t *testing.T) {
	for i, server := range []emultest.Config{
		{}, {}, {}, {TCP: true}, {TCP: true, Emul: emul.Config{Portable: true}},
		{Emul: emul.Config{Network: emultest.NewNetwork(emultest.NetworkConfig{Buffer: 1})}},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			p := emultest.NewPair(t, emultest.PairConfig{Server: server})
			for range 20 {
				echo(t, p, t.Name())
			}
		})
	}
}

func TestPairIsCleanedUpWithTheTest(t *testing.T) {
	var p *emultest.Pair
	assert.Empty(t, failures(t, func(tb emultest.TB) { p = emultest.NewPair(tb, emultest.PairConfig{}) }))
	assert.Error(t, p.Client.QP.Err())
	_, err := p.ServerProvider.Listen("127.0.0.1:0", verbs.ListenConfig{})
	assert.ErrorIs(t, err, verbs.ErrClosed)
}

func TestStrictIsTheDefault(t *testing.T) {
	leak := func(cfg emultest.Config) []string {
		return failures(t, func(tb emultest.TB) {
			must(emultest.NewPair(tb, emultest.PairConfig{Client: cfg}).Client.PD.Alloc(8, 0))
		})
	}
	got := leak(emultest.Config{})
	require.NotEmpty(t, got)
	assert.Regexp(t, `strict: left open: this MR was never closed \(created at .*emultest_test.go:\d+\)`, fmt.Sprint(got))
	assert.Empty(t, leak(emultest.Config{Lax: true}))
}

func TestBadConfigFailsTheTest(t *testing.T) {
	for want, cfg := range map[string]emultest.PairConfig{
		`no device profile "t7"`: {Client: emultest.Config{Profile: "t7"}},
		"unknown kind":           {Server: emultest.Config{Faults: []emultest.Fault{{}}}},
		"rejected":               {Client: emultest.Config{Faults: []emultest.Fault{{Kind: emultest.RejectConnect}}}},
		"injected fault":         {Server: emultest.Config{Faults: []emultest.Fault{{Kind: emultest.FailRegister}}}},
	} {
		got := failures(t, func(tb emultest.TB) { emultest.NewPair(tb, cfg) })
		require.Len(t, got, 1)
		assert.Contains(t, got[0], want)
	}
}

func TestAFaultThatNeverFiresFailsTheTest(t *testing.T) {
	run := func(cfg emultest.Config) []string {
		return failures(t, func(tb emultest.TB) { echo(t, emultest.NewPair(tb, emultest.PairConfig{Client: cfg}), "once") })
	}
	for _, spec := range []string{
		"cut:900", "cut-byte:90000", "stall:900", "stall-byte:90000:1s", "corrupt:900", "reject:2", "ignore:2", "register:900",
		"post:900", "post-recv:900", "completion:900", "receive:900", "overrun:900", "device:900",
	} {
		assert.Equal(t, []string{"emultest: the fault " + spec + " never fired; if it need not, set OptionalFaults"}, run(faulty(spec)))
	}
	assert.Empty(t, run(faulty("stall:1:1ms", "delay:1ms", "bandwidth:1G")))

	cfg := faulty("stall:1:1ms", "cut:900")
	cfg.Lax = true
	assert.Len(t, run(cfg), 1)
	cfg.OptionalFaults = true
	assert.Empty(t, run(cfg))

	unconnected := failures(t, func(tb emultest.TB) { emultest.Open(tb, faulty("delay:1ms", "bandwidth:1G")) })
	assert.Len(t, unconnected, 2)
}

func TestASkippedTestOwesNoFault(t *testing.T) {
	var inner *testing.T
	passed := t.Run("skipped", func(t *testing.T) {
		inner = t
		emultest.Open(t, faulty("cut:1"))
		t.SkipNow()
	})
	assert.True(t, passed && inner.Skipped())
}
