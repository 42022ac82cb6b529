package main

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/host/hosttest"
)

func TestDevicesText(t *testing.T) {
	out := runCLI(t, "devices", "--root", hosttest.Root(t, "connectx")).ok(t)
	require.Contains(t, out, "emul0 port 1: iWARP\n")
	require.Contains(t, out, `mlx4_0 port 2: InfiniBand
  backend         ibv
  driver          mlx4
  description     node1 HCA-1
  firmware        2.42.5000
  GUID            0200:5eff:fe00:5310
  state           ACTIVE
  physical state  LinkUp
  rate            56 Gb/sec (4X FDR)
  LID             18 (0x12)
  SM LID          1 (0x1)
  GID 0           fe80::200:5eff:fe00:5312
  link layer      InfiniBand
  interface       ib1
  MTU             65520
`)
	require.Contains(t, runCLI(t, "devices", "--root", hosttest.Root(t, "laptop")).ok(t), "No real RDMA device")
}

func TestDevicesJSON(t *testing.T) {
	var got struct {
		Schema  int
		Devices []struct {
			Backend, Name string
			Ports         []struct{ Transport string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(runCLI(t, "devices", "--json", "--root", hosttest.Root(t, "e810")).ok(t)), &got))
	require.Equal(t, 1, got.Schema)
	var listed []string
	for _, d := range got.Devices {
		listed = append(listed, d.Backend+" "+d.Name+" "+d.Ports[0].Transport)
	}
	require.Equal(t, []string{"emul emul0 iWARP", "ibv iwp59s0f0 iWARP", "ibv rocep59s0f1 RoCE"}, listed)
}

func TestDevicesOfThisMachine(t *testing.T) {
	require.Contains(t, runCLI(t, "devices").ok(t), "emul0 port 1: iWARP\n")
}

func TestBadRoot(t *testing.T) {
	for _, command := range []string{"devices", "doctor"} {
		runCLI(t, command, "--root", filepath.Join(t.TempDir(), "absent")).fails(t, exitUsage, "--root", "absent")
		runCLI(t, command, "--root", "").fails(t, exitUsage, "--root")
		runCLI(t, command, "siw0").fails(t, exitUsage, "siw0")
	}
}

func TestDevicesInventsNoLID(t *testing.T) {
	const port = "sys/class/infiniband/siw0/ports/1/"
	root := hosttest.Root(t, "siw", "-"+port+"lid")
	text := runCLI(t, "devices", "--root", root).ok(t)
	require.NotContains(t, text, "\n  LID")
	require.Contains(t, text, "\n  SM LID          0\n")
	object := runCLI(t, "devices", "--json", "--root", root).ok(t)
	require.NotContains(t, object, `"lid"`)
	require.Contains(t, object, `"sm_lid": 0`)
}

func TestDevicesOnAFabric(t *testing.T) {
	root := hosttest.Root(t, "laptop")
	require.Contains(t, runCLI(t, "devices", "--root", root, "--fabric", "roce").ok(t), `emul0 port 1: RoCE
  backend         emul
  description     the built-in emulator
  state           ACTIVE
  LID             0
  GID 0           ::1, RoCE v1
  GID 1           ::1, RoCE v2
  GID 2           ::ffff:127.0.0.1, RoCE v1
  GID 3           ::ffff:127.0.0.1, RoCE v2
  link layer      Ethernet
`)
	require.Contains(t, runCLI(t, "devices", "--root", root, "--fabric", "roce", "--emul-address", "127.0.0.2").ok(t), "GID 0           ::ffff:127.0.0.2,")
	runCLI(t, "devices", "--fabric", "omni").fails(t, exitUsage, "--fabric", "want iwarp, roce or ib")

	t.Setenv("IWARP_FABRIC", "ib")
	require.JSONEq(t, `{"schema": 1, "devices": [{"backend": "emul", "name": "emul0", "description": "the built-in emulator", "ports": [
		{"port": 1, "transport": "InfiniBand", "state": "ACTIVE", "lid": 1, "link_layer": "InfiniBand",
		 "gids": [{"index": 0, "gid": "fe80::269:77ff:fe00:1"}]}]}]}`, runCLI(t, "devices", "--root", root, "--json").ok(t))
	require.Contains(t, runCLI(t, "devices", "--root", root, "--fabric", "iwarp").ok(t), "emul0 port 1: iWARP\n")
}
