package emul

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

type mw struct {
	member
	grant  grant
	posted verbs.Remote // as of the last bind posted; under the key table's lock
}

func (p *pd) AllocMW() (verbs.MW, error) {
	w := &mw{member: member{dev: p.dev}}
	w.grant.pd, w.grant.window = p, w
	w.grant.revoked.Store(true)
	err := check.Feature(&p.dev.attr, verbs.FeatureMW)
	if err == nil {
		err = p.dev.keys.insert(&w.grant)
	}
	if err != nil {
		return nil, fmt.Errorf("create MW: %w", err)
	}
	w.posted.RKey = verbs.RKey(w.grant.stag)
	if err := p.dev.adopt(&w.object, "MW", w, &p.object); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *mw) Remote() verbs.Remote {
	w.dev.keys.mu.RLock()
	defer w.dev.keys.mu.RUnlock()
	return w.posted
}

func (q *qp) checkBind(b *verbs.Bind) error {
	_, err := own[*mw](q.dev, "Bind.MW", b.MW)
	if err == nil {
		_, err = own[*mr](q.dev, "Bind.MR", b.MR)
	}
	return err
}

// nextKey gives the window the place that a bind being posted will grant. The key
// changes as by ibv_inc_rkey, which C programs use to predict it.
func nextKey(b *verbs.Bind) verbs.Remote {
	w := b.MW.(*mw)
	w.dev.keys.mu.Lock()
	defer w.dev.keys.mu.Unlock()
	key := w.posted.RKey
	w.posted = verbs.Remote{Addr: b.MR.Remote().Add(b.Offset).Addr, RKey: key&^0xFF | (key+1)&0xFF}
	return w.posted
}

// bind runs a bind that was posted for the given place.
func (q *qp) bind(b *verbs.Bind, at verbs.Remote) error {
	w, m := b.MW.(*mw), b.MR.(*mr)
	region, g := &m.grant, &w.grant
	q.dev.keys.mu.Lock()
	defer q.dev.keys.mu.Unlock()
	switch {
	case w.closed.Load():
		return errors.New("the window is closed")
	case g.pd != q.pd || region.pd != q.pd:
		return errors.New("the window, the region and the QP must share a protection domain")
	case g.qp != nil:
		return errors.New("the window is bound already; invalidate it first")
	case region.access&verbs.WindowBind == 0:
		return errors.New("the region lacks WindowBind")
	case b.Access&(verbs.RemoteWrite|verbs.RemoteAtomic) != 0 && region.access&verbs.LocalWrite == 0:
		return errors.New("the region lacks LocalWrite")
	case region.revoked.Load() || !m.use(+1):
		return errors.New("the region was closed or invalidated")
	}
	g.stag, g.base, g.access = ddp.STag(at.RKey), ddp.TO(at.Addr), b.Access
	g.mr, g.qp, g.buf = m, q, region.buf[b.Offset:][:b.Length]
	g.revoked.Store(false)
	q.windows = append(q.windows, w)
	return nil
}

// unbind needs the lock of the QP that the window is bound to.
func (w *mw) unbind() {
	w.dev.keys.mu.Lock()
	defer w.dev.keys.mu.Unlock()
	g := &w.grant
	g.revoked.Store(true)
	g.mr.use(-1)
	i := slices.Index(g.qp.windows, w)
	g.qp.windows = slices.Delete(g.qp.windows, i, i+1)
	g.qp.withdraw(g)
	g.mr, g.qp, g.buf = nil, nil, nil
}

func (w *mw) boundTo() *qp {
	w.dev.keys.mu.RLock()
	defer w.dev.keys.mu.RUnlock()
	return w.grant.qp
}

func (w *mw) release(bool) {
	// It is marked closed, so no new bind can follow.
	if q := w.boundTo(); q != nil {
		q.lock()
		if w.boundTo() == q {
			w.unbind()
		}
		q.unlock()
	}
	w.dev.keys.remove(&w.grant)
}
