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
