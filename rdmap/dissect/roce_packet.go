package dissect

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// opcodeCNP is RoCE v2's congestion notification (annex A17.9.3).
const opcodeCNP = 0x81

// A rocePacket is one captured packet. Its Payload is what was captured of that.
type rocePacket struct {
	ib.Packet
	cm ib.CM // has a Kind if the packet is one

	at        Origin
	forward   bool
	length    int // of the payload on the wire
	snapped   int // bytes that were not captured
	crc       CRC
	congested bool
}

// parse gives no error for an opcode that it does not know.
func (k *rocePacket) parse(u *tcpflow.Datagram) error {
	b, size := u.Payload(), u.Length-ib.ICRCLen
	k.snapped, k.crc, k.congested = u.Length-len(b), CRCUnchecked, u.Congested()
	if size < ib.BTHLen || len(b) < ib.BTHLen {
		return fmt.Errorf("%s are too few for a base header and an ICRC", count(len(b), "byte"))
	}
	if k.snapped == 0 {
		switch got := binary.LittleEndian.Uint32(b[size:]); {
		case got == ib.ICRC(u.IP, u.UDP[:tcpflow.UDPLen+size]):
			k.crc = CRCGood
		case got != 0:
			k.crc = CRCBad
		}
	}
	pad, version := int(b[1]>>4&3), b[1]&0x0F
	headers := ib.Opcode(b[0]).HeaderLen()
	k.length = size - headers - pad
	if b = b[:min(len(b), size)]; len(b) < size && len(b) >= headers && k.length >= 0 {
		// The parser looks for the pad at the end.
		kept := min(len(b), headers+k.length)
		b = append(b[:kept:kept], make([]byte, pad)...)
	}
	if err := k.Parse(b); err != nil && (k.Opcode.Traits() != 0 || version != 0 || k.length < 0) {
		return err
	}
	if size%4 != 0 {
		return fmt.Errorf("%v has %d bytes, which is no multiple of 4", k.Opcode, u.Length)
	}
	if k.Opcode.Service() == ib.UD && k.DestQP == ib.ManagementQPN {
		k.cm, _ = ib.ParseCM(k.Payload) // any other is shown as the Send that it is
	}
	return nil
}

func (k *rocePacket) kind() Type {
	switch t := k.Opcode.Traits(); {
	case k.Opcode == opcodeCNP:
		return TypeCNP
	case t == 0:
		return TypeOther
	case t.Has(ib.IsSend):
		return TypeSend
	case t.Has(ib.IsWrite):
		return TypeWrite
	case !t.Has(ib.IsResponse) && t.Has(ib.IsRead):
		return TypeReadRequest
	case !t.Has(ib.IsResponse):
		return TypeAtomicRequest
	case t.Has(ib.IsRead):
		return TypeReadResponse
	case t.Has(ib.IsAtomic):
		return TypeAtomicResponse
	case k.Syndrome.IsAck():
		return TypeAck
	}
	if _, rnr := k.Syndrome.RNRTimer(); rnr {
		return TypeRNRNak
	}
	return TypeNak
}

// services are indexed by the top three bits of an opcode.
var services = [8]string{"RC", "UC", "RD", "UD", 5: "XRC"}

// begin returns a message that the packet is to be the first of.
func (k *rocePacket) begin() *RoCEMessage {
	return &RoCEMessage{Type: k.kind(), Forward: k.forward, Service: services[k.Opcode>>5], QP: uint32(k.DestQP), PSN: uint32(k.PSN)}
}

// fill puts the packet's headers and payload in its message.
func (k *rocePacket) fill(m *RoCEMessage) {
	if uint64(len(m.Data)) == m.Length {
		m.Data = append(m.Data, k.Payload[:min(len(k.Payload), MaxData-len(m.Data))]...)
	}
	m.Opcode, m.Solicited, m.Length = uint8(k.Opcode), k.Solicited, m.Length+uint64(k.length)
	t := k.Opcode.Traits()
	if t.Has(ib.HasRETH) {
		m.Remote = &RoCERemote{k.Addr, k.RKey, k.Length}
	}
	if t.Has(ib.IsAtomic) {
		m.Atomic = &RoCEAtomic{Data: k.Data}
		if k.Opcode.Operation() == ib.CmpSwap {
			m.Atomic.Compare = new(k.Compare)
		}
	}
	if m.Type == TypeAtomicRequest {
		m.Remote = &RoCERemote{k.Addr, k.RKey, 8}
	}
	if t.Has(ib.HasImm) {
		m.Immediate = new(k.Imm)
	}
	if t.Has(ib.HasIETH) {
		m.Invalidate = new(k.Imm)
	}
	if t.Has(ib.HasAETH) {
		m.Ack = &RoCEAck{uint8(k.Syndrome), k.MSN}
	}
	if t.Has(ib.HasDETH) {
		m.Datagram = &RoCEDatagram{uint32(k.SourceQP), k.QKey}
	}
	if c := &k.cm; c.Kind != 0 {
		m.Type, m.Length, m.Data = TypeCM, uint64(len(c.PrivateData)), slices.Clone(c.PrivateData)
		m.CM = &RoCECM{c.Kind.String(), c.LocalID, c.RemoteID, c.From, c.To, uint32(c.QPN), uint32(c.PSN), c.Reason, describeCM(c)}
	}
}
