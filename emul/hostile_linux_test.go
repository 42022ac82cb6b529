package emul_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// noDescriptors lets no descriptor be opened until restore is called. The limit is
// the whole process's, so the test must not be parallel.
func noDescriptors(t *testing.T) (restore func()) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}))
	return func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }
}

// RFC 6581 §9.3. The raw transport needs one more descriptor once the Reply has come.
func TestLocalErrorInSetupIsTerminated(t *testing.T) {
	_, p, req, connected := newRig(t, emul.Config{}).call(verbs.ConnParams{})
	defer noDescriptors(t)()
	rep := reply(0, p2p|wire.ReadRTR, 1, 1)
	p.agree(rep, req)
	p.write(rep)
	_, err := connected()
	require.ErrorIs(t, err, unix.EMFILE)
	p.expect(wire.Terminate(wire.Code{2, 0, 5}, nil, wire.EchoNone))
	p.expectFIN()
}

func TestListenerOutlivesDescriptorShortage(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		r.serves()
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		defer unix.Close(fd)

		restore := noDescriptors(t)
		defer restore()

		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: int(r.ln.Addr().Port())})
		}
		require.NoError(t, err)
		_, err = unix.Write(fd, wire.Hex(wire.RequestVector))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
		defer cancel()
		_, err = r.ln.Next(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		restore()
		require.Equal(t, 16, r.next().Peer().IRD)
		r.serves()
	})
}

// socketOf finds the descriptor of a side's connection over IPv4.
func socketOf(s *side) int {
	port := func(sa unix.Sockaddr, _ error) uint16 {
		if in, ok := sa.(*unix.SockaddrInet4); ok {
			return uint16(in.Port)
		}
		return 0
	}
	for fd := range 1 << 12 {
		if port(unix.Getsockname(fd)) == s.ep.LocalAddr().Port() && port(unix.Getpeername(fd)) == s.ep.RemoteAddr().Port() {
			return fd
		}
	}
	require.Fail(s.t, "no descriptor has the connection's addresses")
	return -1
}

// Loopback cannot lose a peer, so this checks what the kernel was told.
// TestVanishedPeerIsNoticed has the real thing.
func TestKeepAliveIsSet(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		for setting, seconds := range map[time.Duration]int{0: 30, 2 * time.Minute: 120, -1: 0} {
			cfg.KeepAlive = setting
			r := newRig(t, cfg)
			client, server := join(r, r)
			for _, s := range []*side{client, server} {
				fd := socketOf(s)
				get := func(level, option int) int {
					v, err := unix.GetsockoptInt(fd, level, option)
					require.NoError(t, err)
					return v
				}
				require.NotZero(t, get(unix.IPPROTO_TCP, unix.TCP_NODELAY), "RFC 5044 §5.1")
				require.Equal(t, seconds != 0, get(unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0)
				if seconds != 0 {
					probing := get(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL) * get(unix.IPPROTO_TCP, unix.TCP_KEEPCNT)
					require.InEpsilon(t, seconds, get(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)+probing, 0.1)
				}
			}
		}
	})
}
