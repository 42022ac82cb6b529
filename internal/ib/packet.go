package ib

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A packet, from its base transport header to its ICRC (§9.2, §9.3):
//
//	BTH(12) [DETH(8)] [RETH(16)] [AtomicETH(28)] [AETH(4)] [AtomicAckETH(8)] [ImmDt or IETH(4)] payload pad
const (
	BTHLen = 12
	// MaxHeaders is the most that comes before a payload.
	MaxHeaders = BTHLen + 28
	// DefaultPKey is full membership of the default partition.
	DefaultPKey = 0xFFFF
	// RoCEv2Port is the UDP port that RoCE v2 packets are sent to.
	RoCEv2Port = 4791
)

// A QPN is a 24-bit QP number.
type QPN uint32

// MulticastQPN is the destination of every multicast packet, and the largest QPN.
const MulticastQPN QPN = 1<<24 - 1

func (n QPN) String() string { return fmt.Sprintf("%#06x", uint32(n)) }

// A Packet has the fields of all the headers. Its opcode says which are in use.
type Packet struct {
	Opcode     Opcode
	Solicited  bool
	AckRequest bool
	Syndrome   Syndrome // AETH
	DestQP     QPN
	PSN        PSN
	MSN        uint32 // AETH

	QKey     uint32 // DETH
	SourceQP QPN

	RKey   uint32 // RETH and AtomicETH
	Length uint32 // RETH: of the whole message
	Addr   uint64
	// Data is what an atomic adds or swaps in or, in its acknowledgement, the old value.
	Data, Compare uint64
	// Imm is the immediate data, or the key to invalidate.
	Imm uint32

	Payload []byte
}

// ErrPacket is wrapped by the errors of parsing.
var ErrPacket = errors.New("bad InfiniBand packet")

// Pad is how many zeros follow n bytes of payload.
func Pad(n int) int { return -n & 3 }

var headerLens = func() (lens [256]uint8) {
	for op, t := range traits {
		n := uint8(BTHLen)
		for trait, size := range map[Traits]uint8{HasDETH: 8, HasRETH: 16, HasAETH: 4, HasImm | HasIETH: 4} {
			if t.Has(trait) {
				n += size
			}
		}
		if t.Has(IsAtomic) && t.Has(IsResponse) {
			n += 8
		} else if t.Has(IsAtomic) {
			n += 28
		}
		lens[op] = n
	}
	return lens
}()

// HeaderLen is the size of the headers of a packet with the opcode.
func (o Opcode) HeaderLen() int { return int(headerLens[o]) }

// AppendHeaders appends all that comes before a payload of n bytes.
func (p *Packet) AppendHeaders(b []byte, n int) []byte {
	be, t := binary.BigEndian, p.Opcode.Traits()
	first, psn := uint64(p.Opcode)<<56|uint64(Pad(n))<<52|DefaultPKey<<32|uint64(p.DestQP), uint32(p.PSN)
	if p.Solicited {
		first |= 1 << 55
	}
	if p.AckRequest {
		psn |= 1 << 31
	}
	b = be.AppendUint32(be.AppendUint64(b, first), psn)
	if t.Has(HasDETH) {
		b = be.AppendUint32(be.AppendUint32(b, p.QKey), uint32(p.SourceQP))
	}
	if t.Has(HasRETH) {
		b = be.AppendUint32(be.AppendUint32(be.AppendUint64(b, p.Addr), p.RKey), p.Length)
	}
	if t.Has(HasAETH) {
		b = be.AppendUint32(b, uint32(p.Syndrome)<<24|p.MSN&mask24)
	}
	switch {
	case t.Has(HasImm | HasIETH):
		b = be.AppendUint32(b, p.Imm)
	case !t.Has(IsAtomic):
	case t.Has(IsResponse):
		b = be.AppendUint64(b, p.Data)
	default:
		b = be.AppendUint64(be.AppendUint64(be.AppendUint32(be.AppendUint64(b, p.Addr), p.RKey), p.Data), p.Compare)
	}
	return b
}

// Append appends the packet, without an ICRC.
func (p *Packet) Append(b []byte) []byte {
	var zeros [3]byte
	return append(append(p.AppendHeaders(b, len(p.Payload)), p.Payload...), zeros[:Pad(len(p.Payload))]...)
}

// Parse reads a packet that has no ICRC. It sets only the fields that the opcode
// uses, and those of the BTH even if it does not know the opcode.
func (p *Packet) Parse(b []byte) error {
	if len(b) < BTHLen {
		return fmt.Errorf("%w: %d bytes are too few for its base header", ErrPacket, len(b))
	}
	be := binary.BigEndian
	p.Opcode, p.Solicited, p.AckRequest = Opcode(b[0]), b[1]&0x80 != 0, b[8]&0x80 != 0
	p.DestQP, p.PSN = QPN(be.Uint32(b[4:])&mask24), PSN(be.Uint32(b[8:])&mask24)
	t, headers, pad := p.Opcode.Traits(), p.Opcode.HeaderLen(), int(b[1]>>4&3)
	switch {
	case t == 0:
		return fmt.Errorf("%w: unknown %v", ErrPacket, p.Opcode)
	case b[1]&0x0F != 0:
		return fmt.Errorf("%w: its header has version %d, not 0", ErrPacket, b[1]&0x0F)
	case len(b) < headers+pad:
		return fmt.Errorf("%w: %d bytes are too few for %v", ErrPacket, len(b), p.Opcode)
	}
	p.Payload, b = b[headers:len(b)-pad], b[BTHLen:]
	if t.Has(HasDETH) {
		p.QKey, p.SourceQP, b = be.Uint32(b), QPN(be.Uint32(b[4:])&mask24), b[8:]
	}
	if t.Has(HasRETH) {
		p.Addr, p.RKey, p.Length, b = be.Uint64(b), be.Uint32(b[8:]), be.Uint32(b[12:]), b[16:]
	}
	if t.Has(HasAETH) {
		p.Syndrome, p.MSN, b = Syndrome(b[0]), be.Uint32(b)&mask24, b[4:]
	}
	switch {
	case t.Has(HasImm | HasIETH):
		p.Imm = be.Uint32(b)
	case !t.Has(IsAtomic):
	case t.Has(IsResponse):
		p.Data = be.Uint64(b)
	default:
		p.Addr, p.RKey, p.Data, p.Compare = be.Uint64(b), be.Uint32(b[8:]), be.Uint64(b[12:]), be.Uint64(b[20:])
	}
	return nil
}

// Cut calls f with each packet of at most mtu bytes that p stands for.
func (p *Packet) Cut(mtu MTU, f func(*Packet)) {
	if !p.Opcode.Traits().Has(HasData) {
		whole := *p
		whole.Payload = nil
		f(&whole)
		return
	}
	for i, count := 0, int(mtu.Packets(uint32(len(p.Payload)))); i < count; i++ {
		part, last := *p, i == count-1
		part.Opcode, part.PSN = p.Opcode.Part(i == 0, last), p.PSN.Add(uint32(i))
		part.Solicited, part.AckRequest = p.Solicited && last, p.AckRequest && last
		part.Payload = p.Payload[i*mtu.Bytes() : min((i+1)*mtu.Bytes(), len(p.Payload))]
		f(&part)
	}
}
