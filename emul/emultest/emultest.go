package emultest

import (
	"cmp"
	"context"
	"errors"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/profile"
	"github.com/goiwarp/iwarp/verbs"
)

// TB is the part of testing.TB that this package uses.
type TB interface {
	Helper()
	Cleanup(func())
	Context() context.Context
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Config configures a provider for a test. The IWARP_* variables do not apply.
type Config struct {
	// Emul is the emulator's own configuration. Without a Network it gets a new
	// one in memory. Give providers the same one to let them reach each other.
	Emul emul.Config
	// TCP uses real TCP where Emul has no Network.
	TCP bool
	// Profile names a device to be as limited as; see [Profiles].
	Profile string
	// Faults are injected, with Seed for what they leave to chance. One that has
	// not fired when the test ends fails it.
	Faults []Fault
	Seed   uint64
	// OptionalFaults lets the test pass though a fault never fired.
	OptionalFaults bool
	// Lax turns strict mode off.
	Lax bool
	// Report, if set, gets each misuse, which otherwise fails the test.
	Report func(*Misuse)
}

// Profiles names the device profiles: siw, t6 (Chelsio), e810 (Intel), roce, and
// portable, which allows only what all the others do.
func Profiles() []string { return profile.Names() }

// ApplyProfile gives cfg the limits and features of the named device, and its
// handshake in the options that cfg leaves zero.
func ApplyProfile(cfg *emul.Config, name string) error { return profile.Apply(cfg, name) }

// Open opens a provider that is closed when the test ends. In strict mode,
// whatever the test has left open by then fails it.
func Open(t TB, cfg Config) *emul.Provider {
	t.Helper()
	p, err := open(t, cfg)
	if err != nil {
		t.Fatalf("emultest: %v", err)
	}
	return p
}

func open(t TB, cfg Config) (*emul.Provider, error) {
	ec := cfg.Emul
	if ec.Network == nil && !cfg.TCP {
		ec.Network = NewNetwork(NetworkConfig{})
	}
	if cfg.Profile != "" {
		if err := ApplyProfile(&ec, cfg.Profile); err != nil {
			return nil, err
		}
	}
	unfired, err := TrackFaults(&ec, cfg.Seed, cfg.Faults...)
	if err != nil {
		return nil, err
	}
	if cfg.Report == nil {
		cfg.Report = func(m *Misuse) { t.Errorf("strict: %v", m) }
	}
	finishStrict := func() {}
	if !cfg.Lax {
		finishStrict = applyStrict(&ec, cfg.Report)
	}
	p, err := emul.Open(ec)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		// A test may end with data held up by a fault. One that cares closes p itself.
		if err := p.Close(); err != nil && !errors.Is(err, verbs.ErrUndelivered) {
			t.Errorf("emultest: %v", err)
		}
		finishStrict()
		if cfg.OptionalFaults || skipped(t) {
			return
		}
		for _, f := range unfired() {
			t.Errorf("emultest: the fault %v never fired; if it need not, set OptionalFaults", f)
		}
	})
	return p, nil
}

func skipped(t TB) bool {
	s, ok := t.(interface{ Skipped() bool })
	return ok && s.Skipped()
}

// PairConfig configures [NewPair].
type PairConfig struct {
	// Client and Server configure the provider of each end. If only one of them
	// sets TCP or a Network, both use that.
	Client, Server Config
	// Fabric is that of each end whose Emul names none.
	Fabric verbs.Transport
	// Conn configures both connections.
	Conn verbs.ConnConfig
}

// A Pair is the two ends of a connection, each on its own provider.
type Pair struct {
	Client, Server                 *verbs.Conn
	ClientProvider, ServerProvider *emul.Provider
}

// NewPair connects a pair that is closed when the test ends. It shares nothing
// with other pairs, so tests can run in parallel.
func NewPair(t TB, cfg PairConfig) *Pair {
	t.Helper()
	p := new(Pair)
	p.ClientProvider, p.ServerProvider = openBoth(t, cfg.Client, cfg.Server, cfg.Fabric)
	err := p.connect(t.Context(), cfg.Conn)
	t.Cleanup(func() {
		for _, c := range []*verbs.Conn{p.Client, p.Server} {
			if c == nil {
				continue
			}
			// A test that cares about delivery has called Close itself, so do not wait for it.
			_ = c.Endpoint.Close()
			// A busy PD holds something of the test's, which strict mode names next.
			if err := c.Close(); err != nil && !errors.Is(err, verbs.ErrBusy) && !errors.Is(err, verbs.ErrUndelivered) {
				t.Errorf("emultest: %v", err)
			}
		}
	})
	if err != nil {
		t.Fatalf("emultest: %v", err)
	}
	return p
}

func openBoth(t TB, a, b Config, fabric verbs.Transport) (_, _ *emul.Provider) {
	t.Helper()
	shareNetwork(&a, &b)
	a.Emul.Fabric, b.Emul.Fabric = cmp.Or(a.Emul.Fabric, fabric), cmp.Or(b.Emul.Fabric, fabric)
	return Open(t, a), Open(t, b)
}

func shareNetwork(a, b *Config) {
	chosen := func(c *Config) bool { return c.TCP || c.Emul.Network != nil }
	if !chosen(a) && !chosen(b) {
		a.Emul.Network = NewNetwork(NetworkConfig{})
	}
	if !chosen(a) {
		a, b = b, a
	}
	if !chosen(b) {
		b.TCP, b.Emul.Network = a.TCP, a.Emul.Network
	}
}

func (p *Pair) connect(ctx context.Context, cfg verbs.ConnConfig) error {
	ln, err := p.ServerProvider.Listen("127.0.0.1:0", verbs.ListenConfig{})
	if err != nil {
		return err
	}
	defer ln.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	accepted := make(chan error)
	go func() {
		var err error
		p.Server, err = verbs.Accept(ctx, ln, cfg)
		accepted <- err
	}()
	if p.Client, err = verbs.Dial(ctx, p.ClientProvider, ln.Addr().String(), cfg); err != nil {
		cancel()
	}
	if acceptErr := <-accepted; err == nil || !errors.Is(acceptErr, context.Canceled) {
		err = errors.Join(acceptErr, err)
	}
	return err
}
