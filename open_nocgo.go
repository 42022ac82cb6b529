//go:build ibverbs && !(linux && cgo)

package iwarp

import (
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

// The tag asked for real devices, so the emulator must not become the default.
func backends() []string { return []string{"ibv", "emul"} }

func openIBV() (verbs.Provider, error) {
	return nil, fmt.Errorf(`open: %w: "-tags ibverbs" needs Linux and cgo: `+
		`build there with CGO_ENABLED=1 and a C compiler, or ask for the emul backend`, errors.ErrUnsupported)
}
