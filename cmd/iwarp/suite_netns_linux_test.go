package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/testtool"
)

// twoHosts runs in a new network namespace. It makes another, joins the two by a veth
// pair, and runs its arguments there as a server and here as the client.
const twoHosts = `set -e
ip link add near type veth peer name far
ip address add 10.0.0.1/24 dev near
ip link set lo up
ip link set near up
unshare --net sh -ec '
	nsenter --target "$0" --net ip link set far netns $$
	ip address add 10.0.0.2/24 dev far
	ip link set lo up
	ip link set far up
	"$@" 2>&1 >/dev/null || echo "the server failed"' $$ "$@" | {
	read -r listening
	echo "$listening" >&2
	"$@" 10.0.0.2
	cat >&2
}`

func TestFabricsBetweenTwoHosts(t *testing.T) {
	if os.Getenv("IWARP_TEST_HEAVY") == "" {
		t.Skip("set IWARP_TEST_HEAVY=1 to run this")
	}
	testtool.Path(t, "ip")
	testtool.Path(t, "nsenter")
	unshare := testtool.Path(t, "unshare")
	if out, err := exec.Command(unshare, "--map-root-user", "--net", "true").CombinedOutput(); err != nil {
		t.Skipf("this user may not make network namespaces: %s", out)
	}
	for _, fabric := range []string{"roce", "ib"} {
		for _, line := range []string{"send_lat", "write_bw -b -q 2", "read_lat", "send_bw -c UD", "write_lat -c UC", "send_bw -R"} {
			t.Run(fabric+"/"+line, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), hangGuard)
				defer cancel()
				// With its own process IDs, the shell takes both ends with it.
				args := append(strings.Fields("--map-root-user --net --pid --mount-proc --kill-child sh -c"), twoHosts, "sh", os.Args[0])
				cmd := exec.CommandContext(ctx, unshare, append(args, emulated(line+" -n 50 -s 3000 --verify --json --fabric "+fabric)...)...)
				var stderr strings.Builder
				cmd.Env, cmd.Stderr = append(os.Environ(), runAsMain+"=1"), &stderr
				out, err := cmd.Output()
				require.NoError(t, err, "%s", &stderr)
				assert.NotContains(t, stderr.String(), "the server failed")
				report := onlyReport(t, string(out))
				require.Len(t, report.Results, 1)
				assert.GreaterOrEqual(t, report.Results[0].Iterations, int64(50))
			})
		}
	}
}
