package bench

import (
	"context"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a provider for each end, and the server's listener. Both are strict,
// so a misuse or an object left open fails the test.
type rig struct {
	t       *testing.T
	ctx     context.Context
	client  verbs.Provider
	ln      verbs.Listener
	address string
}

func newRig(t *testing.T, client, server emultest.Config) *rig {
	t.Helper()
	client.TCP, server.TCP = true, true
	r := &rig{t: t, client: emultest.Open(t, client)}
	var err error
	r.ln, err = emultest.Open(t, server).Listen("127.0.0.1:0", verbs.ListenConfig{})
	require.NoError(t, err)
	r.address = r.ln.Addr().String()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // only against hangs
	r.ctx = ctx
	t.Cleanup(func() { cancel(); r.ln.Close() })
	return r
}

func plainRig(t *testing.T) *rig { return newRig(t, emultest.Config{}, emultest.Config{}) }

func faulty(t *testing.T, specs ...string) (cfg emultest.Config) {
	for _, spec := range specs {
		fault, err := emultest.ParseFault(spec)
		require.NoError(t, err)
		cfg.Faults = append(cfg.Faults, fault)
	}
	return cfg
}

// inFakeTime runs a test on a network in memory, where only faults take time.
func inFakeTime(t *testing.T, client, server emultest.Config, test func(*testing.T, *rig)) {
	if runtime.GOOS == "windows" {
		t.Skip("the clock here is the performance counter, which cannot be faked")
	}
	synctest.Test(t, func(t *testing.T) {
		network := emultest.NewNetwork(emultest.NetworkConfig{})
		client.Emul.Network, server.Emul.Network = network, network
		test(t, newRig(t, client, server))
	})
}

// An end is what one end of a test returned.
type end[T any] struct {
	value T
	err   error
}

// background starts one end, and returns the function that waits for it.
func background[T any](run func() (T, error)) (wait func() end[T]) {
	done := make(chan end[T], 1)
	go func() {
		value, err := run()
		done <- end[T]{value, err}
	}()
	return func() end[T] { return <-done }
}

func (r *rig) suite(client, server Suite) (c, s end[[]Result]) {
	if client.Test.tcp() {
		near, far := tcpPair(r.t)
		wait := background(func() ([]Result, error) { return server.ServeTCP(r.ctx, far) })
		c.value, c.err = client.RunTCP(r.ctx, near)
		return c, wait()
	}
	wait := background(func() ([]Result, error) { return server.Serve(r.ctx, r.ln) })
	c.value, c.err = client.Run(r.ctx, r.client, r.address, verbs.ResolveConfig{})
	return c, wait()
}

// succeeds runs both ends alike, and returns the client's results and the server's.
func (r *rig) succeeds(suite Suite) (client, server []Result) {
	r.t.Helper()
	c, s := r.suite(suite, suite)
	require.NoError(r.t, c.err, "the client; the server said %v", s.err)
	require.NoError(r.t, s.err, "the server")
	return c.value, s.value
}

func tcpPair(t *testing.T) (near, far *net.TCPConn) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer ln.Close()
	near, err = net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	far, err = ln.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

// dial and accept give a test a connection on which to play the peer by hand.
func (r *rig) dial(cfg verbs.ConnConfig) *verbs.Conn {
	r.t.Helper()
	c, err := verbs.Dial(r.ctx, r.client, r.address, cfg)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) accept(cfg verbs.ConnConfig) *verbs.Conn {
	r.t.Helper()
	c, err := verbs.Accept(r.ctx, r.ln, cfg)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) send(c *verbs.Conn, msg []byte) {
	r.t.Helper()
	require.NoError(r.t, c.Send(r.ctx, msg))
}

func (r *rig) recv(c *verbs.Conn) []byte {
	r.t.Helper()
	msg, err := c.Recv(r.ctx)
	require.NoError(r.t, err)
	return msg
}
