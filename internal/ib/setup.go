package ib

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A Setup is the private data of the MPA Request and Reply that open a stream between
// two emulated devices, in big-endian order. A Reply that rejects has it too.
type Setup struct {
	Purpose    Purpose
	InfiniBand bool // the fabric is that, not RoCE

	// Device tells the sender from every other device.
	Device uint64
	// Keep is the answer of the device with the lower number to whether a stream of
	// ShareStream is the one to use. If that is the initiator, it sends one more Request.
	Keep bool

	// These are of a Connect: what rdma_cm's REQ and REP say of the sender's QP.
	Service                   Service
	QPN                       QPN
	PSN                       PSN // the first that it expects
	QKey                      uint32
	MTU                       MTU
	IRD, ORD                  uint8
	RetryCount, RNRRetryCount uint8
	// Confirms says that the initiator's QP is not ready until it has sent Ready.
	Confirms bool
}

// Purpose is what a stream is for.
type Purpose uint8

// The purposes.
const (
	// ShareStream is for all the QPs that two devices connect by number.
	ShareStream Purpose = iota + 1
	// Connect is for one connection of rdma_cm. The program's private data follows.
	Connect
	// Mismatch rejects a Request of another fabric or purpose. The reason follows.
	Mismatch
	// Declined rejects a Connect as if nobody listened.
	Declined
)

// Append appends the setup, and then rest.
func (s *Setup) Append(b, rest []byte) []byte {
	b, _ = binary.Append(b, binary.BigEndian, s) // its size is fixed
	return append(b, rest...)
}

// ParseSetup reads a setup, and returns what follows it.
func ParseSetup(b []byte) (s Setup, rest []byte, err error) {
	n, err := binary.Decode(b, binary.BigEndian, &s)
	switch {
	case err != nil:
		return s, nil, fmt.Errorf("its setup has only %d bytes", len(b))
	case s.Purpose < ShareStream || s.Purpose > Declined:
		return s, nil, fmt.Errorf("its setup has the unknown purpose %d", s.Purpose)
	case s.QPN > MulticastQPN || s.PSN > MaxPSN || s.MTU > MTU4096 || max(s.RetryCount, s.RNRRetryCount) > MaxRetries:
		return s, nil, errors.New("its setup has a number that is out of range")
	}
	return s, b[n:], nil
}
