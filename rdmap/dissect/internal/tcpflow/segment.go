// Package tcpflow turns captured frames into the byte streams of TCP
// connections, in bounded memory. It also finds the UDP datagrams among them.
//
// gopacket's reassembly is not used because a protocol checker needs more of it:
// the two directions in causal order, the boundary and number of each packet,
// and bytes cut off by the snap length told apart from lost ones.
package tcpflow

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/goiwarp/iwarp/rdmap/dissect/internal/pcapfile"
)

// Why a packet gives no Segment.
var (
	ErrNotTCP     = errors.New("not TCP")
	ErrLinkType   = errors.New("unknown link type")
	ErrInfiniBand = errors.New("an InfiniBand link")
	ErrRoCEv1     = errors.New("RoCE v1")
	ErrFragment   = errors.New("IP fragment")
	ErrSnapped    = errors.New("headers cut by the snap length")
	ErrMalformed  = errors.New("malformed headers")
)

// A Stamp says where in the capture something happened.
type Stamp struct {
	Packet int64 // from 1
	Time   time.Time
}

// A Segment is one TCP packet.
type Segment struct {
	Stamp
	Src, Dst           netip.AddrPort
	Seq, Ack           uint32
	SYN, ACK, FIN, RST bool
	Payload            []byte
	Length             int // of the payload on the wire; more than was captured, if snapped
}

// Link types, from the registry that pcap and pcapng share.
const (
	linkNull       = 0
	linkEthernet   = 1
	linkRawBSD     = 12
	linkRawOpenBSD = 14
	linkRaw        = 101
	linkLoop       = 108
	linkCooked     = 113
	linkERF        = 197
	linkIPv4       = 228
	linkIPv6       = 229
	linkInfiniBand = 247
	linkCookedV2   = 276
)

// errShort is ErrSnapped or ErrMalformed, by whether the packet is whole.
var errShort = errors.New("short")

// A Parser takes the headers off packets. Checksums are ignored, since
// offloading leaves them unset in most captures.
type Parser struct {
	ip4 layers.IPv4
	tcp layers.TCP
}

// Parse returns the segment in a packet, without its Stamp.
func (p *Parser) Parse(packet pcapfile.Packet) (Segment, error) {
	snapped := packet.Length - len(packet.Data)
	b, err := stripLink(packet.LinkType, packet.Data)
	var s Segment
	if err == nil {
		s, err = p.parseTCP(b, snapped)
	}
	switch {
	case !errors.Is(err, errShort):
		return s, err
	case snapped > 0:
		return s, ErrSnapped
	}
	return s, ErrMalformed
}

// stripLink returns the IP packet in a frame.
func stripLink(linkType uint16, b []byte) ([]byte, error) {
	var size, typeAt int
	switch linkType {
	case linkRaw, linkRawBSD, linkRawOpenBSD, linkIPv4, linkIPv6:
		return b, nil
	case linkNull, linkLoop:
		// The family's number and byte order vary by system, so go by the IP version.
		return b[min(4, len(b)):], nil
	case linkEthernet:
		size, typeAt = 14, 12
	case linkCooked:
		size, typeAt = 16, 14
	case linkCookedV2:
		size, typeAt = 20, 0
	case linkInfiniBand:
		return nil, ErrInfiniBand
	case linkERF:
		const typeAt, packet, flowControl = 8, 21, 25
		if len(b) > typeAt && (b[typeAt]&0x7F == packet || b[typeAt]&0x7F == flowControl) {
			return nil, ErrInfiniBand
		}
		fallthrough
	default:
		return nil, ErrLinkType
	}
	for len(b) >= size {
		kind := layers.EthernetType(binary.BigEndian.Uint16(b[typeAt:]))
		b = b[size:]
		switch kind {
		case layers.EthernetTypeIPv4, layers.EthernetTypeIPv6:
			return b, nil
		case layers.EthernetTypeDot1Q, layers.EthernetTypeQinQ, 0x9100:
			size, typeAt = 4, 2
		case 0x8915:
			return nil, ErrRoCEv1
		default:
			return nil, ErrNotTCP
		}
	}
	return nil, errShort
}

// An ipPacket is the TCP or UDP part of an IPv4 or IPv6 packet.
type ipPacket struct {
	src, dst netip.Addr
	payload  []byte
	length   int // of the payload on the wire
}

// parseIP gives ErrNotTCP for any protocol but the one that is wanted.
func (p *Parser) parseIP(b []byte, snapped int, want layers.IPProtocol) (ipPacket, error) {
	switch {
	case len(b) < 20:
		return ipPacket{}, errShort
	case b[0]>>4 == 4:
		return p.parseIPv4(b, snapped, want)
	case b[0]>>4 == 6:
		return parseIPv6(b, snapped, want)
	}
	return ipPacket{}, ErrNotTCP
}

func (p *Parser) parseTCP(b []byte, snapped int) (Segment, error) {
	ip, err := p.parseIP(b, snapped, layers.IPProtocolTCP)
	if err != nil {
		return Segment{}, err
	}
	// What lies beyond the IP length is the link's padding.
	b = ip.payload[:max(0, min(len(ip.payload), ip.length))]
	if len(b) < 20 {
		return Segment{}, errShort
	}
	// The fixed fields are set even if the options are bad or cut off.
	t := &p.tcp
	_ = t.DecodeFromBytes(b[:20], gopacket.NilDecodeFeedback)
	size := int(t.DataOffset) * 4
	if size < 20 || size > ip.length {
		return Segment{}, ErrMalformed
	}
	return Segment{
		Src: netip.AddrPortFrom(ip.src, uint16(t.SrcPort)), Dst: netip.AddrPortFrom(ip.dst, uint16(t.DstPort)),
		Seq: t.Seq, Ack: t.Ack, SYN: t.SYN, ACK: t.ACK, FIN: t.FIN, RST: t.RST,
		Payload: b[min(size, len(b)):], Length: ip.length - size,
	}, nil
}

func (p *Parser) parseIPv4(b []byte, snapped int, want layers.IPProtocol) (ipPacket, error) {
	// As for TCP, only the fixed fields are wanted.
	ip := &p.ip4
	_ = ip.DecodeFromBytes(b[:20], gopacket.NilDecodeFeedback)
	size := int(ip.IHL) * 4
	switch {
	case ip.Protocol != want:
		return ipPacket{}, ErrNotTCP
	case ip.Flags&layers.IPv4MoreFragments != 0 || ip.FragOffset != 0:
		return ipPacket{}, ErrFragment
	case size < 20:
		return ipPacket{}, ErrMalformed
	case size > len(b):
		return ipPacket{}, errShort
	}
	length := int(binary.BigEndian.Uint16(b[2:]))
	if length == 0 { // left for segmentation offload to fill in
		length = len(b) + snapped
	}
	return ipPacket{netip.AddrFrom4([4]byte(ip.SrcIP)), netip.AddrFrom4([4]byte(ip.DstIP)), b[size:], length - size}, nil
}

// parseIPv6 stands in for gopacket's, which refuses the zero length of an
// offloaded packet.
func parseIPv6(b []byte, snapped int, want layers.IPProtocol) (ipPacket, error) {
	if len(b) < 40 {
		return ipPacket{}, errShort
	}
	ip := ipPacket{netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:])), b[40:], int(binary.BigEndian.Uint16(b[4:]))}
	if ip.length == 0 {
		ip.length = len(ip.payload) + snapped
	}
	for next := layers.IPProtocol(b[6]); next != want; {
		rest := ip.payload
		switch next {
		case layers.IPProtocolIPv6HopByHop, layers.IPProtocolIPv6Routing, layers.IPProtocolIPv6Destination:
		case layers.IPProtocolIPv6Fragment:
			if len(rest) > 0 && layers.IPProtocol(rest[0]) == want {
				return ip, ErrFragment
			}
			fallthrough
		default:
			return ip, ErrNotTCP
		}
		if len(rest) < 2 || len(rest) < 8+8*int(rest[1]) {
			return ip, errShort
		}
		size := 8 + 8*int(rest[1])
		next, ip.payload, ip.length = layers.IPProtocol(rest[0]), rest[size:], ip.length-size
	}
	return ip, nil
}
