package ib

import "fmt"

// An Opcode is a Service and an Operation (§9.2.1).
type Opcode uint8

// A Service is the top three bits of an opcode.
type Service uint8

// The services that are known here.
const (
	RC Service = 0x00
	UC Service = 0x20
	UD Service = 0x60
)

func (s Service) String() string {
	switch s {
	case RC:
		return "RC"
	case UC:
		return "UC"
	case UD:
		return "UD"
	}
	return fmt.Sprintf("service %#02x", uint8(s))
}

// An Operation is the low five bits of an opcode.
type Operation uint8

// The operations.
const (
	SendFirst Operation = iota
	SendMiddle
	SendLast
	SendLastImm
	SendOnly
	SendOnlyImm
	WriteFirst
	WriteMiddle
	WriteLast
	WriteLastImm
	WriteOnly
	WriteOnlyImm
	ReadRequest
	ReadResponseFirst
	ReadResponseMiddle
	ReadResponseLast
	ReadResponseOnly
	Acknowledge
	AtomicAcknowledge
	CmpSwap
	FetchAdd
	_
	SendLastInvalidate
	SendOnlyInvalidate
)

// Op is the opcode of an operation of the service.
func (s Service) Op(op Operation) Opcode { return Opcode(s) | Opcode(op) }

// Service is the opcode's service.
func (o Opcode) Service() Service { return Service(o & 0xE0) }

// Operation is the opcode's operation.
func (o Opcode) Operation() Operation { return Operation(o & 0x1F) }

// Traits tell what message a packet is part of, which part, and what follows its BTH.
type Traits uint16

// The traits.
const (
	IsSend Traits = 1 << iota
	IsWrite
	IsRead
	IsAtomic
	IsResponse
	First
	Last
	HasData
	HasDETH
	HasRETH
	HasAETH
	HasImm
	HasIETH

	only = First | Last
	send = IsSend | HasData
	writ = IsWrite | HasData
	resp = IsResponse | IsRead | HasData
)

// Has reports whether t has any of want.
func (t Traits) Has(want Traits) bool { return t&want != 0 }

var operations = [32]struct {
	name   string
	traits Traits
}{
	SendFirst:          {"Send First", send | First},
	SendMiddle:         {"Send Middle", send},
	SendLast:           {"Send Last", send | Last},
	SendLastImm:        {"Send Last with Immediate", send | Last | HasImm},
	SendOnly:           {"Send Only", send | only},
	SendOnlyImm:        {"Send Only with Immediate", send | only | HasImm},
	WriteFirst:         {"Write First", writ | First | HasRETH},
	WriteMiddle:        {"Write Middle", writ},
	WriteLast:          {"Write Last", writ | Last},
	WriteLastImm:       {"Write Last with Immediate", writ | Last | HasImm},
	WriteOnly:          {"Write Only", writ | only | HasRETH},
	WriteOnlyImm:       {"Write Only with Immediate", writ | only | HasRETH | HasImm},
	ReadRequest:        {"Read Request", IsRead | only | HasRETH},
	ReadResponseFirst:  {"Read Response First", resp | First | HasAETH},
	ReadResponseMiddle: {"Read Response Middle", resp},
	ReadResponseLast:   {"Read Response Last", resp | Last | HasAETH},
	ReadResponseOnly:   {"Read Response Only", resp | only | HasAETH},
	Acknowledge:        {"Acknowledge", IsResponse | only | HasAETH},
	AtomicAcknowledge:  {"Atomic Acknowledge", IsResponse | IsAtomic | only | HasAETH},
	CmpSwap:            {"CmpSwap", IsAtomic | only},
	FetchAdd:           {"FetchAdd", IsAtomic | only},
	SendLastInvalidate: {"Send Last with Invalidate", send | Last | HasIETH},
	SendOnlyInvalidate: {"Send Only with Invalidate", send | only | HasIETH},
}

var traits = func() (t [256]Traits) {
	for i, o := range operations {
		op := Operation(i)
		if t[RC.Op(op)] = o.traits; op <= WriteOnlyImm {
			t[UC.Op(op)] = o.traits
		}
		if op == SendOnly || op == SendOnlyImm {
			t[UD.Op(op)] = o.traits | HasDETH
		}
	}
	return t
}()

// Traits is 0 for an opcode that is not known here.
func (o Opcode) Traits() Traits { return traits[o] }

func (o Opcode) String() string {
	if o.Traits() == 0 {
		return fmt.Sprintf("opcode %#02x", uint8(o))
	}
	return o.Service().String() + " " + operations[o.Operation()].name
}

// parts gives, for the opcode of a whole message or of any part of one, those of a
// middle, first, last and only packet.
var parts = func() (p [32][4]Operation) {
	for _, all := range [][4]Operation{
		{SendMiddle, SendFirst, SendLastImm, SendOnlyImm},
		{SendMiddle, SendFirst, SendLastInvalidate, SendOnlyInvalidate},
		{SendMiddle, SendFirst, SendLast, SendOnly},
		{WriteMiddle, WriteFirst, WriteLastImm, WriteOnlyImm},
		{WriteMiddle, WriteFirst, WriteLast, WriteOnly},
		{ReadResponseMiddle, ReadResponseFirst, ReadResponseLast, ReadResponseOnly},
	} {
		for _, op := range all {
			p[op] = all
		}
	}
	return p
}()

// Part is the opcode of one piece of a packet that HasData. first and last tell
// whether the piece starts and ends that packet.
func (o Opcode) Part(first, last bool) Opcode {
	t, i := o.Traits(), 0
	if first && t.Has(First) {
		i = 1
	}
	if last && t.Has(Last) {
		i += 2
	}
	return o.Service().Op(parts[o.Operation()][i])
}
