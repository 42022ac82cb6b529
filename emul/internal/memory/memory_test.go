package memory_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/verbs"
)

const base verbs.Addr = 0x1000

// A region counts the windows that are bound to it.
type region struct {
	memory.Region
	windows int
}

func (r *region) Use(delta int) bool { r.windows += delta; return true }
func (r *region) InUse() bool        { return r.windows > 0 }

func (r *region) sge(from, to int) verbs.SGE {
	return verbs.SGE{Buf: r.Buf[from:to], LKey: verbs.LKey(r.Key)}
}

func newDomain() *memory.Domain { return &memory.Domain{Table: &memory.Table{InvalidateRegions: true}} }

func register(t *testing.T, d *memory.Domain, buf []byte, access verbs.Access) *region {
	r := new(region)
	require.NoError(t, r.Register(d, buf, base, access, r))
	return r
}

func newView(d *memory.Domain) *memory.View {
	v := new(memory.View)
	v.Open(d, new(sync.Mutex))
	return v
}

func valid(v *memory.View, key verbs.RKey) bool {
	g, _ := v.Lookup(key, v.Domain)
	return g != nil
}

func TestListsAreChecked(t *testing.T) {
	d, buf := newDomain(), make([]byte, 30)
	v, r := newView(d), register(t, d, buf[10:20], verbs.LocalWrite)
	foreign := register(t, &memory.Domain{Table: d.Table}, buf, verbs.LocalWrite)
	readOnly, closed := register(t, d, buf, 0), register(t, d, buf, verbs.LocalWrite)
	require.True(t, valid(v, closed.Key), "which the view now remembers")
	closed.Close()

	check := func(sge verbs.SGE) error {
		return v.Check([]verbs.SGE{r.sge(0, 10), sge}, d, verbs.LocalWrite)
	}
	key := verbs.LKey(r.Key)
	assert.NoError(t, check(verbs.SGE{}), "an empty element needs no key")
	assert.ErrorContains(t, check(verbs.SGE{Buf: buf[9:11], LKey: key}), "not within the region")
	assert.ErrorContains(t, check(verbs.SGE{Buf: buf[19:21], LKey: key}), "not within the region")
	assert.ErrorContains(t, check(verbs.SGE{Buf: buf[10:20], LKey: key ^ 1}), "names no region")
	assert.ErrorContains(t, check(foreign.sge(0, 1)), "another protection domain")
	assert.ErrorContains(t, check(readOnly.sge(0, 1)), "lacks LocalWrite")
	assert.ErrorContains(t, check(closed.sge(0, 1)), "names no region")
}

func TestSpanCrossesElements(t *testing.T) {
	d := newDomain()
	a, b := register(t, d, []byte("abcdef"), 0), register(t, d, []byte("ghijkl"), 0)
	var held memory.Pins
	list := []verbs.SGE{a.sge(0, 2), a.sge(2, 5), {}, b.sge(1, 6)}
	parts, err := newView(d).Span(nil, &held, list, d, 0, 3, 4)
	require.NoError(t, err)
	assert.Equal(t, [][]byte{[]byte("de"), []byte("hi")}, parts)
	assert.True(t, held.Has(&a.Grant) && held.Has(&b.Grant))
}

func TestCloseWaitsForPins(t *testing.T) {
	d := newDomain()
	v, r := newView(d), register(t, d, make([]byte, 8), 0)
	var held memory.Pins
	require.True(t, held.Add(&r.Grant))
	var pinned atomic.Bool
	pinned.Store(true)
	var closing sync.WaitGroup
	closing.Go(func() {
		r.Close()
		assert.False(t, pinned.Load(), "Close has returned while the region is pinned")
	})
	for r.Peek(nil, 0) {
		runtime.Gosched()
	}
	assert.False(t, valid(v, r.Key))
	pinned.Store(false)
	held.DropFrom(0)
	closing.Wait()
	assert.False(t, held.Add(&r.Grant))
}

// A Close that waits for a lifted pin shows as a test that never ends.
func TestLiftedPinsHoldNothing(t *testing.T) {
	d := newDomain()
	first, second := register(t, d, make([]byte, 8), 0), register(t, d, make([]byte, 8), 0)
	var held memory.Pins
	require.True(t, held.Add(&first.Grant) && held.Add(&second.Grant))
	held.Lift()
	require.True(t, held.Renew())
	held.Lift()
	second.Close()
	assert.False(t, held.Renew())
	first.Close()
}

func TestWindowBelongsToOneView(t *testing.T) {
	for name, revoke := range map[string]func(*memory.View, *memory.Window) error{
		"invalidated":   func(v *memory.View, w *memory.Window) error { return v.Invalidate(w.Remote().RKey, true) },
		"window closed": func(_ *memory.View, w *memory.Window) error { w.Close(); return nil },
		"view closed":   func(v *memory.View, _ *memory.Window) error { v.Close(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			d, w := newDomain(), new(memory.Window)
			v, other, r := newView(d), newView(d), register(t, d, []byte("abcdef"), verbs.WindowBind)
			require.NoError(t, w.Open(d))
			unbound := w.Remote().RKey
			require.False(t, valid(v, unbound))

			at := w.Advance(base + 2)
			binding := func(a verbs.Access) memory.Binding {
				return memory.Binding{Region: &r.Region, Offset: 2, Length: 3, Access: a, At: at}
			}
			assert.ErrorContains(t, v.Bind(w, binding(verbs.RemoteWrite)), "lacks LocalWrite")
			require.NoError(t, v.Bind(w, binding(verbs.RemoteRead)))
			g, _ := v.Lookup(at.RKey, d)
			require.NotNil(t, g)
			assert.Equal(t, "cde", string(g.Buf))
			assert.False(t, valid(v, unbound) || valid(other, at.RKey))
			assert.ErrorContains(t, other.Bind(w, binding(verbs.RemoteRead)), "bound already")
			assert.ErrorContains(t, v.Invalidate(r.Key, false), "a window is bound")

			var told *memory.Grant
			v.Unbinding = func(g *memory.Grant) { told = g }
			require.NoError(t, revoke(v, w))
			assert.Same(t, g, told)
			assert.False(t, valid(v, at.RKey) || r.InUse())
		})
	}
}

func TestPeerInvalidatesOnlyWhatIsItsAlone(t *testing.T) {
	d := newDomain()
	v, other := newView(d), newView(d)
	local, remote := register(t, d, make([]byte, 8), 0), register(t, d, make([]byte, 8), verbs.RemoteRead)
	assert.ErrorContains(t, v.Invalidate(local.Key, true), "no remote rights")
	assert.ErrorContains(t, v.Invalidate(remote.Key, true), "shared by several connections")
	other.Close()
	require.NoError(t, v.Invalidate(remote.Key, true))
	assert.False(t, valid(v, remote.Key))
	assert.True(t, valid(v, local.Key))
}
