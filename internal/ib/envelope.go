package ib

import (
	"encoding/binary"
	"fmt"
)

// The emulator carries packets in MPA's FPDUs. Each ULPDU is
//
//	flags(1) MTU(1) attempt(1) refusal(1) service level(1) source QP(3) GRH(40) packet
//
// TCP loses nothing, so a packet may hold many MTUs of a message, and counts for as
// many PSNs. A NAK's payload is its reason in words. The GRH's length is not used.
const (
	EnvelopeLen = 8 + GRHLen
	// MaxPayload is the most that one such packet carries. Every MTU divides it.
	MaxPayload = 15 * 4096

	// Revision stands in the MPA setup frames of such a stream, so that no iWARP
	// peer takes it for its own.
	Revision = 0xB1

	flagGlobal     = 1
	flagNoRNRRetry = 2
	offsetAttempt  = 2
)

// An Envelope is what goes with a packet between two emulated devices.
type Envelope struct {
	GRH
	SourceQP     QPN
	MTU          MTU // the sender's
	ServiceLevel uint8
	// Attempt changes each time that a requester goes back to resend. A response
	// repeats it, so that the refusal of an earlier attempt can be told.
	Attempt uint8
	// Refusal, if not 0, makes an Acknowledge stand for the silence of real hardware.
	Refusal Refusal
	// Global is unset within an InfiniBand subnet, where a packet has no GRH.
	Global bool
	// NoRNRRetry says that a missing receive is fatal to the requester.
	NoRNRRetry bool
}

// A Refusal is why a request was dropped with no answer.
type Refusal uint8

// The refusals.
const (
	// RefusedForNow is of a QP that may yet be connected to the requester.
	RefusedForNow Refusal = iota + 1
	RefusedForGood
	// Disconnected is no refusal, but rdma_cm's disconnect request. It has a reason
	// only if its sender failed.
	Disconnected
	// Ready is none either, but rdma_cm's ready-to-use. See [Setup.Confirms].
	Ready
)

// Encode gives the envelope as it goes on the wire.
func (e *Envelope) Encode() (b EncodedEnvelope) {
	if e.Global {
		b[0] |= flagGlobal
	}
	if e.NoRNRRetry {
		b[0] |= flagNoRNRRetry
	}
	b[1], b[offsetAttempt], b[3] = byte(e.MTU), e.Attempt, byte(e.Refusal)
	binary.BigEndian.PutUint32(b[4:], uint32(e.ServiceLevel)<<24|uint32(e.SourceQP))
	e.Append(b[:8], 0)
	return b
}

// An EncodedEnvelope is ready to be sent with any number of packets.
type EncodedEnvelope [EnvelopeLen]byte

// SetAttempt changes that field.
func (b *EncodedEnvelope) SetAttempt(n uint8) { b[offsetAttempt] = n }

// Parse reads a ULPDU into e and p.
func (e *Envelope) Parse(ulpdu []byte, p *Packet) error {
	if len(ulpdu) < EnvelopeLen {
		return fmt.Errorf("%w: %d bytes are too few for its envelope", ErrPacket, len(ulpdu))
	}
	b := (*EncodedEnvelope)(ulpdu)
	e.Global, e.NoRNRRetry = b[0]&flagGlobal != 0, b[0]&flagNoRNRRetry != 0
	e.MTU, e.Attempt, e.Refusal, e.ServiceLevel = MTU(b[1]), b[offsetAttempt], Refusal(b[3]), b[4]&0x0F
	e.SourceQP = QPN(binary.BigEndian.Uint32(b[4:]) & mask24)
	e.parse((*[GRHLen]byte)(b[8:]))
	if !e.MTU.Valid() || e.Refusal > Ready {
		return fmt.Errorf("%w: its envelope has MTU code %d and refusal %d", ErrPacket, e.MTU, e.Refusal)
	}
	return p.Parse(ulpdu[EnvelopeLen:])
}
