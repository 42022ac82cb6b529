package interop

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/stream"
)

// A streamRig makes streams between two stacks.
type streamRig struct {
	t      *testing.T
	ln     net.Listener
	dialer stream.Dialer
}

func newStreamRig(t *testing.T, client, server stack) streamRig {
	cfg := stream.Config{HandshakeTimeout: patience}
	ln, err := stream.Listen(server.open(t), net.JoinHostPort(server.addr(t), "0"), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, ln.Close()) })
	return streamRig{t, ln, stream.Dialer{Provider: client.open(t), Config: cfg}}
}

func (r streamRig) connect() (c, s net.Conn, err error) {
	if c, err = r.dialer.DialContext(r.t.Context(), "tcp", r.ln.Addr().String()); err == nil {
		s, err = r.ln.Accept()
	}
	return c, s, err
}

func (r streamRig) pair() (c, s net.Conn) {
	r.t.Helper()
	c, s, err := r.connect()
	require.NoError(r.t, err)
	require.NoError(r.t, errors.Join(c.SetDeadline(time.Now().Add(patience)), s.SetDeadline(time.Now().Add(patience))))
	return c, s
}

func TestStreamIsANetConn(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		r := newStreamRig(t, client, server)
		nettest.TestConn(t, func() (c, s net.Conn, stop func(), err error) {
			c, s, err = r.connect()
			return c, s, func() { _, _ = c.Close(), s.Close() }, err
		})
	})
}

// The server writes and closes as soon as it can, which meets both of siw's
// setup races. No failure is retried.
func TestStreamServerSpeaksFirst(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		r := newStreamRig(t, client, server)
		count := 10
		if thorough(client, server) {
			count = 100
		}
		for i := range count {
			c, s := r.pair()
			greeting := noise(1 + i*1021)
			_, err := s.Write(greeting)
			require.NoError(t, errors.Join(err, s.Close()), "connection %d", i)
			got, err := io.ReadAll(c)
			require.NoError(t, errors.Join(err, c.Close()), "connection %d", i)
			require.True(t, bytes.Equal(greeting, got), "connection %d", i)
		}
	})
}

// Each Write is longer than the staging buffer, which is thus reused while siw's
// TCP may still hold what was sent from it.
func TestStreamReusesItsBuffer(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		c, s := newStreamRig(t, client, server).pair()
		const rounds = 30
		all, got := noise(rounds*stream.DefaultWindow*3/4), make([]byte, stream.DefaultWindow*3/4)
		for want := range slices.Chunk(all, len(got)) {
			_, err := c.Write(want)
			require.NoError(t, err)
			_, err = io.ReadFull(s, got)
			require.NoError(t, err)
			require.True(t, bytes.Equal(want, got))
			c, s = s, c
		}
		require.NoError(t, errors.Join(c.Close(), s.Close()))
	})
}

// The writer runs out of credit, and the reader starts only when it has finished.
func TestStreamSmallWrites(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		c, s := newStreamRig(t, client, server).pair()
		want := noise(300 * 7)
		for i := 0; i < len(want); i += 7 {
			_, err := c.Write(want[i : i+7])
			require.NoError(t, err)
		}
		got := make([]byte, len(want))
		_, err := io.ReadFull(s, got)
		require.NoError(t, errors.Join(err, s.Close(), c.Close()))
		require.Equal(t, want, got)
	})
}

func TestStreamOfADeadPeerIsNoEOF(t *testing.T) {
	eachPair(t, func(t *testing.T, client, server stack) {
		r := newStreamRig(t, client, server)
		_, s := r.pair()
		require.NoError(t, r.dialer.Provider.Close())
		_, err := s.Read(make([]byte, 1))
		require.ErrorIs(t, err, verbs.ErrConnectionLost)
		require.NoError(t, s.Close())
	})
}
