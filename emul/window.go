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

func (p *pd) AllocMW() (verbs.MW, error) {
	w := &mw{member: member{dev: p.dev}}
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
