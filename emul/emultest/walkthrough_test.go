package emultest_test

import (
	"context"
	"encoding/binary"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// This file is the code of docs/testing.md.

func sendNumbers(ctx context.Context, c *verbs.Conn, mr verbs.MR, n int) error {
	for i := range n {
		buf := mr.Bytes()[:8]
		binary.BigEndian.PutUint64(buf, uint64(i))
		wr := verbs.SendWR{ID: uint64(i), SGL: []verbs.SGE{{Buf: buf, LKey: mr.LKey()}}}
		if _, err := c.QP.PostSend([]verbs.SendWR{wr}); err != nil {
			return err
		}
	}
	return awaitSends(ctx, c, n)
}

func sendNumbersFixed(ctx context.Context, c *verbs.Conn, mr verbs.MR, n int) error {
	for i := range n {
		buf := mr.Bytes()[8*i:][:8]
		binary.BigEndian.PutUint64(buf, uint64(i))
		wr := verbs.SendWR{ID: uint64(i), SGL: []verbs.SGE{{Buf: buf, LKey: mr.LKey()}}}
		if _, err := c.QP.PostSend([]verbs.SendWR{wr}); err != nil {
			return err
		}
	}
	return awaitSends(ctx, c, n)
}

func awaitSends(ctx context.Context, c *verbs.Conn, n int) error {
	var wc [1]verbs.Completion
	for range n {
		if _, err := c.SendCQ.Wait(ctx, wc[:]); err != nil {
			return err
		}
		if err := wc[0].Err(); err != nil {
			return err
		}
	}
	return nil
}

func TestNumbers(t *testing.T) {
	testNumbers(t, emultest.NewPair(t, emultest.PairConfig{}), sendNumbersFixed)
}

func testNumbers(t *testing.T, p *emultest.Pair, sendNumbers func(context.Context, *verbs.Conn, verbs.MR, int) error) {
	mr, err := p.Client.Alloc(2*8, 0)
	require.NoError(t, err)
	require.NoError(t, sendNumbers(t.Context(), p.Client, mr, 2))
	for i := range uint64(2) {
		msg, err := p.Server.Recv(t.Context())
		require.NoError(t, err)
		require.Equal(t, i, binary.BigEndian.Uint64(msg))
	}
}

func TestSilentPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stall := emultest.Config{Faults: []emultest.Fault{{Kind: emultest.Stall, At: 1}}}
		p := emultest.NewPair(t, emultest.PairConfig{Server: stall})
		require.NoError(t, p.Server.Send(t.Context(), []byte("never arrives")))

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := p.Client.Recv(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestWalkthroughIsWhatTheDocsShow(t *testing.T) {
	read := func(name string) string { return strings.ReplaceAll(string(must(os.ReadFile(name))), "\r\n", "\n") }
	doc, code := read("../../docs/testing.md"), strings.Fields(read("walkthrough_test.go"))
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(doc, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		shown := strings.Join(strings.Fields(block[1]), " ")
		shown = strings.Replace(shown, "p := emultest.NewPair(t, emultest.PairConfig{}) ", "", 1)
		assert.True(t, strings.Contains(strings.Join(code, " "), shown), "no test has:\n%s", block[1])
	}
	for k := emultest.Cut; k <= emultest.FailDevice; k++ {
		assert.Contains(t, doc, "| `"+k.String()+":")
	}
	for k := emultest.BufferChanged; k <= emultest.LeftOpen; k++ {
		assert.Contains(t, doc, "| "+k.String()+" |")
	}

	synctest.Test(t, func(t *testing.T) {
		run := func(cfg emultest.Config) []string {
			return failures(t, func(tb emultest.TB) {
				p := emultest.NewPair(tb, emultest.PairConfig{Client: cfg})
				synctest.Wait() // with the RTR still on its way, a post is not written at once
				testNumbers(t, p, sendNumbers)
			})
		}
		assert.Empty(t, run(emultest.Config{Lax: true}), "the bug hides")
		found := run(emultest.Config{})
		require.Len(t, found, 1)
		report, _, _ := strings.Cut(found[0], "posted at")
		assert.Contains(t, strings.Join(strings.Fields(doc), " "), report)
	})
}
