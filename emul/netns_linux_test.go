package emul_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/testtool"
	"github.com/goiwarp/iwarp/verbs"
)

// isolated runs the test again in a process with an empty network namespace, and
// reports whether this is that process. Nothing there can reach the host's network.
func isolated(t *testing.T) bool {
	const marker = "IWARP_TEST_ISOLATED"
	if os.Getenv(marker) != "" {
		interfaces, err := net.Interfaces()
		require.NoError(t, err)
		for _, in := range interfaces {
			require.Zero(t, in.Flags&net.FlagUp, "%s is up, so the namespace is not new", in.Name)
		}
		return true
	}
	heavy(t)
	if os.Geteuid() != 0 {
		t.Skip("making network namespaces needs root")
	}
	testtool.Path(t, "ip")
	testtool.Path(t, "nft")
	cmd := exec.Command(os.Args[0], "-test.v", "-test.timeout=10m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		t.Skip("this container may not make network namespaces")
	}
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
	t.Logf("%s", out)
	return false
}

// command runs a tool in the calling thread's namespace.
func command(t *testing.T, format string, args ...any) string {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	out, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	require.NoError(t, err, "%q: %s", words, out)
	return string(out)
}

// linked makes a second namespace, joins it to the process's by a link of MTU 1500,
// and connects a client here to a server there. Packets that arrive at either end
// pass the chain "ip test link", and nft runs a command at both ends.
func linked(t *testing.T, cfg emul.Config) (client, server *side, nft func(args string) string) {
	return linkedAt(t, cfg, 1500)
}

func linkedAt(t *testing.T, cfg emul.Config, mtu int) (client, server *side, nft func(args string) string) {
	var far *os.File
	// The thread is never unlocked, so it ends with the subtest.
	atFarEnd := func(f func(sub *testing.T)) {
		require.True(t, t.Run("far end", func(sub *testing.T) {
			runtime.LockOSThread()
			if far != nil {
				require.NoError(sub, unix.Setns(int(far.Fd()), unix.CLONE_NEWNET))
			}
			f(sub)
		}))
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	near := unix.Gettid()

	// A packet must be one segment, or a drop would take dozens.
	up := fmt.Sprintf("mtu %d gso_max_segs 1 up", mtu)
	var listening *rig
	atFarEnd(func(sub *testing.T) {
		require.NoError(sub, unix.Unshare(unix.CLONE_NEWNET))
		var err error
		far, err = os.Open("/proc/thread-self/ns/net")
		require.NoError(sub, err)
		t.Cleanup(func() { far.Close() })
		command(sub, "ip link add far type veth peer name near netns %d", near)
		command(sub, "ip address add 10.0.0.1/24 dev far")
		command(sub, "ip link set far %s", up)
		listening = newRigAt(t, cfg, "10.0.0.1:0")
	})
	command(t, "ip address add 10.0.0.2/24 dev near")
	command(t, "ip link set near %s", up)
	t.Cleanup(func() {
		command(t, "nft delete table ip test")
		command(t, "ip link delete near")
	})
	nft = func(args string) (out string) {
		atFarEnd(func(sub *testing.T) { out = command(sub, "nft %s", args) })
		return out + command(t, "nft %s", args)
	}
	nft("add table ip test ; add chain ip test link { type filter hook input priority 0 ; }")
	client, server = join(newRigAt(t, cfg, "10.0.0.2:0"), listening)
	return client, server, nft
}

func TestLossyLink(t *testing.T) {
	if !isolated(t) {
		return
	}
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		for _, cfg.Markers = range []bool{false, true} {
			t.Run(fmt.Sprint("markers=", cfg.Markers), func(t *testing.T) {
				client, server, nft := linked(t, cfg)
				nft("add rule ip test link meta length > 1500 counter comment oversize")
				nft("add rule ip test link numgen random mod 100 < 2 counter drop")
				crossTraffic(client, server, 8<<20)
				rules := nft("list chain ip test link")
				t.Log(rules)
				require.Equal(t, 2, strings.Count(rules, `packets 0 bytes 0 comment "oversize"`))
				require.Regexp(t, `packets \d{3,} bytes \d+ drop`, rules)
			})
		}
	})
}

func TestVanishedPeerIsNoticed(t *testing.T) {
	if !isolated(t) {
		return
	}
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		cfg.KeepAlive = 3 * time.Second
		client, server, nft := linked(t, cfg)
		ping(client, server)
		server.postRecv(1, 8)
		nft("add rule ip test link drop")
		start := time.Now()
		// The server is idle, and the client has data that will never be acknowledged.
		client.do(verbs.SendWR{})
		for _, s := range []*side{server, client} {
			require.ErrorIs(t, s.ended(), verbs.ErrConnectionLost)
			t.Logf("after %v: %v", time.Since(start), s.qp.Err())
		}
		server.expect(server.rcq, 1, verbs.StatusFlushed)
	})
}
