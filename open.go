package iwarp

import (
	"cmp"
	"fmt"
	"os"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/emulopt"
	"github.com/goiwarp/iwarp/verbs"
)

// Config configures [Open]. The zero value gives the build's default backend.
type Config struct {
	// Backend is "emul" or "ibv". Empty means IWARP_BACKEND or, without that, the
	// first of [Backends].
	Backend string
	// Emul configures the emulator. Real devices ignore it, and its variables, so
	// that one program serves both builds.
	Emul emul.Config
}

// Backends names the backends in this build, the default first.
func Backends() []string { return backends() }

// Open opens a backend. Asking for "ibv" in a build without it fails with
// [errors.ErrUnsupported].
func Open(cfg Config) (verbs.Provider, error) {
	switch name := cmp.Or(cfg.Backend, os.Getenv("IWARP_BACKEND"), backends()[0]); name {
	case "emul":
		return openEmul(cfg.Emul)
	case "ibv":
		return openIBV()
	default:
		source := "IWARP_BACKEND"
		if cfg.Backend != "" {
			source = "Backend"
		}
		return nil, fmt.Errorf("open: %w", check.Invalid("%s=%q: want emul or ibv", source, name))
	}
}

func openEmul(cfg emul.Config) (verbs.Provider, error) {
	env, err := emulopt.Env()
	if err == nil {
		err = env.Fill(&cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("open: %w", check.Invalid("%v", err))
	}
	p, err := emul.Open(cfg)
	if err != nil {
		return nil, err
	}
	return p, nil
}
