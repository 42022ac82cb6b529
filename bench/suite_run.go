package bench

import (
	"context"
	"fmt"
	"net"

	"github.com/goiwarp/iwarp/bench/internal/errkind"
	"github.com/goiwarp/iwarp/bench/internal/measure"
	"github.com/goiwarp/iwarp/bench/internal/perftest"
	"github.com/goiwarp/iwarp/verbs"
)

// Run runs the test against the server at a "host:port" address, connecting with rdma_cm
// as perftest does with -R. It returns a result for each size. If it fails or ctx ends, it returns what it had
// measured until then, with the error.
func (s Suite) Run(ctx context.Context, p verbs.Provider, address string, route verbs.ResolveConfig) ([]Result, error) {
	return s.run(withCM, func(cfg perftest.Config) error { return perftest.Run(ctx, cfg, p, address, route) })
}

// Serve runs the test for the listener's next client, and returns as [Suite.Run]
// does. Call it again for another. Against perftest it has the rows that
// perftest's own server prints, which for ReadLat and AtomicLat is none.
func (s Suite) Serve(ctx context.Context, ln verbs.Listener) ([]Result, error) {
	return s.run(withCM, func(cfg perftest.Config) error { return perftest.Serve(ctx, cfg, ln) })
}

// RunByNumber runs the test as perftest does without -R, on a RoCE or InfiniBand device:
// the ends swap the numbers of their QPs on conn, which it closes. It returns as
// [Suite.Run] does.
func (s Suite) RunByNumber(ctx context.Context, dev verbs.Device, conn *net.TCPConn) ([]Result, error) {
	defer conn.Close()
	return s.run(byNumber, func(cfg perftest.Config) error { return perftest.RunByNumber(ctx, cfg, true, dev, conn) })
}

// ServeByNumber is the other end of [Suite.RunByNumber].
func (s Suite) ServeByNumber(ctx context.Context, dev verbs.Device, conn *net.TCPConn) ([]Result, error) {
	defer conn.Close()
	return s.run(byNumber, func(cfg perftest.Config) error { return perftest.RunByNumber(ctx, cfg, false, dev, conn) })
}

// RunTCP runs TCPLat or TCPBW on a connection, closes it, and returns as
// [Suite.Run] does.
func (s Suite) RunTCP(ctx context.Context, conn *net.TCPConn) ([]Result, error) {
	defer conn.Close()
	return s.run(plainTCP, func(cfg perftest.Config) error { return perftest.RunTCP(ctx, cfg, true, conn) })
}

// ServeTCP is the other end of [Suite.RunTCP].
func (s Suite) ServeTCP(ctx context.Context, conn *net.TCPConn) ([]Result, error) {
	defer conn.Close()
	return s.run(plainTCP, func(cfg perftest.Config) error { return perftest.RunTCP(ctx, cfg, false, conn) })
}

// A linkKind is how the two ends are joined.
type linkKind int

const (
	withCM linkKind = iota
	byNumber
	plainTCP
)

// run checks the settings, gives them to an end of the engine, and gathers its results.
func (s Suite) run(kind linkKind, end func(perftest.Config) error) (results []Result, err error) {
	defaultSize := s.Size == 0 && len(s.Sizes) == 0
	s.Path.UseCM = kind == withCM
	if s, err = s.resolve(); err != nil {
		return nil, errkind.Invalid(err)
	}
	if s.Test.tcp() != (kind == plainTCP) {
		return nil, errkind.Invalid(fmt.Errorf("%s does not run on this kind of connection", s.Test))
	}
	cfg := s.engineConfig()
	cfg.DefaultSize = defaultSize
	cfg.OnStart = func(setup perftest.Setup) {
		if s.OnStart != nil {
			s.OnStart(Setup{
				Suite: s, Perftest: setup.Perftest, Local: setup.Local, Remote: setup.Remote,
				Device: setup.Device, Info: setup.Info, MTU: setup.MTU, GID: setup.GID,
			})
		}
	}
	cfg.OnResult = func(figures measure.Result) {
		res := newResult(figures)
		if results = append(results, res); s.OnResult != nil {
			s.OnResult(res)
		}
	}
	err = end(cfg)
	return results, err
}

// engineConfig is for a Suite that has been resolved.
func (s *Suite) engineConfig() perftest.Config {
	cfg := perftest.Config{
		Name: string(s.Test), TCP: s.Test.tcp(), Latency: s.Test.Latency(), Op: s.opcode(),
		Size: s.Size, Sizes: s.sizes(), AllSizes: s.AllSizes,
		Iterations: s.Iterations, Warmup: s.Warmup, Duration: s.Duration, Margin: s.Margin,
		TxDepth: s.TxDepth, RxDepth: s.RxDepth, QPs: s.QPs,
		SignalEvery: s.SignalEvery, PostList: s.PostList, Inline: s.Inline, Outstanding: s.Outstanding, Rate: s.Rate,
		Bidirectional: s.Bidirectional, SRQ: s.SRQ, Verify: s.Verify, Events: s.Events, NoPeak: s.NoPeak,
		KeepSamples: s.KeepSamples, Gigabits: s.Gigabits, CPUs: s.CPUs, OnProgress: s.OnProgress,
		Endless: s.Endless, Reversed: s.Reversed, Gap: s.Gap, Type: s.Path.qpType(), Path: s.Path.engine(),
		BytesPerSecond: s.RateLimit.BytesPerSecond, MessagesPerSecond: s.RateLimit.MessagesPerSecond, Burst: s.RateLimit.Burst,
	}
	terms := s.terms()
	for i, t := range append(terms, s.fabricTerms()...) {
		value := perftest.NotGiven
		if t.applies {
			value = settingText(t.value)
		}
		cfg.Terms = append(cfg.Terms, perftest.Term{Key: t.key, Flag: t.flag, Value: value, Optional: i >= len(terms)})
	}
	return cfg
}
