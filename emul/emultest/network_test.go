package emultest_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	anyAddr  netip.AddrPort
	loopback = netip.MustParseAddrPort("127.0.0.1:0")
)

func addrOf(a net.Addr) netip.AddrPort { return netip.MustParseAddrPort(a.String()) }

func connect(n emul.Network) (near, far net.Conn, stop func(), err error) {
	ln, err := n.Listen(loopback)
	if err != nil {
		return nil, nil, nil, err
	}
	defer ln.Close()
	if near, err = n.Dial(context.Background(), anyAddr, addrOf(ln.Addr())); err != nil {
		return nil, nil, nil, err
	}
	far, err = ln.Accept()
	return near, far, func() { near.Close(); far.Close() }, err
}

func memoryConns(t *testing.T, buffer int) (near, far net.Conn) {
	near, far, stop, err := connect(emultest.NewNetwork(emultest.NetworkConfig{Buffer: buffer}))
	require.NoError(t, err)
	t.Cleanup(stop)
	return near, far
}

func TestNetworkIsANetConn(t *testing.T) {
	t.Parallel()
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		return connect(emultest.NewNetwork(emultest.NetworkConfig{}))
	})
}

func TestNetworkBufferIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := memoryConns(t, 100)
		start := time.Now()
		require.NoError(t, near.SetWriteDeadline(start.Add(time.Hour)))
		n, err := near.Write(make([]byte, 101))
		assert.Equal(t, 100, n)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, time.Hour, time.Since(start))

		require.NoError(t, near.SetWriteDeadline(time.Time{}))
		go func() {
			_, err := near.Write(make([]byte, 1000))
			assert.NoError(t, err)
			near.Close()
		}()
		got, err := io.ReadAll(far)
		require.NoError(t, err)
		assert.Len(t, got, 1100)
	})
}

func TestNetworkEndings(t *testing.T) {
	for name, tc := range map[string]struct {
		end               func(near, far net.Conn) error
		readErr, writeErr error
	}{
		"close": {func(near, _ net.Conn) error { return near.Close() }, nil, syscall.EPIPE},
		"half close": {func(near, _ net.Conn) error {
			return near.(interface{ CloseWrite() error }).CloseWrite()
		}, nil, nil},
		"reset": {func(near, _ net.Conn) error {
			_ = near.(interface{ SetLinger(int) error }).SetLinger(0)
			return near.Close()
		}, syscall.ECONNRESET, syscall.ECONNRESET},
		"close with bytes unread": {func(near, far net.Conn) error {
			_, _ = far.Write([]byte{1})
			return near.Close()
		}, syscall.ECONNRESET, syscall.ECONNRESET},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := memoryConns(t, 0)
			_, err := near.Write([]byte("last"))
			require.NoError(t, err)
			require.NoError(t, tc.end(near, far))
			got, err := io.ReadAll(far)
			assert.Equal(t, "last", string(got))
			assert.ErrorIs(t, err, tc.readErr)
			_, err = far.Write([]byte{1})
			assert.ErrorIs(t, err, tc.writeErr)
		})
	}
}

func TestNetworkAddresses(t *testing.T) {
	n := emultest.NewNetwork(emultest.NetworkConfig{})
	server, source := netip.MustParseAddrPort("127.0.0.2:7"), netip.MustParseAddrPort("127.0.0.3:9")
	_, err := n.Dial(t.Context(), anyAddr, server)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)

	ln, err := n.Listen(netip.AddrPortFrom(netip.Addr{}, 7))
	require.NoError(t, err)
	_, err = n.Listen(server)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)

	near, err := n.Dial(t.Context(), source, server)
	require.NoError(t, err)
	far, err := ln.Accept()
	require.NoError(t, err)
	assert.Equal(t, server, addrOf(far.LocalAddr()))
	assert.Equal(t, source, addrOf(far.RemoteAddr()))
	_, err = n.Dial(t.Context(), source, server)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
	require.NoError(t, near.Close())

	unaccepted, err := n.Dial(t.Context(), source, server)
	require.NoError(t, err)
	require.NoError(t, ln.Close())
	_, err = unaccepted.Read(make([]byte, 1))
	assert.ErrorIs(t, err, syscall.ECONNRESET)
	_, err = ln.Accept()
	assert.ErrorIs(t, err, net.ErrClosed)
	_, err = n.Listen(server)
	assert.NoError(t, err)
}
