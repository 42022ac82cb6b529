package ib

import (
	"encoding/binary"
	"errors"
	"net/netip"
)

const (
	// GRHLen is the size of a global route header (§8.3), and of the IPv6 header
	// that takes its place in RoCE v2.
	GRHLen = 40
	// ICRCLen is the size of the CRC that ends a packet.
	ICRCLen = 4

	ipv4Len  = 20
	udpLen   = 8
	protoUDP = 17
	protoBTH = 0x1B
)

// A GRH is a packet's addresses, and how it is to be treated on its way.
type GRH struct {
	Source, Dest [16]byte
	FlowLabel    uint32
	TrafficClass uint8
	HopLimit     uint8
	// UDP is set for RoCE v2, where IP and UDP headers stand for the GRH.
	UDP bool
}

// Append appends the header in the form of a GRH or of IPv6, for n bytes of packet
// without the ICRC.
func (g *GRH) Append(b []byte, n int) []byte {
	next := byte(protoBTH)
	if n += ICRCLen; g.UDP {
		next, n = protoUDP, n+udpLen
	}
	b = binary.BigEndian.AppendUint32(b, 6<<28|uint32(g.TrafficClass)<<20|g.FlowLabel&(1<<20-1))
	b = append(binary.BigEndian.AppendUint16(b, uint16(n)), next, g.HopLimit)
	return append(append(b, g.Source[:]...), g.Dest[:]...)
}

func (g *GRH) parse(b *[GRHLen]byte) {
	word := binary.BigEndian.Uint32(b[:])
	g.TrafficClass, g.FlowLabel, g.UDP, g.HopLimit = uint8(word>>20), word&(1<<20-1), b[6] == protoUDP, b[7]
	g.Source, g.Dest = [16]byte(b[8:]), [16]byte(b[24:])
}

// IPv4 reports whether the packet has an IPv4 header.
func (g *GRH) IPv4() bool { return g.UDP && netip.AddrFrom16(g.Dest).Is4In6() }

// Received is what a UD receive gets before its data, for n bytes of packet without
// the ICRC. An IPv4 header is in the last 20 bytes (annex A17.4.5.2).
func (g *GRH) Received(n int) (b [GRHLen]byte) {
	if !g.IPv4() {
		g.Append(b[:0], n)
		return b
	}
	const dontFragment = 0x40
	ip := b[GRHLen-ipv4Len:]
	ip[0], ip[1], ip[6], ip[8], ip[9] = 0x45, g.TrafficClass, dontFragment, g.HopLimit, protoUDP
	binary.BigEndian.PutUint16(ip[2:], uint16(ipv4Len+udpLen+n+ICRCLen))
	copy(ip[12:], g.Source[12:])
	copy(ip[16:], g.Dest[12:])
	binary.BigEndian.PutUint16(ip[10:], checksum(ip))
	return b
}

// ParseReceived undoes Received.
func ParseReceived(b *[GRHLen]byte) (g GRH, err error) {
	// The first 20 bytes are undefined with IPv4, so its checksum decides.
	switch ip := b[GRHLen-ipv4Len:]; {
	case ip[0] == 0x45 && checksum(ip) == 0:
		g.UDP, g.TrafficClass, g.HopLimit = true, ip[1], ip[8]
		g.Source, g.Dest = netip.AddrFrom4([4]byte(ip[12:])).As16(), netip.AddrFrom4([4]byte(ip[16:])).As16()
	case b[0]>>4 == 6:
		g.parse(b)
	default:
		err = errors.New("the bytes are neither a GRH nor an IP header")
	}
	return g, err
}

// checksum is that of an IPv4 header (RFC 791 §3.1).
func checksum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(header[i:]))
	}
	sum = sum>>16 + sum&0xFFFF
	return ^uint16(sum + sum>>16)
}
