package tcpflow

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/gopacket/layers"

	"github.com/goiwarp/iwarp/rdmap/dissect/internal/pcapfile"
)

// UDPLen is the size of a UDP header.
const UDPLen = 8

// A Datagram is one UDP packet.
type Datagram struct {
	Src, Dst netip.AddrPort
	IP       []byte // the header, with any options or extensions
	UDP      []byte // the header, and as much of the payload as was captured
	Length   int    // of the payload on the wire
}

// Payload is what was captured of it.
func (d *Datagram) Payload() []byte { return d.UDP[UDPLen:] }

// Congested reports whether the packet has ECN's mark (RFC 3168 §5).
func (d *Datagram) Congested() bool {
	if d.Src.Addr().Is4() {
		return d.IP[1]&3 == 3
	}
	return d.IP[1]>>4&3 == 3
}

// ParseUDP returns the datagram in a packet, if it has a whole UDP header and is no
// fragment.
func (p *Parser) ParseUDP(packet pcapfile.Packet) (Datagram, bool) {
	b, err := stripLink(packet.LinkType, packet.Data)
	if err != nil {
		return Datagram{}, false
	}
	ip, err := p.parseIP(b, packet.Length-len(packet.Data), layers.IPProtocolUDP)
	if err != nil || min(len(ip.payload), ip.length) < UDPLen {
		return Datagram{}, false
	}
	be, udp := binary.BigEndian, ip.payload[:min(len(ip.payload), ip.length)]
	return Datagram{
		Src: netip.AddrPortFrom(ip.src, be.Uint16(udp)), Dst: netip.AddrPortFrom(ip.dst, be.Uint16(udp[2:])),
		IP: b[:len(b)-len(ip.payload)], UDP: udp, Length: ip.length - UDPLen,
	}, true
}
