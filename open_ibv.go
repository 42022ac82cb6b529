//go:build ibverbs && linux && cgo

package iwarp

import (
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/ibv"
)

func backends() []string { return []string{"ibv", "emul"} }

func openIBV() (verbs.Provider, error) {
	p, err := ibv.Open(ibv.Config{})
	if err != nil {
		return nil, err
	}
	return p, nil
}
