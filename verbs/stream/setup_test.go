package stream_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/stream"
)

type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) count(s string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), s)
}

func (b *logBook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func TestBadClientsAreToldWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logBook
		r := newRig(t, rigConfig{listen: stream.Config{Logger: log.logger()}})
		accepted := blocked(t, func() error {
			c, err := r.ln.Accept()
			if err == nil {
				err = c.Close()
			}
			return err
		})
		for data, want := range map[string]string{
			"":                                 "both ends must use",
			"iwst\x02C" + clientTerms[6:]:      "version 2 is not supported, only 1",
			"iwst\x01S" + clientTerms[6:]:      "wrong role",
			clientTerms[:len(clientTerms)-1]:   "cut short",
			"iwst\x01C" + string(noise(16, 1)): "a window of",
		} {
			_, err := r.plainDial(data)
			assert.ErrorAs(t, err, new(*verbs.RejectError))
			assert.ErrorContains(t, err, want)
			synctest.Wait()
			assert.Equal(t, 1, log.count(want))
		}
		assert.Empty(t, accepted)
		assert.Equal(t, io.EOF, readError(r.keep(r.tryDial())))
		assert.NoError(t, <-accepted)
	})
}

func TestSilentClientsHoldUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logBook
		r := newRig(t, rigConfig{listen: stream.Config{Listen: verbs.ListenConfig{Backlog: 3}, Logger: log.logger()}})
		var silent []*verbs.Conn
		add := func() {
			c, err := r.plainDial(clientTerms)
			require.NoError(t, err)
			silent = append(silent, c)
		}
		began := time.Now()
		add()
		add()
		r.pair()
		assert.Zero(t, time.Since(began))

		add()
		r.pair()
		assert.Equal(t, time.Second, time.Since(began), "a full backlog makes room")
		for _, c := range silent {
			<-c.Endpoint.Done()
		}
		assert.Equal(t, 10*time.Second, time.Since(began))
		synctest.Wait()
		assert.Equal(t, 1, log.count("the backlog is full"))
		assert.Equal(t, 2, log.count("did not finish the handshake within 10s"))
	})
}

func TestBacklogBoundsWhatAwaitsAccept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, rigConfig{listen: stream.Config{Listen: verbs.ListenConfig{Backlog: 2}}})
		r.keep(r.tryDial())
		r.keep(r.tryDial())
		var third net.Conn
		dialed := blocked(t, func() (err error) {
			third, err = r.tryDial()
			return err
		})
		time.Sleep(5 * time.Second)
		require.Empty(t, dialed)
		r.keep(r.ln.Accept())
		require.NoError(t, <-dialed)
		r.keep(third, nil)

		require.NoError(t, r.ln.Close())
		assert.ErrorIs(t, readError(third), syscall.ECONNRESET)
		_, err := r.ln.Accept()
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = r.tryDial()
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

func TestCloseWakesAccept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, rigConfig{})
		client, server := r.pair()
		accepted := blocked(t, func() error {
			_, err := r.ln.Accept()
			return err
		})
		require.NoError(t, r.ln.Close())
		assert.ErrorIs(t, <-accepted, net.ErrClosed)
		write(t, client, []byte("it lives on"))
		expect(t, server, []byte("it lives on"))
	})
}

func TestOneFailedClientDoesNotFailAccept(t *testing.T) {
	for _, spec := range []string{"register:1", "register:2", "post-recv:20", "post:1", "receive:1"} {
		bubble(t, spec, func(t *testing.T) {
			r := newRig(t, rigConfig{server: faulty(t, spec)})
			_, err := r.tryDial()
			require.Error(t, err)
			client, server := r.pair()
			write(t, client, []byte("second"))
			expect(t, server, []byte("second"))
		})
	}
}

func TestDialToAServerThatIsNoStream(t *testing.T) {
	for name, tc := range map[string]struct {
		answer func(request string) string
		want   error
		words  string
	}{
		"says nothing":     {func(string) string { return "" }, stream.ErrProtocol, "both ends must use"},
		"echoes":           {func(s string) string { return s }, stream.ErrProtocol, "wrong role"},
		"never says hello": {func(string) string { return "iwst\x01S" + clientTerms[6:] }, context.DeadlineExceeded, "within 10s"},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, rigConfig{})
			ln, err := r.server.Listen("127.0.0.1:0", verbs.ListenConfig{})
			require.NoError(t, err)
			defer ln.Close()
			dialed := start(func() error {
				_, err := r.dialer.DialContext(t.Context(), "rdma", ln.Addr().String())
				return err
			})
			request, err := verbs.NextRequest(t.Context(), ln)
			require.NoError(t, err)
			c, err := request.Accept(verbs.ConnConfig{Params: verbs.ConnParams{PrivateData: []byte(tc.answer(string(request.Peer.PrivateData)))}})
			require.NoError(t, err)
			defer c.Close()
			err = <-dialed
			assert.ErrorIs(t, err, tc.want)
			assert.ErrorContains(t, err, tc.words)
		})
	}
}

func TestBadArguments(t *testing.T) {
	r := newRig(t, rigConfig{})
	address := r.ln.Addr().String()
	for _, cfg := range []stream.Config{
		{Window: stream.MinWindow - 1}, {Window: stream.MaxWindow + 1}, {HandshakeTimeout: -1}, {Linger: -1},
		{Listen: verbs.ListenConfig{Backlog: -1}},
	} {
		_, err := stream.Listen(r.server, "127.0.0.1:0", cfg)
		assert.ErrorIs(t, err, verbs.ErrInvalid)
		_, err = stream.Dialer{Provider: r.client, Config: cfg}.DialContext(t.Context(), "tcp", address)
		assert.ErrorIs(t, err, verbs.ErrInvalid)
	}
	_, err := stream.Listen(nil, address, stream.Config{})
	assert.ErrorContains(t, err, "the Provider is nil")
	_, err = stream.Dialer{}.DialContext(t.Context(), "tcp", address)
	assert.ErrorContains(t, err, "the Provider is nil")
	_, err = r.dialer.DialContext(t.Context(), "udp", address)
	assert.ErrorIs(t, err, net.UnknownNetworkError("udp"))
	_, err = r.dialer.DialContext(t.Context(), "tcp6", address)
	assert.ErrorContains(t, err, "not of that family")

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = r.dialer.DialContext(ended, "tcp4", address)
	assert.ErrorIs(t, err, context.Canceled)
}
