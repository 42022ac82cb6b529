package emul_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// patience only guards against hangs.
const patience = 2 * time.Minute

const allAccess = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic | verbs.WindowBind

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	require.TestingT
	Helper()
	Cleanup(func())
}

func fuzzing() bool { return flag.Lookup("test.fuzz").Value.String() != "" }

func heavy(t *testing.T) {
	if os.Getenv("IWARP_TEST_HEAVY") == "" {
		t.Skip("set IWARP_TEST_HEAVY=1 to run this")
	}
}

// scaledDown reports whether to scale a test down: under -short, and under the race
// detector, which takes ten times the time and memory.
func scaledDown() bool {
	info, ok := debug.ReadBuildInfo()
	return testing.Short() || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// onTCP runs a test over loopback TCP, on each transport that the system has.
func onTCP(t *testing.T, test func(t *testing.T, cfg emul.Config)) {
	onSockets(t, test)
	t.Run("goroutines", func(t *testing.T) { test(t, emul.Config{CRC: emul.CRCOn, Network: plainTCP{emul.TCP(emul.Config{})}}) })
}

// A plainTCP is emul.TCP. newRig makes it anew, as tests change its settings.
type plainTCP struct{ emul.Network }

// onSockets runs a test on the transports whose sockets callers poll themselves.
func onSockets(t *testing.T, test func(t *testing.T, cfg emul.Config)) {
	if runtime.GOOS == "linux" {
		t.Run("native", func(t *testing.T) { test(t, emul.Config{CRC: emul.CRCOn}) })
	}
	t.Run("portable", func(t *testing.T) { test(t, emul.Config{CRC: emul.CRCOn, Portable: true}) })
}

// onTCPEachCRC is onTCP with CRCs on and off, since payload takes another path
// without them.
func onTCPEachCRC(t *testing.T, test func(t *testing.T, cfg emul.Config)) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		t.Run("crc", func(t *testing.T) { test(t, cfg) })
		cfg.CRC = emul.CRCOff
		t.Run("no-crc", func(t *testing.T) { test(t, cfg) })
	})
}

// inBubble runs a test in memory, on a clock that moves only when all is blocked.
func inBubble(t *testing.T, test func(t *testing.T, cfg emul.Config)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, emul.Config{CRC: emul.CRCOn, Network: emultest.NewNetwork(emultest.NetworkConfig{})})
	})
}

// A rig is a provider that listens on loopback. When the test ends it is closed,
// and the guard bytes around its regions are checked.
type rig struct {
	t       tester
	ctx     context.Context
	cfg     emul.Config
	p       *emul.Provider
	dev     verbs.Device
	ln      verbs.Listener
	regions []*region
	// hasScriptedPeer excuses data that Provider.Close could not deliver, as such a
	// peer hangs up with bytes unread when its test ends.
	hasScriptedPeer *atomic.Bool
}

func newRig(t tester, cfg emul.Config) *rig { return newRigAt(t, cfg, "127.0.0.1:0") }

func newRigAt(t tester, cfg emul.Config, address string) *rig {
	t.Helper()
	if _, ok := cfg.Network.(plainTCP); ok {
		cfg.Network = emul.TCP(cfg)
	}
	p, err := emul.Open(cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r := &rig{t: t, ctx: ctx, cfg: cfg, p: p, hasScriptedPeer: new(atomic.Bool)}
	t.Cleanup(func() {
		cancel()
		if err := p.Close(); !r.hasScriptedPeer.Load() || !errors.Is(err, verbs.ErrUndelivered) {
			require.NoError(t, err)
		}
		for _, g := range r.regions {
			require.Equal(t, guard, g.all[:len(guard)], "the bytes before a region")
			require.Equal(t, guard, g.all[len(g.all)-len(guard):], "the bytes after a region")
		}
	})
	devices, err := p.Devices()
	require.NoError(t, err)
	r.dev = devices[0]
	r.ln, err = p.Listen(address, verbs.ListenConfig{})
	require.NoError(t, err)
	return r
}

// on returns the rig for use in a subtest.
func (r *rig) on(t tester) *rig {
	sub := *r
	sub.t, sub.regions = t, nil
	t.Cleanup(func() { r.regions = append(r.regions, sub.regions...) })
	return &sub
}

func (r *rig) newPD() verbs.PD {
	pd, err := r.dev.AllocPD()
	require.NoError(r.t, err)
	return pd
}

func (r *rig) newCQ(depth int) verbs.CQ {
	cq, err := r.dev.CreateCQ(verbs.CQConfig{Depth: depth})
	require.NoError(r.t, err)
	return cq
}

var guard = bytes.Repeat([]byte{0xA5}, 64)

// A region is an MR with guard bytes on either side.
type region struct {
	verbs.MR
	all []byte
}

// register makes a region that holds a copy of content, at addr unless that is zero.
func (r *rig) register(pd verbs.PD, content []byte, addr verbs.Addr, access verbs.Access) *region {
	return r.registerGuarded(pd, bytes.Join([][]byte{guard, content, guard}, nil), addr, access)
}

func (r *rig) registerGuarded(pd verbs.PD, all []byte, addr verbs.Addr, access verbs.Access) *region {
	g := &region{all: all}
	buf := all[len(guard) : len(all)-len(guard)]
	var err error
	if addr == 0 {
		g.MR, err = pd.Register(buf, access)
	} else {
		g.MR, err = emul.RegisterAt(pd, buf, addr, access)
	}
	require.NoError(r.t, err)
	r.regions = append(r.regions, g)
	return g
}

func (g *region) place() wire.Place { return placeOf(g.Remote()) }

func (g *region) sgl(offset, n int) []verbs.SGE {
	return []verbs.SGE{{Buf: g.Bytes()[offset:][:n], LKey: g.LKey()}}
}

func (g *region) whole() []verbs.SGE { return []verbs.SGE{g.SGE()} }

func placeOf(r verbs.Remote) wire.Place { return wire.Place{STag: uint32(r.RKey), TO: uint64(r.Addr)} }

// noise returns n bytes that depend only on the seed.
func noise(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// sameBytes is require.Equal without a diff of megabytes.
func sameBytes(t tester, want, got []byte, what string) {
	t.Helper()
	if bytes.Equal(want, got) {
		return
	}
	require.Equal(t, len(want), len(got), "the length of %s", what)
	for i := range want {
		if want[i] != got[i] {
			require.Failf(t, what+" differs", "from byte %d of %d: want %.16x, got %.16x", i, len(want), want[i:], got[i:])
		}
	}
}

// A side is the emulator's end of one connection.
type side struct {
	*rig
	ep       verbs.Endpoint
	pd       verbs.PD
	qp       verbs.QP
	scq, rcq verbs.CQ
}

// equip gives ep a QP, and the PD and CQs that the caller has not.
func (r *rig) equip(ep verbs.Endpoint, pd verbs.PD, cfg verbs.QPConfig) *side {
	if pd == nil {
		pd = r.newPD()
	}
	if cfg.SendCQ == nil {
		cfg.SendCQ = r.newCQ(0)
	}
	if cfg.RecvCQ == nil {
		cfg.RecvCQ = r.newCQ(0)
	}
	qp, err := ep.CreateQP(pd, cfg)
	require.NoError(r.t, err)
	return &side{rig: r, ep: ep, pd: pd, qp: qp, scq: cfg.SendCQ, rcq: cfg.RecvCQ}
}

// next takes the listener's next request.
func (r *rig) next() verbs.PassiveEndpoint {
	r.t.Helper()
	ep, err := r.ln.Next(r.ctx)
	require.NoError(r.t, err)
	return ep
}

// resolve makes an endpoint for address.
func (r *rig) resolve(address string) verbs.ActiveEndpoint {
	ep, err := r.p.Resolve(r.ctx, address, verbs.ResolveConfig{})
	require.NoError(r.t, err)
	return ep
}

// connect starts a Connect, and returns a function that waits for its outcome.
func (s *side) connect(params verbs.ConnParams) func() (verbs.Peer, error) {
	var peer verbs.Peer
	done := make(chan error, 1)
	go func() {
		var err error
		peer, err = s.ep.(verbs.ActiveEndpoint).Connect(s.ctx, params)
		done <- err
	}()
	return func() (verbs.Peer, error) {
		err := <-done
		return peer, err
	}
}

func (s *side) accept(params verbs.ConnParams) {
	s.t.Helper()
	require.NoError(s.t, s.ep.(verbs.PassiveEndpoint).Accept(params))
}

// join connects two rigs, which may be the same one.
func join(from, to *rig) (client, server *side) {
	from.t.Helper()
	return joinWith(from, to, verbs.QPConfig{}, verbs.ConnParams{})
}

func joinWith(from, to *rig, cfg verbs.QPConfig, params verbs.ConnParams) (client, server *side) {
	from.t.Helper()
	client = from.equip(from.resolve(to.ln.Addr().String()), nil, cfg)
	connected := client.connect(params)
	server = to.equip(to.next(), nil, cfg)
	server.accept(verbs.ConnParams{})
	_, err := connected()
	require.NoError(from.t, err)
	return client, server
}

// region registers a copy of content with every right.
func (s *side) region(content []byte) *region { return s.register(s.pd, content, 0, allAccess) }

// blank is region for size zeros.
func (s *side) blank(size int) *region {
	all := make([]byte, size+2*len(guard))
	copy(all, guard)
	copy(all[len(guard)+size:], guard)
	return s.registerGuarded(s.pd, all, 0, allAccess)
}

func (s *side) post(wrs ...verbs.SendWR) {
	s.t.Helper()
	n, err := s.qp.PostSend(wrs)
	require.NoError(s.t, err)
	require.Equal(s.t, len(wrs), n)
}

// postRecv posts a receive into a new region of size zeros.
func (s *side) postRecv(id uint64, size int) *region {
	s.t.Helper()
	g := s.register(s.pd, make([]byte, size), 0, verbs.LocalWrite)
	_, err := s.qp.PostRecv([]verbs.RecvWR{{ID: id, SGL: g.whole()}})
	require.NoError(s.t, err)
	return g
}

// expect requires the next completion of cq to have this ID and status.
func (r *rig) expect(cq verbs.CQ, id uint64, status verbs.Status) verbs.Completion {
	r.t.Helper()
	var wc [1]verbs.Completion
	_, err := cq.Wait(r.ctx, wc[:])
	require.NoError(r.t, err, "waiting for completion %d", id)
	require.Equal(r.t, id, wc[0].ID, "the next completion: %v", wc[0].Err())
	require.Equal(r.t, status.String(), wc[0].Status.String(), "completion %d: %v", id, wc[0].Err())
	return wc[0]
}

func (r *rig) expectEmpty(cq verbs.CQ) {
	r.t.Helper()
	var wc [1]verbs.Completion
	n, err := cq.Poll(wc[:])
	require.NoError(r.t, err)
	require.Zero(r.t, n, "completion %d: %v", wc[0].ID, wc[0].Status)
}

// do posts one request and requires it to succeed.
func (s *side) do(wr verbs.SendWR) {
	s.t.Helper()
	s.post(wr)
	s.expect(s.scq, wr.ID, verbs.StatusOK)
}

// bind grants the side's peer part of a region.
func (s *side) bind(g *region, offset, length int, access verbs.Access) verbs.MW {
	mw, err := s.pd.AllocMW()
	require.NoError(s.t, err)
	s.do(verbs.SendWR{Op: verbs.OpBindMW, Bind: verbs.Bind{MW: mw, MR: g.MR, Offset: offset, Length: length, Access: access}})
	return mw
}

// ended waits, without polling, for the connection to end, and returns why.
func (s *side) ended() error {
	s.t.Helper()
	select {
	case <-s.ep.Done():
	case <-s.ctx.Done():
		require.Fail(s.t, "the connection did not end")
	}
	require.Equal(s.t, s.ep.Err(), s.qp.Err())
	return s.ep.Err()
}

// ping requires a Send to get from one side to the other.
func ping(from, to *side) {
	from.t.Helper()
	in := to.postRecv(99, 4)
	from.do(verbs.SendWR{SGL: from.region([]byte("ping")).whole()})
	to.expect(to.rcq, 99, verbs.StatusOK)
	require.Equal(to.t, "ping", string(in.Bytes()))
}

// serves requires that a new, well-behaved client is served.
func (r *rig) serves() {
	r.t.Helper()
	client, server := join(r, r)
	ping(client, server)
	ping(server, client)
}

// requireTerminate requires err to be a Terminate with this code.
func requireTerminate(t tester, err error, code wire.Code, remote bool) {
	t.Helper()
	var term *verbs.TerminateError
	require.ErrorAs(t, err, &term)
	require.Equal(t, code, wire.Code{byte(term.Layer), term.Type, term.Code}, "%v", err)
	require.Equal(t, remote, term.Remote, "%v", err)
	require.NotEmpty(t, term.Reason)
}
