package emul

import (
	"fmt"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

type mw struct {
	member
	window memory.Window
}

func (p *pd) AllocMW() (verbs.MW, error) { return p.allocMW(false) }

// AllocMWType1 makes a window of type 1. It serves every QP of its domain, and outlives
// the one that bound it. It needs no invalidation between binds and allows none: a
// bind of no bytes, which needs no region, revokes it.
func AllocMWType1(domain verbs.PD) (verbs.MW, error) {
	p, err := own[*pd](nil, "the PD", domain)
	if err != nil {
		return nil, fmt.Errorf("create MW: %w", err)
	}
	return p.allocMW(true)
}

func (p *pd) allocMW(type1 bool) (verbs.MW, error) {
	w := &mw{member: member{dev: p.dev}, window: memory.Window{Type1: type1}}
	err := check.Feature(&p.dev.attr, verbs.FeatureMW)
	if err == nil {
		err = w.window.Open(&p.domain)
	}
	if err != nil {
		return nil, fmt.Errorf("create MW: %w", err)
	}
	if err := p.dev.adopt(&w.object, "MW", w, &p.object); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *mw) Remote() verbs.Remote { return w.window.Remote() }
func (w *mw) release(bool)         { w.window.Close() }

// Type1 tells package check that a bind may lack a region.
func (w *mw) Type1() bool { return w.window.Type1 }

// A KeyedMW, in place of Bind.MW, binds a window as C programs do.
type KeyedMW struct {
	verbs.MW
	// Key is the new key, which may differ from the last only in its low 8 bits.
	Key verbs.RKey
	// ZeroBased has peers know the window's first byte as address 0. It needs type 2.
	ZeroBased bool
}

// Type1 reports whether the window is from [AllocMWType1].
func (k KeyedMW) Type1() bool {
	w, ok := k.MW.(*mw)
	return ok && w.Type1()
}

func (q *qp) checkBind(b *verbs.Bind) error {
	window := b.MW
	if k, ok := window.(KeyedMW); ok {
		if window = k.MW; k.ZeroBased && k.Type1() {
			return check.Invalid("a window of type 1 cannot be zero-based")
		}
	}
	_, err := own[*mw](q.dev, "Bind.MW", window)
	if err == nil && b.MR != nil {
		_, err = own[*mr](q.dev, "Bind.MR", b.MR)
	}
	return err
}

// bindingOf gives the window of a bind that is being posted its next key.
func bindingOf(b *verbs.Bind) (*memory.Window, memory.Binding) {
	grant := memory.Binding{Offset: b.Offset, Length: b.Length, Access: b.Access}
	var addr verbs.Addr
	if b.MR != nil {
		grant.Region = &b.MR.(*mr).region
		addr = grant.Region.Base + verbs.Addr(b.Offset)
	}
	k, keyed := b.MW.(KeyedMW)
	if !keyed {
		w := &b.MW.(*mw).window
		grant.At = w.Advance(addr)
		return w, grant
	}
	if k.ZeroBased {
		addr = 0
	}
	w := &k.MW.(*mw).window
	grant.At = w.Choose(verbs.Remote{Addr: addr, RKey: k.Key})
	return w, grant
}
