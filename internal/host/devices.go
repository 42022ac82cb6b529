package host

import (
	"cmp"
	"io/fs"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

// A Device is an RDMA device of the kernel. What sysfs does not tell is empty.
type Device struct {
	Name string `json:"name"`
	// Driver is named as its provider library is: siw, rxe, irdma, cxgb4, mlx5...
	Driver      string `json:"driver,omitempty"`
	Description string `json:"description,omitempty"`
	Firmware    string `json:"firmware,omitempty"`
	GUID        string `json:"guid,omitempty"`
	Ports       []Port `json:"ports"`
}

// A Port is one port of a [Device].
type Port struct {
	Number int `json:"port"`
	// Transport is "iWARP", "RoCE", "InfiniBand", "other" or "unknown".
	Transport     string `json:"transport"`
	State         string `json:"state"`                    // DOWN, INIT, ARMED, ACTIVE or UNKNOWN
	PhysicalState string `json:"physical_state,omitempty"` // Polling, Disabled, LinkUp...
	Rate          string `json:"rate,omitempty"`
	LID           *int   `json:"lid,omitempty"`
	SMLID         *int   `json:"sm_lid,omitempty"`
	GIDs          []GID  `json:"gids,omitempty"`
	LinkLayer     string `json:"link_layer,omitempty"`
	Interface     string `json:"interface,omitempty"`
	MTU           int    `json:"mtu,omitempty"` // the interface's
}

// A GID is an entry of a port's GID table that is in use.
type GID struct {
	Index int    `json:"index"`
	GID   string `json:"gid"`
	Type  string `json:"type,omitempty"` // on RoCE, its version
}

// Active is the State of a port that can carry traffic.
const Active = "ACTIVE"

const unknownState = "UNKNOWN"

const (
	sysDevices    = "sys/class/infiniband"
	sysInterfaces = "sys/class/net"
)

// Is reports whether the port speaks a transport.
func (p *Port) Is(t verbs.Transport) bool { return p.Transport == t.String() }

// Devices lists the machine's RDMA devices by name.
func (m *Machine) Devices() (devices []Device) {
	for _, name := range m.list(sysDevices) {
		dir := path.Join(sysDevices, name)
		d := Device{
			Name:        name,
			Driver:      m.driver(dir),
			Description: m.value(dir + "/node_desc"),
			Firmware:    m.value(dir + "/fw_ver"),
			GUID:        m.value(dir + "/node_guid"),
			Ports:       []Port{},
		}
		for _, number := range m.numbered(dir + "/ports") {
			d.Ports = append(d.Ports, m.port(dir, number))
		}
		devices = append(devices, d)
	}
	return devices
}

// numbered returns the numbers that name a folder's entries, in order.
func (m *Machine) numbered(dir string) (numbers []int) {
	for _, name := range m.list(dir) {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// providers maps the driver of an adapter's PCI function to its RDMA provider.
var providers = map[string]string{
	"be2net": "ocrdma", "bnxt_en": "bnxt_re", "cxgb4": "cxgb4", "efa": "efa", "erdma": "erdma", "hfi1": "hfi1verbs",
	"hns3": "hns", "i40e": "irdma", "ib_mthca": "mthca", "ib_qib": "ipathverbs", "iavf": "irdma", "ice": "irdma",
	"idpf": "irdma", "irdma": "irdma", "mana": "mana", "mlx4_core": "mlx4", "mlx5_core": "mlx5", "qede": "qedr",
	"vmw_pvrdma": "vmw_pvrdma",
}

// driver tries what cannot be renamed first: udev may call any device rocep1s0.
func (m *Machine) driver(dir string) string {
	for _, line := range m.lines(dir + "/device/uevent") {
		if name, ok := strings.CutPrefix(line, "DRIVER="); ok && providers[name] != "" {
			return providers[name]
		}
	}
	if link, err := fs.ReadLink(m.files, dir+"/device/driver"); err == nil && providers[path.Base(link)] != "" {
		return providers[path.Base(link)]
	}
	switch m.value(dir + "/node_desc") {
	case "Software iWARP stack":
		return "siw"
	case "rxe":
		return "rxe"
	}
	for _, driver := range slices.AppendSeq([]string{"siw", "rxe"}, maps.Values(providers)) {
		if strings.HasPrefix(path.Base(dir), driver) {
			return driver
		}
	}
	return ""
}

// word returns the name in an attribute such as "4: ACTIVE".
func (m *Machine) word(name string) string {
	value := m.value(name)
	if _, after, ok := strings.Cut(value, ": "); ok {
		return after
	}
	return value
}

func (m *Machine) port(device string, number int) Port {
	dir := path.Join(device, "ports", strconv.Itoa(number))
	p := Port{
		Number:        number,
		State:         cmp.Or(m.word(dir+"/state"), unknownState),
		PhysicalState: m.word(dir + "/phys_state"),
		Rate:          m.value(dir + "/rate"),
		LID:           m.optionalNumber(dir + "/lid"),
		SMLID:         m.optionalNumber(dir + "/sm_lid"),
		LinkLayer:     m.value(dir + "/link_layer"),
	}
	// RoCE is InfiniBand's node type on Ethernet, which is why ibv_devinfo names
	// both alike.
	switch node := m.word(device + "/node_type"); {
	case node == "RNIC":
		p.Transport = verbs.IWARP.String()
	case p.LinkLayer == "InfiniBand":
		p.Transport = verbs.InfiniBand.String()
	case p.LinkLayer == "Ethernet" && node == "CA":
		p.Transport = verbs.RoCE.String()
	case node == "" || node == "CA" && p.LinkLayer == "":
		p.Transport = "unknown"
	default:
		p.Transport = "other"
	}
	p.GIDs = m.gids(dir, p.Is(verbs.RoCE))
	p.Interface = cmp.Or(m.value(dir+"/gid_attrs/ndevs/0"), m.value(device+"/parent"), m.sibling(device, number))
	if p.Interface != "" {
		p.MTU = m.number(path.Join(sysInterfaces, p.Interface, "mtu"))
	}
	return p
}

func (m *Machine) gids(port string, roce bool) (gids []GID) {
	for _, index := range m.numbered(port + "/gids") {
		name := strconv.Itoa(index)
		addr, err := netip.ParseAddr(m.value(path.Join(port, "gids", name)))
		// An unused entry is zero, or on InfiniBand the bare subnet prefix.
		if err != nil || addr.IsUnspecified() || index > 0 && addr == netip.PrefixFrom(addr, 64).Masked().Addr() {
			continue
		}
		gid := GID{Index: index, GID: addr.String()}
		if roce {
			gid.Type = strings.TrimPrefix(m.value(path.Join(port, "gid_attrs/types", name)), "IB/")
		}
		gids = append(gids, gid)
	}
	return gids
}

// sibling finds the interface on the same PCI function and port. An IPoIB
// partition's name extends its parent's, so the parent is met first.
func (m *Machine) sibling(device string, port int) string {
	names := m.list(device + "/device/net")
	for _, name := range names {
		dir := path.Join(sysInterfaces, name)
		if m.number(dir+"/dev_port") == port-1 {
			return name
		}
	}
	if len(names) == 1 && len(m.list(device+"/ports")) == 1 {
		return names[0]
	}
	return ""
}
