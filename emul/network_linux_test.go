package emul_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
)

func TestLoopbackIsNotPaced(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		r := newRig(t, cfg)
		client, server := join(r, r)
		for _, s := range []*side{client, server} {
			name, err := unix.GetsockoptString(socketOf(s), unix.IPPROTO_TCP, unix.TCP_CONGESTION)
			require.NoError(t, err)
			require.Equal(t, "reno", strings.TrimRight(name, "\x00"))
		}
	})
}
