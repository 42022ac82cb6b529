package memory

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goiwarp/iwarp/verbs"
)

// A Window is a memory window. All but its grant and type is under the table's lock.
type Window struct {
	// Type1 makes it serve every QP of its domain. Each bind then gives it a region of its
	// own in place of the last, so that no QP's lock need cover the change.
	Type1 bool
	bound *Region

	grant  Grant
	view   *View        // that it is bound to
	posted verbs.Remote // as of the last bind posted
	closed bool
}

// Open gives the window a key, which grants nothing yet.
func (w *Window) Open(d *Domain) error {
	w.grant.domain, w.grant.window = d, w
	w.grant.revoked.Store(true)
	err := d.Table.insert(&w.grant)
	w.posted.RKey = w.grant.Key
	return err
}

func (w *Window) table() *Table { return w.grant.domain.Table }

// Remote is what the last bind that was posted will grant.
func (w *Window) Remote() verbs.Remote {
	w.table().mu.RLock()
	defer w.table().mu.RUnlock()
	return w.posted
}

// Advance gives the window the place that a bind being posted will grant. The key
// changes as by ibv_inc_rkey, which C programs use to predict it.
func (w *Window) Advance(addr verbs.Addr) verbs.Remote {
	w.table().mu.Lock()
	defer w.table().mu.Unlock()
	key := w.posted.RKey
	w.posted = verbs.Remote{Addr: addr, RKey: key&^0xFF | (key+1)&0xFF}
	return w.posted
}

// Choose is Advance for a place and key that the program chose.
func (w *Window) Choose(at verbs.Remote) verbs.Remote {
	w.table().mu.Lock()
	defer w.table().mu.Unlock()
	w.posted = at
	return at
}

// A Binding is what a bind grants.
type Binding struct {
	Region         *Region // may be nil if there are no bytes, for a window of type 1
	Offset, Length int
	Access         verbs.Access
	At             verbs.Remote // from Advance or Choose
}

func (b *Binding) bytes() []byte { return b.Region.Buf[b.Offset:][:b.Length] }

// Bind grants memory to the view's peer, or with a window of type 1 to those of its domain.
func (v *View) Bind(w *Window, b Binding) error {
	old, err := v.bind(w, &b)
	old.release()
	return err
}

// bind returns the region that a window of type 1 had before.
func (v *View) bind(w *Window, b *Binding) (old *Region, err error) {
	g, r := &w.grant, b.Region
	w.table().mu.Lock()
	defer w.table().mu.Unlock()
	switch {
	case w.closed:
		return nil, errors.New("the window is closed")
	case g.domain != v.Domain || r != nil && r.domain != v.Domain:
		return nil, errors.New("the window, the region and the QP must share a protection domain")
	case index(b.At.RKey) != index(g.Key):
		return nil, fmt.Errorf("the key %#x may differ from the window's, %#x, only in its low 8 bits", b.At.RKey, g.Key)
	case w.view != nil:
		return nil, errors.New("the window is bound already; invalidate it first")
	case w.Type1 && b.Length == 0:
		return w.replace(nil), nil
	case r.Access&verbs.WindowBind == 0:
		return nil, errors.New("the region lacks WindowBind")
	case b.Access&(verbs.RemoteWrite|verbs.RemoteAtomic) != 0 && r.Access&verbs.LocalWrite == 0:
		return nil, errors.New("the region lacks LocalWrite")
	case b.Access&verbs.RemoteAtomic != 0 && (b.At.Addr-r.Base-verbs.Addr(b.Offset))%8 != 0:
		return nil, errors.New("a zero-based window for atomics must start at a multiple of 8")
	case r.revoked.Load() || !r.holder.Use(+1):
		return nil, errors.New("the region was closed or invalidated")
	case w.Type1:
		next := &Region{Grant: Grant{Key: b.At.RKey, Access: b.Access, Base: b.At.Addr, Buf: b.bytes(), domain: g.domain, under: r}}
		next.region = next
		return w.replace(next), nil
	}
	g.Key, g.Base, g.Access = b.At.RKey, b.At.Addr, b.Access
	g.region, w.view, g.Buf = r, v, b.bytes()
	g.revoked.Store(false)
	v.windows = append(v.windows, w)
	return nil, nil
}

// replace gives a window of type 1 another region or none, under the table's lock.
func (w *Window) replace(next *Region) (old *Region) {
	g := &w.grant
	if old, w.bound = w.bound, next; next != nil {
		g = &next.Grant
	}
	w.table().grants[index(g.Key)] = g
	if old != nil {
		old.revoked.Store(true)
	}
	return old
}

// release ends a region that replace returned. The table's lock must not be held.
func (r *Region) release() {
	if r != nil {
		r.users.Close()
		r.under.holder.Use(-1)
	}
}

// unbind needs the lock of the view that the window is bound to.
func (w *Window) unbind() {
	w.table().mu.Lock()
	defer w.table().mu.Unlock()
	g, v := &w.grant, w.view
	g.revoked.Store(true)
	g.region.holder.Use(-1)
	i := slices.Index(v.windows, w)
	v.windows = slices.Delete(v.windows, i, i+1)
	if v.Unbinding != nil {
		v.Unbinding(g)
	}
	g.region, w.view, g.Buf = nil, nil, nil
}

// Close revokes the window. No QP's lock may be held.
func (w *Window) Close() {
	if v := w.stopBinding(); v != nil {
		v.lock.Lock()
		if w.stopBinding() == v {
			w.unbind()
		}
		v.lock.Unlock()
	}
	w.table().mu.Lock()
	old := w.replace(nil)
	w.table().mu.Unlock()
	old.release()
	w.table().remove(&w.grant)
}

// stopBinding refuses further binds, and returns the view of the present one.
func (w *Window) stopBinding() *View {
	w.table().mu.Lock()
	defer w.table().mu.Unlock()
	w.closed = true
	return w.view
}
