// Package sysfs writes the files by which Linux describes RDMA devices, so that a
// program that reads them sees the emulator's.
package sysfs

import (
	"fmt"
	"net/netip"
	"path"
	"strconv"
)

// A Device holds what the verbs say of a device. Numbers have the values of libibverbs.
type Device struct {
	Name, Firmware   string
	NodeType         int
	GUID, ImageGUID  [8]byte
	Vendor, Part, HW uint32
	Ports            []Port // from port 1
}

// A Port holds what the verbs say of a port.
type Port struct {
	State, PhysState int
	LID, SMLID       uint16
	LMC, SMSL        uint8
	Capabilities     uint32
	Width, Speed     int
	Ethernet         bool
	GIDs             []GID
	PKeys            []uint16
}

// A GID is an entry of a port's table. The zero value is an empty one.
type GID struct {
	Addr      [16]byte
	RoCEv2    bool
	Interface string // if it has one
}

// DevicePath is the folder of a device, relative to the root.
func DevicePath(name string) string { return "sys/class/infiniband/" + name }

// VerbsName is the name of the character device of the device with this index.
func VerbsName(index int) string { return "uverbs" + strconv.Itoa(index) }

// VerbsPath is the folder that describes that character device, relative to the root.
func VerbsPath(index int) string { return "sys/class/infiniband_verbs/" + VerbsName(index) }

// standIn is what the entries of /dev/infiniband lead to. Programs check for a
// character device that they may write to, and this one fails every command.
const standIn = "/dev/full"

// Describe gives the tree for the devices.
func Describe(devices []Device) Tree {
	t := Tree{"dev/infiniband/rdma_cm": {Link: standIn}}
	t.put("sys/class/infiniband_verbs", "abi_version", 6)
	t.put("sys/class/infiniband_mad", "abi_version", 5)
	for i, d := range devices {
		const major, firstMinor = 231, 192
		t["dev/infiniband/"+VerbsName(i)] = File{Link: standIn}
		t.put(VerbsPath(i), "ibdev", d.Name)
		t.put(VerbsPath(i), "abi_version", 1)
		t.put(VerbsPath(i), "dev", fmt.Sprintf("%d:%d", major, firstMinor+i))
		t[VerbsPath(i)+"/device"] = File{Link: "../../infiniband/" + d.Name + "/device"}

		dir := DevicePath(d.Name)
		t.put(dir, "node_type", named(d.NodeType, "", "CA", "switch", "router", "RNIC"))
		t.put(dir, "node_guid", groups(d.GUID[:]))
		t.put(dir, "sys_image_guid", groups(d.ImageGUID[:]))
		t.put(dir, "node_desc", d.Name)
		t.put(dir, "fw_ver", d.Firmware)
		t.put(dir, "hca_type", "iwarp emulator")
		t.put(dir, "hw_rev", fmt.Sprintf("%#x", d.HW))
		t.put(dir, "device/vendor", fmt.Sprintf("%#04x", d.Vendor))
		t.put(dir, "device/device", fmt.Sprintf("%#04x", d.Part))
		t.put(dir, "device/numa_node", -1)
		t[dir+"/device/infiniband_verbs/"+VerbsName(i)] = File{Link: "../../../../infiniband_verbs/" + VerbsName(i)}
		for n, p := range d.Ports {
			t.putPort(dir, n+1, &p)
		}
	}
	return t
}

func (t Tree) put(dir, name string, value any) {
	t[path.Join(dir, name)] = File{Text: fmt.Sprintln(value)}
}

func (t Tree) putPort(device string, number int, p *Port) {
	dir := fmt.Sprintf("%s/ports/%d", device, number)
	t.put(dir, "state", named(p.State, "NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"))
	t.put(dir, "phys_state", named(p.PhysState, "", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"))
	t.put(dir, "lid", fmt.Sprintf("%#x", p.LID))
	t.put(dir, "lid_mask_count", p.LMC)
	t.put(dir, "sm_lid", fmt.Sprintf("%#x", p.SMLID))
	t.put(dir, "sm_sl", p.SMSL)
	t.put(dir, "cap_mask", fmt.Sprintf("%#08x", p.Capabilities))
	t.put(dir, "rate", fmt.Sprintf("%g Gb/sec (%dX %s)", float64(Mbps(p.Width, p.Speed))/1000, lanes[p.Width], speeds[p.Speed].name))
	t.put(dir, "link_layer", map[bool]string{false: "InfiniBand", true: "Ethernet"}[p.Ethernet])
	for i, key := range p.PKeys {
		t.put(dir, "pkeys/"+strconv.Itoa(i), fmt.Sprintf("%#04x", key))
	}
	first := true
	for i, gid := range p.GIDs {
		index := strconv.Itoa(i)
		t.put(dir, "gids/"+index, netip.AddrFrom16(gid.Addr).StringExpanded())
		if gid == (GID{}) {
			continue // on Linux its attributes exist, but cannot be read
		}
		t.put(dir, "gid_attrs/types/"+index, map[bool]string{false: "IB/RoCE v1", true: "RoCE v2"}[gid.RoCEv2])
		if gid.Interface == "" {
			continue
		}
		t.put(dir, "gid_attrs/ndevs/"+index, gid.Interface)
		if first { // programs expect one interface to a port
			t[device+"/device/net/"+gid.Interface] = File{Link: "/sys/class/net/" + gid.Interface}
			first = false
		}
	}
}

// named gives a number with its name.
func named(n int, names ...string) string {
	if n < 0 || n >= len(names) || names[n] == "" {
		return fmt.Sprintf("%d: <unknown>", n)
	}
	return fmt.Sprintf("%d: %s", n, names[n])
}

func groups(b []byte) string { return fmt.Sprintf("%x:%x:%x:%x", b[:2], b[2:4], b[4:6], b[6:]) }

var (
	lanes  = map[int]int{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	speeds = map[int]struct {
		name string
		mbps int
	}{
		1: {"SDR", 2500}, 2: {"DDR", 5000}, 4: {"QDR", 10000}, 8: {"FDR10", 10000},
		16: {"FDR", 14000}, 32: {"EDR", 25000}, 64: {"HDR", 50000}, 128: {"NDR", 100000},
	}
)

// Mbps is the rate of a port with this active_width and active_speed.
func Mbps(width, speed int) int { return lanes[width] * speeds[speed].mbps }
