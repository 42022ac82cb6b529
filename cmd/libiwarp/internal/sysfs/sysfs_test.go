//go:build unix

package sysfs

import (
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func twoDevices() []Device {
	gid := func(addr string, v2 bool, name string) GID { return GID{netip.MustParseAddr(addr).As16(), v2, name} }
	return []Device{
		{Name: "roce0", NodeType: 1, GUID: [8]byte{2, 0, 0, 0xff, 0xfe, 0, 0, 1}, Ports: []Port{{
			State: 4, PhysState: 5, Width: 1, Speed: 1, Ethernet: true, Capabilities: 0x10000, PKeys: []uint16{0xffff},
			GIDs: []GID{gid("fe80::1", false, "lo"), gid("::ffff:10.0.0.1", true, "eth0"), {}},
		}}},
		{Name: "ib0", NodeType: 1, Ports: []Port{{
			State: 1, PhysState: 9, Width: 2, Speed: 32, LID: 26, PKeys: []uint16{0xffff, 0}, GIDs: []GID{gid("fe80::2", false, "")},
		}}},
	}
}

func TestFilesReadAsOnLinux(t *testing.T) {
	root, err := Describe(twoDevices()).Write(t.TempDir())
	require.NoError(t, err)
	class := filepath.Join(root, "sys/class/infiniband")
	for name, want := range map[string]string{
		"roce0/node_type":                 "1: CA",
		"roce0/node_guid":                 "0200:00ff:fe00:0001",
		"roce0/ports/1/state":             "4: ACTIVE",
		"roce0/ports/1/phys_state":        "5: LinkUp",
		"roce0/ports/1/rate":              "2.5 Gb/sec (1X SDR)",
		"roce0/ports/1/link_layer":        "Ethernet",
		"roce0/ports/1/lid":               "0x0",
		"roce0/ports/1/cap_mask":          "0x00010000",
		"roce0/ports/1/gids/1":            "0000:0000:0000:0000:0000:ffff:0a00:0001",
		"roce0/ports/1/gids/2":            "0000:0000:0000:0000:0000:0000:0000:0000",
		"roce0/ports/1/gid_attrs/types/0": "IB/RoCE v1",
		"roce0/ports/1/gid_attrs/types/1": "RoCE v2",
		"roce0/ports/1/gid_attrs/ndevs/1": "eth0",
		"ib0/ports/1/state":               "1: DOWN",
		"ib0/ports/1/phys_state":          "9: <unknown>",
		"ib0/ports/1/rate":                "100 Gb/sec (4X EDR)",
		"ib0/ports/1/link_layer":          "InfiniBand",
		"ib0/ports/1/lid":                 "0x1a",
		"ib0/ports/1/pkeys/1":             "0x0000",

		"ib0/device/infiniband_verbs/uverbs1/ibdev":    "ib0",
		"../infiniband_verbs/uverbs0/device/numa_node": "-1",
	} {
		text, err := os.ReadFile(filepath.Join(class, name))
		require.NoError(t, err)
		assert.Equal(t, want+"\n", string(text), name)
	}
	assert.NoFileExists(t, filepath.Join(class, "roce0/ports/1/gid_attrs/types/2"))
	assert.NoFileExists(t, filepath.Join(class, "ib0/ports/1/gid_attrs/ndevs/0"))
	interfaces, err := os.ReadDir(filepath.Join(class, "roce0/device/net"))
	require.NoError(t, err)
	require.Len(t, interfaces, 1)
	assert.Equal(t, "lo", interfaces[0].Name())
}

func TestTreeIsSharedMendedAndReplaced(t *testing.T) {
	parent, devices := t.TempDir(), twoDevices()
	write := func() string {
		root, err := Describe(devices).Write(parent)
		assert.NoError(t, err)
		return root
	}
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() { write() })
	}
	writers.Wait()
	root := write()
	left, err := os.ReadDir(parent)
	require.NoError(t, err)
	assert.Len(t, left, 1)

	file := filepath.Join(root, DevicePath("ib0"), "node_type")
	require.NoError(t, os.Remove(file))
	assert.Equal(t, root, write())
	assert.FileExists(t, file)

	devices[1].Ports[0].State = 4
	assert.NotEqual(t, root, write())
}

func TestNameCannotLeaveTheTree(t *testing.T) {
	_, err := Describe([]Device{{Name: "../../../../out"}}).Write(t.TempDir())
	assert.ErrorContains(t, err, "not a path within the tree")
}
