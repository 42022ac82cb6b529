package verbstest

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// quiet is how long a test watches for something that must not happen. On a
// slow machine it can only miss a fault, never invent one.
const quiet = 2 * time.Millisecond

// A fixture is one test's two providers, with a listener on the server's.
type fixture struct {
	*testing.T
	cfg            *Config
	ctx            context.Context
	client, server *node
	ln             verbs.Listener
	running        sync.WaitGroup
	byNumber       bool // connect and pair use no endpoints
}

// A node is an open provider and its device for Config.Host.
type node struct {
	f        *fixture
	provider verbs.Provider
	driver   string
	dev      verbs.Device
	gid      verbs.GIDEntry // see hostGID
	verbs.DeviceAttr
}

// within runs a test in a new fixture. Tests leave their objects open, so each
// one also shows that Provider.Close copes with whatever state they are in.
func within(t *testing.T, cfg *Config, run func(*fixture)) {
	ctx, cancel := context.WithTimeout(t.Context(), cfg.Timeout)
	f := &fixture{T: t, cfg: cfg, ctx: ctx}
	defer func() {
		cancel()
		f.running.Wait()
		for _, n := range []*node{f.client, f.server} {
			if n == nil {
				continue
			}
			// A test may end while a peer's refusal of its last request is on the way.
			err := n.provider.Close()
			_, refused := errors.AsType[*verbs.TerminateError](err)
			if !errors.Is(err, verbs.ErrUndelivered) || !refused && !errors.Is(err, verbs.ErrConnectionLost) {
				assert.NoError(t, err)
			}
		}
	}()
	f.client = &node{f: f, provider: must(cfg.Client.Open())(f), driver: cfg.Client.Driver}
	f.server = &node{f: f, provider: must(cfg.Server.Open())(f), driver: cfg.Server.Driver}
	f.ln = f.listen(cfg.Host, verbs.ListenConfig{})
	for _, n := range []*node{f.client, f.server} {
		ep := n.resolve(verbs.ResolveConfig{})
		n.dev, n.DeviceAttr = ep.Device(), ep.Device().Attr()
		f.ok(ep.Close())
	}
	run(f)
}

// must(call())(f) is the call's value, and ends the test if the call failed.
func must[T any](v T, err error) func(*fixture) T {
	return func(f *fixture) T {
		f.Helper()
		require.NoError(f, err)
		return v
	}
}

// errOf is the error of a call whose value does not matter.
func errOf[T any](_ T, err error) error { return err }

func (f *fixture) ok(err error) {
	f.Helper()
	require.NoError(f, err)
}

func (f *fixture) is(err, want error, why ...any) {
	f.Helper()
	require.ErrorIs(f, err, want, why...)
}

func (f *fixture) equal(want, got any, why ...any) {
	f.Helper()
	require.Equal(f, want, got, why...)
}

// same compares the identity of two verbs objects.
func (f *fixture) same(want, got any, what string) {
	f.Helper()
	if want != got {
		f.Fatalf("%s is %T %p, want %T %p", what, got, got, want, want)
	}
}

// need skips the test unless both devices have the features.
func (f *fixture) need(want verbs.Features) {
	f.Helper()
	f.client.need(want)
	f.server.need(want)
}

func (n *node) need(want verbs.Features) {
	n.f.Helper()
	if !n.Features.Has(want) {
		n.f.Skipf("%s lacks %v", n.Name, want&^n.Features)
	}
}

// emulated says whether the node gives the detail that libibverbs withholds.
func (n *node) emulated() bool { return n.provider.Name() == "emul" }

// start runs a call on its own goroutine, and returns what waits for its error.
// The call must end when f.ctx does.
func (f *fixture) start(call func() error) (wait func() error) {
	done := make(chan error, 1)
	f.running.Go(func() { done <- call() })
	return func() error { return <-done }
}

// blocked is start for a call that must not return until the test acts.
func (f *fixture) blocked(call func() error) (wait func() error) {
	f.Helper()
	done := make(chan error, 1)
	f.running.Go(func() { done <- call() })
	select {
	case err := <-done:
		f.Fatalf("a call that should block returned %v", err)
	case <-time.After(quiet):
	}
	return func() error { return <-done }
}

// silent checks that a blocking call has nothing to give, and heeds its context.
func silent[T any](f *fixture, call func(context.Context) (T, error), why string) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, quiet)
	defer cancel()
	f.is(errOf(call(ctx)), context.DeadlineExceeded, why)
}

func (f *fixture) listen(host string, cfg verbs.ListenConfig) verbs.Listener {
	f.Helper()
	return must(f.server.provider.Listen(net.JoinHostPort(host, "0"), cfg))(f)
}

func (f *fixture) address() string {
	return net.JoinHostPort(f.cfg.Host, itoa(f.ln.Addr().Port()))
}

func (n *node) resolve(cfg verbs.ResolveConfig) verbs.ActiveEndpoint {
	n.f.Helper()
	return must(n.provider.Resolve(n.f.ctx, n.f.address(), cfg))(n.f)
}

func (n *node) newPD() verbs.PD {
	n.f.Helper()
	return must(n.dev.AllocPD())(n.f)
}

func (n *node) newCQ(cfg verbs.CQConfig) verbs.CQ {
	n.f.Helper()
	return must(n.dev.CreateCQ(cfg))(n.f)
}

// event returns the device's next event of a type, passing over the others.
func (n *node) event(want verbs.EventType) verbs.Event {
	n.f.Helper()
	for {
		ev, err := n.dev.NextEvent(n.f.ctx)
		require.NoError(n.f, err, "waiting for the event %q", want)
		if ev.Type == want {
			return ev
		}
		n.f.Logf("passing over the event %q", ev.Type)
	}
}

// terms say how to make one end of a connection.
type terms struct {
	pd      verbs.PD       // nil means a new one
	qp      verbs.QPConfig // each nil CQ means a new one
	params  verbs.ConnParams
	resolve verbs.ResolveConfig
	link    verbs.QPParams // takes the place of params in a connection by number
	prepare func(*end)     // runs once the QP exists, before Connect or Accept
}

// newEnd makes a QP for ep, or if that is nil one with no endpoint.
func (n *node) newEnd(ep verbs.Endpoint, tm terms) *end {
	n.f.Helper()
	e := &end{node: n, ep: ep, pd: tm.pd}
	if e.pd == nil {
		e.pd = n.newPD()
	}
	// A device may grant up to twice the depth that is asked for.
	if tm.qp.SendCQ == nil {
		tm.qp.SendCQ = n.newCQ(verbs.CQConfig{Depth: 2 * cmp.Or(tm.qp.SendDepth, verbs.DefaultQueueDepth)})
	}
	if tm.qp.RecvCQ == nil {
		tm.qp.RecvCQ = n.newCQ(verbs.CQConfig{Depth: 2 * cmp.Or(tm.qp.RecvDepth, verbs.DefaultQueueDepth)})
	}
	e.scq, e.rcq = tm.qp.SendCQ, tm.qp.RecvCQ
	if ep != nil {
		e.qp = must(ep.CreateQP(e.pd, tm.qp))(n.f)
	} else {
		tm.qp.GID = cmp.Or(tm.qp.GID, n.hostGID())
		e.qp = must(e.pd.CreateQP(tm.qp))(n.f)
	}
	if tm.prepare != nil {
		tm.prepare(e)
	}
	return e
}

// dial makes a client's end and does not connect it.
func (f *fixture) dial(tm terms) *end {
	f.Helper()
	return f.client.newEnd(f.client.resolve(tm.resolve), tm)
}

func (e *end) connect(ctx context.Context, params verbs.ConnParams) (err error) {
	e.peer, err = e.ep.(verbs.ActiveEndpoint).Connect(ctx, params)
	return err
}

// A request is a Connect that the server has still to answer.
type request struct {
	verbs.PassiveEndpoint
	client  *end
	outcome func() error // waits for Connect
}

// await starts a call that connects, and returns the request that it makes.
func (f *fixture) await(connect func() error) (ep verbs.PassiveEndpoint, outcome func() error, err error) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	outcome = f.start(func() error {
		defer cancel()
		return connect()
	})
	if ep, err = f.ln.Next(ctx); errors.Is(err, context.Canceled) {
		err = cmp.Or(outcome(), err)
	}
	return ep, outcome, err
}

func (f *fixture) request(ctx context.Context, tm terms) request {
	f.Helper()
	c := f.dial(tm)
	ep, outcome, err := f.await(func() error { return c.connect(ctx, tm.params) })
	return request{must(ep, err)(f), c, outcome}
}

// accept returns once both ends are up. Traffic thus starts clear of siw's
// setup races, which are not the contract's subject.
func (f *fixture) accept(r request, tm terms) (c, s *end) {
	f.Helper()
	s = f.server.newEnd(r.PassiveEndpoint, tm)
	s.peer = r.Peer()
	f.ok(r.Accept(tm.params))
	f.ok(r.outcome())
	return r.client, s
}

func (f *fixture) connect(client, server terms) (c, s *end) {
	f.Helper()
	if f.byNumber {
		return f.joined(client, server)
	}
	return f.accept(f.request(f.ctx, client), server)
}

// pair is a connection with every default.
func (f *fixture) pair() (c, s *end) {
	f.Helper()
	return f.connect(terms{}, terms{})
}
