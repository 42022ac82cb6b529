package ib

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
)

// ICRC is the invariant CRC of a RoCE v2 packet (§7.8.1, annex A17.3.3), which goes
// on the wire with its low byte first. ip is the IP header with any options or
// extensions, and udp all that follows it up to the ICRC, a BTH at least.
func ICRC(ip, udp []byte) uint32 {
	// What a switch or router may change counts as ones, and so does the local route
	// header that RoCE lacks.
	const lrhLen = 8
	b := binary.BigEndian.AppendUint64(make([]byte, 0, lrhLen+GRHLen+udpLen+BTHLen), 1<<64-1)
	b = append(append(b, ip...), udp[:udpLen+BTHLen]...)
	if h := b[lrhLen:]; h[0]>>4 == 4 {
		h[1], h[8], h[10], h[11] = 0xFF, 0xFF, 0xFF, 0xFF // type of service, time to live, checksum
	} else {
		h[0], h[1], h[2], h[3], h[7] = h[0]|0x0F, 0xFF, 0xFF, 0xFF, 0xFF // class, flow label, hop limit
	}
	h := b[lrhLen+len(ip):]
	h[6], h[7], h[udpLen+4] = 0xFF, 0xFF, 0xFF // UDP's checksum, the BTH's congestion bits
	return crc32.Update(crc32.ChecksumIEEE(b), crc32.IEEETable, udp[udpLen+BTHLen:])
}

// AppendRoCEv2 appends the IP packet that carries p from a UDP port. Its ICRC is
// right, or if damaged wrong.
func (g GRH) AppendRoCEv2(b []byte, port uint16, p *Packet, damaged bool) []byte {
	be, start := binary.BigEndian, len(b)
	n := p.Opcode.HeaderLen() + len(p.Payload) + Pad(len(p.Payload))
	g.UDP = true
	if header := g.Received(n); g.IPv4() {
		b = append(b, header[GRHLen-ipv4Len:]...)
	} else {
		b = append(b, header[:]...)
	}
	udp, length := len(b), uint16(udpLen+n+ICRCLen)
	b = be.AppendUint16(be.AppendUint16(be.AppendUint16(be.AppendUint16(b, port), RoCEv2Port), length), 0)
	b = p.Append(b)
	crc := ICRC(b[start:udp], b[udp:])
	if damaged {
		crc = ^crc
	}
	b = binary.LittleEndian.AppendUint32(b, crc)
	if !g.IPv4() {
		// RoCE leaves UDP's checksum out, which analysers take for a fault on IPv6. The
		// addresses lie just before UDP, and the field holds the rest of the pseudo-header.
		const addressesAt, checksumAt = 8, 6
		be.PutUint16(b[udp+checksumAt:], length+protoUDP)
		be.PutUint16(b[udp+checksumAt:], cmp.Or(checksum(b[start+addressesAt:]), 0xFFFF))
	}
	return b
}
