package memory

import (
	"errors"
	"slices"

	"github.com/goiwarp/iwarp/verbs"
)

// A Window is a type 2 memory window. All but its grant is under the table's lock.
type Window struct {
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

// Bind grants the view's peer length bytes of r, at a place that Advance gave.
func (v *View) Bind(w *Window, r *Region, at verbs.Remote, length int, access verbs.Access) error {
	g := &w.grant
	w.table().mu.Lock()
	defer w.table().mu.Unlock()
	switch {
	case w.closed:
		return errors.New("the window is closed")
	case g.domain != v.Domain || r.domain != v.Domain:
		return errors.New("the window, the region and the QP must share a protection domain")
	case w.view != nil:
		return errors.New("the window is bound already; invalidate it first")
	case r.Access&verbs.WindowBind == 0:
		return errors.New("the region lacks WindowBind")
	case access&(verbs.RemoteWrite|verbs.RemoteAtomic) != 0 && r.Access&verbs.LocalWrite == 0:
		return errors.New("the region lacks LocalWrite")
	case r.revoked.Load() || !r.holder.Use(+1):
		return errors.New("the region was closed or invalidated")
	}
	g.Key, g.Base, g.Access = at.RKey, at.Addr, access
	g.region, w.view, g.Buf = r, v, r.Buf[at.Addr-r.Base:][:length]
	g.revoked.Store(false)
	v.windows = append(v.windows, w)
	return nil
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
	w.table().remove(&w.grant)
}

// stopBinding refuses further binds, and returns the view of the present one.
func (w *Window) stopBinding() *View {
	w.table().mu.Lock()
	defer w.table().mu.Unlock()
	w.closed = true
	return w.view
}
