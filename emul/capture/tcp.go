package capture

import (
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

type tcpFlags uint8

const (
	syn tcpFlags = 1 << iota
	ack
	fin
	rst
)

const (
	maxSegment = 65535 - 20 - 20 // what an IPv4 packet holds after both headers
	ackEvery   = 1 << 20         // bytes; keeps a one-way stream inside the window
)

var synOptions = []layers.TCPOption{
	{OptionType: layers.TCPOptionKindMSS, OptionData: []byte{maxSegment >> 8, maxSegment & 0xFF}},
	{OptionType: layers.TCPOptionKindNop},
	{OptionType: layers.TCPOptionKindWindowScale, OptionData: []byte{14}},
}

// data records b in as few segments as will hold it.
func (c *conn) data(from side, b []byte) {
	if len(b) > maxSegment {
		// Halving keeps the cut away from the CRC, where it would look like a fault.
		c.data(from, b[:len(b)/2])
		c.data(from, b[len(b)/2:])
		return
	}
	c.segment(from, ack, b)
	if c.flows[from].unacked >= ackEvery {
		c.segment(from.peer(), ack, nil)
	}
}

// open records the handshakes that have waited, since a connection that proves to be
// RoCE has none. They keep their times, and their place before any later segment.
func (w *Writer) open() {
	for _, c := range w.unopened {
		c.segmentAt(c.start, initiatorSide, syn, nil)
		c.segmentAt(c.start, responderSide, syn|ack, nil)
		c.segmentAt(c.start, initiatorSide, ack, nil)
	}
	w.unopened = nil
}

func (c *conn) segment(from side, flags tcpFlags, payload []byte) {
	if c.fabric == nil {
		c.w.open()
		c.segmentAt(time.Now(), from, flags, payload)
	}
}

func (c *conn) segmentAt(when time.Time, from side, flags tcpFlags, payload []byte) {
	f, back := &c.flows[from], &c.flows[from.peer()]
	if c.reset || f.fin && len(payload) > 0 {
		return
	}
	src, dst := c.ends[from], c.ends[from.peer()]
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(src.Port()), DstPort: layers.TCPPort(dst.Port()),
		Seq: f.next, Window: 0xFFFF,
		SYN: flags&syn != 0, ACK: flags&ack != 0, FIN: flags&fin != 0, RST: flags&rst != 0, PSH: len(payload) > 0,
	}
	if tcp.SYN {
		tcp.Options = synOptions
	}
	if tcp.ACK {
		tcp.Ack, back.unacked = back.next, 0
	}
	f.next += uint32(len(payload))
	f.unacked += len(payload)
	if tcp.SYN || tcp.FIN {
		f.next++
	}

	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	}
	s, d := src.Addr().As16(), dst.Addr().As16()
	if src.Addr().Is6() || dst.Addr().Is6() {
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolTCP, SrcIP: s[:], DstIP: d[:]}
	} else {
		ip = &layers.IPv4{Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolTCP, SrcIP: s[12:], DstIP: d[12:]}
	}
	c.w.fail(tcp.SetNetworkLayerForChecksum(ip))
	c.w.writePacket(when, ip, tcp, gopacket.Payload(payload))
}
