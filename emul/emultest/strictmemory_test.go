package emultest_test

import (
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// closedMemory returns the bytes of a region that has been closed, and the place that made it.
func closedMemory(t *testing.T, pd verbs.PD, size int) (buf []byte, site string) {
	mr := must(pd.Alloc(size, 0))
	site = above()
	require.NoError(t, mr.Close())
	return mr.Bytes(), site
}

func TestUseAfterClose(t *testing.T) {
	for name, use := range map[string]func(*testing.T, *verbs.Conn) (site string){
		"a write": func(t *testing.T, c *verbs.Conn) string {
			buf, site := closedMemory(t, c.PD, 10001)
			buf[10000] = 0
			return site
		},
		"a write once all is closed": func(t *testing.T, c *verbs.Conn) string {
			buf, site := closedMemory(t, c.PD, 8)
			require.NoError(t, c.Close())
			buf[0] = 0
			return site
		},
		"a write long before the end": func(t *testing.T, c *verbs.Conn) string {
			buf, site := closedMemory(t, c.PD, 8)
			buf[0] = 0
			for range 20 {
				require.NoError(t, must(c.PD.Alloc(1<<20, 0)).Close())
			}
			return site
		},
		"Register": func(t *testing.T, c *verbs.Conn) string {
			buf, _ := closedMemory(t, c.PD, 8)
			mr := must(c.PD.Register(buf[4:], 0))
			site := above()
			require.NoError(t, mr.Close())
			return site
		},
	} {
		t.Run(name, func(t *testing.T) {
			var site string
			got := failures(t, func(tb emultest.TB) { site = use(t, emultest.NewPair(tb, emultest.PairConfig{}).Client) })
			require.Len(t, got, 1)
			assert.Contains(t, got[0], "strict: used after Close: ")
			assert.Contains(t, got[0], "(created at "+site+")")
		})
	}
}

func TestInlineDataFromClosedMemory(t *testing.T) {
	var site string
	got := failures(t, func(tb emultest.TB) {
		p := emultest.Open(tb, emultest.Config{})
		dev := must(p.Devices())[0]
		pd, cq := must(dev.AllocPD()), must(dev.CreateCQ(verbs.CQConfig{}))
		defer pd.Close()
		defer cq.Close()
		ep := must(p.Resolve(t.Context(), "127.0.0.1:1", verbs.ResolveConfig{}))
		defer ep.Close()
		qp := must(ep.CreateQP(pd, verbs.QPConfig{SendCQ: cq, MaxInline: 8}))
		require.NoError(t, ep.Disconnect()) // an ended QP takes posts, and needs no peer
		buf, _ := closedMemory(t, pd, 8)
		site = post(t, qp, verbs.SendWR{ID: 7, Flags: verbs.Inline, SGL: []verbs.SGE{{Buf: buf}}})
	})
	require.Len(t, got, 1)
	assert.Contains(t, got[0], "strict: used after Close: ")
	assert.Contains(t, got[0], "ID 7, posted at "+site)
}

func TestClosedMemoryLosesItsData(t *testing.T) {
	c := emultest.NewPair(t, emultest.PairConfig{}).Client
	buf, _ := closedMemory(t, c.PD, 32)
	assert.Equal(t, strings.Repeat("used after Close", 2), string(buf))

	own := []byte("the program's")
	require.NoError(t, must(c.PD.Register(own, 0)).Close())
	assert.Equal(t, "the program's", string(own))
	clear(own) // and that is no misuse
}

func TestApplyStrictChecksClosedMemoryAtTheLastClose(t *testing.T) {
	var cfg emul.Config
	var got []emultest.MisuseKind
	emultest.ApplyStrict(&cfg, func(m *emultest.Misuse) { got = append(got, m.Kind) })
	p := must(emul.Open(cfg))
	defer p.Close()
	pd := must(must(p.Devices())[0].AllocPD())
	buf, _ := closedMemory(t, pd, 8)
	buf[0] = 0
	require.NoError(t, pd.Close())
	require.Len(t, got, 1)
	assert.Equal(t, "used after Close", got[0].String())
}

func TestStrictLetsGoOfClosedMemory(t *testing.T) {
	c := emultest.NewPair(t, emultest.PairConfig{}).Client
	buf, _ := closedMemory(t, c.PD, 1<<20)
	first := weak.Make(&buf[0])
	for range 8 {
		closedMemory(t, c.PD, 1<<20)
	}
	runtime.GC()
	assert.Nil(t, first.Value())
}
