package ib

import (
	"errors"
	"fmt"
)

// A Responder follows the sequence of the requests that come to a QP (§9.7.4).
// Nothing between two QPs loses or repeats a packet, and a requester resends only
// what was refused, so it never sees a request twice.
type Responder struct {
	// Start is the first PSN of the message in progress, or else Expected.
	Start, Expected PSN
	MSN             uint32 // messages completed
	// Offset is the bytes so far of the message in progress.
	Offset uint32

	open Traits // IsSend or IsWrite, within a message

	// Once a packet has been refused, the rest of that attempt are dropped.
	dropping bool
	from     QPN
	attempt  uint8
}

// Expect has the next request start at psn.
func (r *Responder) Expect(psn PSN) { r.Start, r.Expected, r.open, r.Offset = psn, psn, 0, 0 }

// Drops reports whether the packet follows one that was refused.
func (r *Responder) Drops(e *Envelope) bool {
	r.dropping = r.dropping && e.Attempt == r.attempt && e.SourceQP == r.from
	return r.dropping
}

// Refuse gives up the message in progress, which the requester may start again.
func (r *Responder) Refuse(e *Envelope) {
	r.Expect(r.Start)
	r.dropping, r.from, r.attempt = true, e.SourceQP, e.Attempt
}

// InMessage reports whether a message has begun and not ended.
func (r *Responder) InMessage() bool { return r.open != 0 }

// Check tells what makes a packet with the expected PSN an invalid request, if
// anything. own is the responder's path MTU, and theirs the requester's.
func (r *Responder) Check(p *Packet, own, theirs MTU) error {
	t, n := p.Opcode.Traits(), uint32(len(p.Payload))
	length := uint64(r.Offset) + uint64(n)
	if t.Has(IsRead) {
		length = uint64(p.Length)
	}
	switch {
	case t.Has(First) == r.InMessage() || r.InMessage() && !t.Has(r.open):
		return fmt.Errorf("%v is out of place", p.Opcode)
	case n > 0 && !t.Has(HasData) || !t.Has(Last) && (n == 0 || n%uint32(theirs.Bytes()) != 0):
		return fmt.Errorf("%v has a payload of %d bytes", p.Opcode, n)
	case length > 1<<31:
		return errors.New("the message is longer than 2 GiB")
	case own != theirs && length > uint64(min(own, theirs).Bytes()):
		return fmt.Errorf("the message is longer than %d bytes, and the path MTUs differ: the requester has %d and the responder %d",
			min(own, theirs).Bytes(), theirs.Bytes(), own.Bytes())
	}
	return nil
}

// Accept moves on past a packet that Check has passed.
func (r *Responder) Accept(p *Packet, mtu MTU) {
	t, n := p.Opcode.Traits(), uint32(len(p.Payload))
	if t.Has(IsRead) {
		n = p.Length
	}
	r.Expected = r.Expected.Add(mtu.Packets(n))
	if t.Has(Last) {
		r.Expect(r.Expected)
		r.MSN++
		return
	}
	r.open, r.Offset = t&(IsSend|IsWrite), r.Offset+n
}
