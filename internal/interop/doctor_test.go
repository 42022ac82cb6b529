package interop

import (
	"encoding/json"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/host"
)

// ibv_devinfo asks the driver, where "iwarp devices" reads sysfs.
func TestDevicesAgreeWithDevinfo(t *testing.T) {
	addr := deviceAddr(t)
	var list struct{ Devices []host.Device }
	require.NoError(t, json.Unmarshal([]byte(start(t, iwarpBinary(t), "devices", "--json").succeeds()), &list))
	known, err := os.ReadDir("/sys/class/infiniband")
	require.NoError(t, err)
	require.Len(t, list.Devices, 1+len(known))
	for _, d := range list.Devices[1:] {
		info := start(t, "ibv_devinfo", "-d", d.Name).succeeds()
		require.Regexp(t, `node_guid:\s+`+d.GUID, info)
		ports := regexp.MustCompile(`\n\s+port:`).Split(info, -1)[1:]
		require.Len(t, d.Ports, len(ports))
		for i, p := range d.Ports {
			require.Regexp(t, `state:\s+PORT_`+p.State, ports[i])
			require.Regexp(t, `link_layer:\s+`+p.LinkLayer, ports[i])
			require.Equal(t, p.Transport == "iWARP", strings.Contains(info, "iWARP"))
		}
	}
	for driver, transport := range map[string]string{"siw": "iWARP", "rxe": "RoCE"} {
		if !labHas(driver) {
			continue
		}
		d := list.Devices[1]
		require.Equal(t, driver, d.Driver)
		require.Equal(t, transport, d.Ports[0].Transport)
		link, err := net.InterfaceByName(d.Ports[0].Interface)
		require.NoError(t, err)
		require.Equal(t, link.MTU, d.Ports[0].MTU)
		addrs, err := link.Addrs()
		require.NoError(t, err)
		require.True(t, slices.ContainsFunc(addrs, func(a net.Addr) bool {
			return netip.MustParsePrefix(a.String()).Addr().String() == addr
		}), "%s lacks the address %s", link.Name, addr)
	}
}

// Each fault is confined to the one process, but making them needs root.
func TestDoctor(t *testing.T) {
	addr := deviceAddr(t)
	if os.Getenv("RDMA_LAB") == "" {
		t.Skip("runs only in the lab, whose machine is known to be healthy")
	}
	iwarp := iwarpBinary(t)
	out := start(t, iwarp, "doctor").succeeds()
	require.Contains(t, out, realDevice(t).driver+"0 port 1 is active")
	require.Contains(t, out, "\nHealthy.\n")

	for _, tt := range []struct{ name, fault, words string }{
		{"nodes missing", `mount -t tmpfs none /dev/infiniband; exec`, "/dev/infiniband/rdma_cm is missing"},
		{"nodes not permitted", `cp -a /dev/infiniband /run/nodes; chmod 600 /run/nodes/*; mount --bind /run/nodes /dev/infiniband
			exec setpriv --reuid 65534 --regid 65534 --clear-groups`, "is not permitted to this user"},
		{"no provider", `mount -t tmpfs none /etc/libibverbs.d; exec`, "no provider library"},
		{"low memlock", `ulimit -l 4; exec setpriv --bounding-set -ipc_lock`, "locked-memory limit is only 4 KiB"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// The program is opened first, since nobody else may reach its folder.
			script := "set -e; exec 3<" + iwarp + "; mount -t tmpfs none /run; " + tt.fault + ` /proc/self/fd/3 "$@"`
			for _, args := range [][]string{{"doctor"}, {"pingpong", "--loopback", "--bind", addr, "-s", "65536", "-T", "1"}} {
				out, err := start(t, append([]string{"unshare", "--mount", "--propagation", "unchanged", "bash", "-c", script, "bash"}, args...)...).wait()
				require.EqualError(t, err, "exit status 1", "%s", out)
				require.Contains(t, out, tt.words, "iwarp %s", args[0])
			}
		})
	}
}
