//go:build !ibverbs

package iwarp

import (
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

func backends() []string { return []string{"emul"} }

func openIBV() (verbs.Provider, error) {
	return nil, fmt.Errorf(`open: %w: this program was built without the ibv backend: `+
		`on Linux, install libibverbs-dev and librdmacm-dev and build it with "-tags ibverbs"`, errors.ErrUnsupported)
}
