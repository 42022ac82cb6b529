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
		err = cmp.Or(env.Fill(&cfg), refuseCommandVariables())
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

// refuseCommandVariables keeps a run from passing for one that was checked,
// disturbed or recorded.
func refuseCommandVariables() error {
	for _, v := range []struct{ name, remedy string }{
		{"IWARP_STRICT", "emultest.ApplyStrict"},
		{"IWARP_FAULT", "emultest.ApplyFaults"},
		{"IWARP_FAULT_SEED", "emultest.ApplyFaults"},
		{"IWARP_PCAP", "package emul/capture"},
	} {
		text := os.Getenv(v.name)
		if on, err := emulopt.ParseSwitch(text); text != "" && (on || err != nil) {
			return fmt.Errorf("%s works only for the iwarp command and its C library: unset it, and use %s on Config.Emul",
				v.name, v.remedy)
		}
	}
	return nil
}
