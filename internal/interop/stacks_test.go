package interop

import (
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// A stack is what runs one end of a connection.
type stack struct {
	name string
	cfg  iwarp.Config
}

var (
	onDevice   = stack{"ibv", iwarp.Config{Backend: "ibv"}}
	onEmulator = stack{"emul", iwarp.Config{Backend: "emul"}}
	// onPortable is the emulator as macOS and Windows run it.
	onPortable = stack{"portable", iwarp.Config{Backend: "emul", Emul: emul.Config{Portable: true}}}
)

func (s stack) emulated() bool { return s.cfg.Backend == "emul" }

// addr returns the address that the stack can use, or skips the test.
func (s stack) addr(t *testing.T) string {
	t.Helper()
	if s.emulated() {
		return iwarpAddr(t)
	}
	addr := deviceAddr(t)
	if !haveIbv {
		missing(t, "needs -tags ibverbs")
	}
	return addr
}

func (s stack) open(t *testing.T) verbs.Provider {
	t.Helper()
	s.addr(t)
	p, err := iwarp.Open(s.cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func (s stack) listen(t *testing.T) (ln verbs.Listener, port string) {
	t.Helper()
	ln, err := s.open(t).Listen(net.JoinHostPort(s.addr(t), "0"), verbs.ListenConfig{})
	require.NoError(t, err)
	return ln, strconv.Itoa(int(ln.Addr().Port()))
}

// eachStack runs a test of each stack against a program on the device.
func eachStack(t *testing.T, test func(t *testing.T, s stack)) {
	deviceAddr(t)
	for _, s := range []stack{onEmulator, onPortable, onDevice} {
		t.Run(s.name, func(t *testing.T) {
			s.addr(t)
			test(t, s)
		})
	}
}

// eachPair runs a test of each stack against the device, in both roles. The
// subtests are named client-server.
func eachPair(t *testing.T, test func(t *testing.T, client, server stack)) {
	onDevice.addr(t)
	for _, pair := range [][2]stack{
		{onEmulator, onDevice}, {onDevice, onEmulator}, {onPortable, onDevice}, {onDevice, onPortable}, {onDevice, onDevice},
	} {
		t.Run(pair[0].name+"-"+pair[1].name, func(t *testing.T) {
			pair[0].addr(t)
			pair[1].addr(t)
			test(t, pair[0], pair[1])
		})
	}
}

// both runs the two ends of an exchange at once. If one fails, the other's
// context ends.
func both(ctx context.Context, client, server func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := server(ctx); err != nil {
			cancel(err)
		}
	}()
	if err := client(ctx); err != nil {
		cancel(err)
	}
	<-served
	return context.Cause(ctx)
}

// connect returns once both ends are up. Their providers close them.
func connect(t *testing.T, client, server stack, cfg verbs.ConnConfig) (c, s *verbs.Conn) {
	t.Helper()
	ln, _ := server.listen(t)
	p := client.open(t)
	require.NoError(t, both(testContext(t), func(ctx context.Context) (err error) {
		c, err = verbs.Dial(ctx, p, ln.Addr().String(), cfg)
		return err
	}, func(ctx context.Context) (err error) {
		s, err = verbs.Accept(ctx, ln, cfg)
		return err
	}))
	return c, s
}

// noise returns bytes that have no period, so that misplaced data shows.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}
