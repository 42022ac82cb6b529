//go:build ibverbs

package ibv

import (
	"net/netip"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goiwarp/iwarp/verbs"
)

// The tests that need a real device are in internal/interop.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOpenWithoutADevice(t *testing.T) {
	if devices, _ := filepath.Glob("/sys/class/infiniband/*"); len(devices) > 0 {
		t.Skip("this machine has an RDMA device")
	}
	p, err := Open(Config{})
	require.Nil(t, p)
	require.ErrorIs(t, err, errNoDevice)
	require.ErrorContains(t, err, "siw", "the remedy")
}

func TestCodeIsTheVerbsOwn(t *testing.T) {
	const stale = syscall.EAGAIN
	require.NoError(t, code("verb", 0, stale))
	require.ErrorIs(t, code("verb", 16, stale), syscall.EBUSY)
	require.ErrorIs(t, code("verb", -22, stale), verbs.ErrInvalid)
	require.ErrorIs(t, code("verb", -1, syscall.ENODEV), syscall.ENODEV)
	require.ErrorIs(t, code("verb", -1, nil), syscall.EIO)
}

func TestSockaddr(t *testing.T) {
	for _, text := range []string{"127.0.0.1:258", "[::1]:65535", "[fe80::1%7]:1"} {
		want := netip.MustParseAddrPort(text)
		sa, err := toSockaddr(want)
		require.NoError(t, err)
		require.Equal(t, want, fromSockaddr(sa))
	}
	_, err := toSockaddr(netip.MustParseAddrPort("[fe80::1%no-such-link]:1"))
	require.ErrorIs(t, err, verbs.ErrInvalid)
}
