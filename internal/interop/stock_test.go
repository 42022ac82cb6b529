package interop

import (
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

// These programs of rdma-core exit with 0 even if no data moved, so our side's
// completions are the proof.

func (s stack) dial(t *testing.T, port string, cfg verbs.ConnConfig) *verbs.Conn {
	t.Helper()
	c, err := verbs.Dial(testContext(t), s.open(t), net.JoinHostPort(s.addr(t), port), cfg)
	require.NoError(t, err)
	return c
}

func accept(t *testing.T, ln verbs.Listener, cfg verbs.ConnConfig) *verbs.Conn {
	t.Helper()
	c, err := verbs.Accept(testContext(t), ln, cfg)
	require.NoError(t, err)
	return c
}

// These skip a pairing of siw with itself in which a program sends at once. That
// fails now and then whoever wrote the programs, and only the emulator works
// around it.

func skipQuickClient(t *testing.T, s stack) {
	if !s.emulated() && realDevice(t).driver == "siw" && !labHas("delay") {
		t.Skip("with no delay on the link, a siw server can miss data that arrives while it accepts")
	}
}

func skipQuickServer(t *testing.T, s stack) {
	if !s.emulated() && realDevice(t).driver == "siw" {
		t.Skip("a siw client refuses data that arrives right behind the MPA Reply")
	}
}

// rdma_client sends 16 zeros, and rdma_server sends as many back.
var sixteenZeros = make([]byte, 16)

func TestStockRdmaServer(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		skipQuickClient(t, s)
		port := freePort(t, s.addr(t))
		peer := start(t, "rdma_server", "-s", s.addr(t), "-p", port).listening(port)
		c := s.dial(t, port, verbs.ConnConfig{})
		require.NoError(t, ask(testContext(t), c, sixteenZeros, sixteenZeros))
		require.NoError(t, disconnected(testContext(t), c))
		require.Contains(t, peer.succeeds(), "rdma_server: end 0")
	})
}

func TestStockRdmaClient(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		skipQuickClient(t, s)
		ln, port := s.listen(t)
		peer := start(t, "rdma_client", "-s", s.addr(t), "-p", port)
		require.NoError(t, answer(testContext(t), accept(t, ln, verbs.ConnConfig{}), sixteenZeros, sixteenZeros))
		require.Contains(t, peer.succeeds(), "rdma_client: end 0")
	})
}

// ucmatose's server sends first, although its client on stock siw sends no RTR.
// The client then sends as many messages, and the server disconnects.
const ucmatoseCount, ucmatoseSize = 50, 1001

var ucmatoseConfig = verbs.ConnConfig{Receives: ucmatoseCount, Params: verbs.ConnParams{IRD: 1, ORD: 1}}

func ucmatose(t *testing.T, args ...string) *process {
	t.Helper()
	return start(t, append([]string{"ucmatose", "-C", strconv.Itoa(ucmatoseCount), "-S", strconv.Itoa(ucmatoseSize)}, args...)...)
}

func ucmatoseSend(t *testing.T, c *verbs.Conn) {
	t.Helper()
	ctx := testContext(t)
	for i := range ucmatoseCount {
		err := c.Send(ctx, noise(ucmatoseSize))
		if i < ucmatoseCount-1 || !overtaken(c, err) {
			require.NoError(t, err)
		}
	}
}

func ucmatoseReceive(t *testing.T, c *verbs.Conn) {
	t.Helper()
	ctx := testContext(t)
	for range ucmatoseCount {
		message, err := c.Recv(ctx)
		require.NoError(t, err)
		require.Len(t, message, ucmatoseSize)
	}
}

func TestStockUcmatoseServer(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		skipQuickServer(t, s)
		port := freePort(t, s.addr(t))
		peer := ucmatose(t, "-b", s.addr(t), "-p", port).listening(port)
		c := s.dial(t, port, ucmatoseConfig)
		ucmatoseReceive(t, c)
		ucmatoseSend(t, c)
		require.NoError(t, disconnected(testContext(t), c))
		require.Contains(t, peer.succeeds(), "data transfers complete")
	})
}

func TestStockUcmatoseClient(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		skipQuickServer(t, s)
		ln, port := s.listen(t)
		peer := ucmatose(t, "-s", s.addr(t), "-p", port)
		c := accept(t, ln, ucmatoseConfig)
		ucmatoseSend(t, c)
		ucmatoseReceive(t, c)
		require.NoError(t, c.Close())
		require.Contains(t, peer.succeeds(), "data transfers complete")
	})
}
