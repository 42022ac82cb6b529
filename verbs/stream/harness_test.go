package stream_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/stream"
)

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// A rig is two providers in strict mode that reach each other, and a listener on one.
type rig struct {
	t              *testing.T
	client, server *emul.Provider
	ln             net.Listener
	dialer         stream.Dialer
}

type rigConfig struct {
	client, server emultest.Config
	dial, listen   stream.Config
}

func newRig(t *testing.T, cfg rigConfig) *rig {
	if !cfg.client.TCP {
		cfg.client.Emul.Network = emultest.NewNetwork(emultest.NetworkConfig{})
		cfg.server.Emul.Network = cfg.client.Emul.Network
	}
	r := &rig{t: t, client: emultest.Open(t, cfg.client), server: emultest.Open(t, cfg.server)}
	r.dialer = stream.Dialer{Provider: r.client, Config: cfg.dial}
	var err error
	r.ln, err = stream.Listen(r.server, "127.0.0.1:0", cfg.listen)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.ln.Close()) })
	return r
}

func (r *rig) tryDial() (net.Conn, error) {
	return r.dialer.DialContext(context.Background(), "tcp", r.ln.Addr().String())
}

// keep closes c with the test, unless the test has done so.
func (r *rig) keep(c net.Conn, err error) *stream.Conn {
	r.t.Helper()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c.(*stream.Conn)
}

func (r *rig) pair() (client, server *stream.Conn) {
	r.t.Helper()
	return r.keep(r.tryDial()), r.keep(r.ln.Accept())
}

// plainDial connects a verbs.Conn that puts exactly the test's bytes on the wire.
func (r *rig) plainDial(privateData string) (*verbs.Conn, error) {
	c, err := verbs.Dial(r.t.Context(), r.client, r.ln.Addr().String(),
		verbs.ConnConfig{Raw: true, Receives: 128, Params: verbs.ConnParams{PrivateData: []byte(privateData)}})
	if err == nil {
		r.t.Cleanup(func() { _ = c.Close() }) // most tests break the connection
	}
	return c, err
}

func faulty(t *testing.T, specs ...string) (cfg emultest.Config) {
	for _, spec := range specs {
		fault, err := emultest.ParseFault(spec)
		require.NoError(t, err)
		cfg.Faults = append(cfg.Faults, fault)
	}
	return cfg
}

// noise returns bytes that have no period, so that a lost or repeated one shows.
func noise(n int, seed byte) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func write(t *testing.T, c net.Conn, data []byte) {
	t.Helper()
	n, err := c.Write(data)
	require.NoError(t, err)
	require.Equal(t, len(data), n)
}

func expect(t *testing.T, c net.Conn, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(c, got)
	require.NoError(t, err)
	require.True(t, string(want) == string(got), "the bytes differ")
}

func readError(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

func writeError(c net.Conn) error {
	_, err := c.Write([]byte{0})
	return err
}

// start runs a call on its own goroutine, and returns where its error will be.
func start(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

// blocked is start for a call that must wait. It needs a bubble.
func blocked(t *testing.T, call func() error) <-chan error {
	t.Helper()
	done := start(call)
	synctest.Wait()
	require.Empty(t, done, "the call did not wait")
	return done
}
