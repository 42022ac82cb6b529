package verbs

import "net/netip"

// PortAttr describes a port.
type PortAttr struct {
	State     PortState
	LinkLayer LinkLayer
	MTU       int     // the most payload in a packet: 256 to 4096
	LID       LID     // 0 on Ethernet
	Gbps      float64 // the link's nominal rate; 0 if it is not known
}

// PortState says whether a port carries traffic.
type PortState uint8

// The port states.
const (
	PortDown  PortState = iota + 1
	PortInit            // the link is up, and waits for a subnet manager
	PortArmed           // the subnet manager has begun to bring it up
	PortActive
)

func (s PortState) String() string {
	return enumName("PortState", s, "", "down", "init", "armed", "active")
}

// LinkLayer is the kind of a port's link.
type LinkLayer uint8

// The link layers.
const (
	LinkEthernet LinkLayer = iota + 1
	LinkInfiniBand
)

func (l LinkLayer) String() string { return enumName("LinkLayer", l, "", "Ethernet", "InfiniBand") }

// A LID is a port's address within an InfiniBand subnet.
type LID uint16

// A GID is a port's global address. On RoCE it is an IP address, with IPv4 mapped
// into IPv6.
type GID [16]byte

// Addr gives the GID as an IP address, which is IPv4 if the GID is a mapped one.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// MarshalText gives the GID as an IPv6 address.
func (g GID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText takes an IPv4 or IPv6 address.
func (g *GID) UnmarshalText(text []byte) error {
	addr, err := netip.ParseAddr(string(text))
	if err == nil {
		*g = addr.As16()
	}
	return err
}

// A GIDEntry is one entry of a port's GID table.
type GIDEntry struct {
	Index     int
	GID       GID
	Type      GIDType
	Interface string // the network interface, on RoCE
}

// GIDType is the kind of packets that a GID sends.
type GIDType uint8

// The GID types. RoCE v1 does not cross IP routers.
const (
	GIDInfiniBand GIDType = iota + 1
	GIDRoCEv1
	GIDRoCEv2
)

func (t GIDType) String() string {
	return enumName("GIDType", t, "", "InfiniBand", "RoCE v1", "RoCE v2")
}
