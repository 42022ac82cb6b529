package mpa

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A setup frame (RFC 5044 §7.1.1, RFC 6581 §6 and §9):
//
//	key(16) flags(1) revision(1) length(2) [A B IRD(14 bits)] [C D ORD(14 bits)] private data
const (
	// FrameHeaderLen is the part of a setup frame that gives its length.
	FrameHeaderLen = 20
	// MaxPrivateData is the limit on private data, the enhanced word included.
	MaxPrivateData = 512

	requestKey = "MPA ID Req Frame"
	replyKey   = "MPA ID Rep Frame"

	flagMarkers  = 0x80
	flagCRC      = 0x40
	flagReject   = 0x20
	flagEnhanced = 0x10

	enhancedLen = 4
	highFlag    = 0x8000 // A beside the IRD, C beside the ORD
	lowFlag     = 0x4000 // B and D
)

// ErrFrame is wrapped by every error about a malformed or unusable setup frame.
var ErrFrame = errors.New("bad MPA setup frame")

// A Depth is an IRD or ORD in the enhanced word.
type Depth uint16

// NotNegotiated leaves a depth to the applications (RFC 6581 §9.1).
const NotNegotiated Depth = 0x3FFF

// RTR is a set of kinds of ready-to-receive message (RFC 6581 §9.2).
type RTR uint8

// The kinds: a zero-length Send, RDMA Write or RDMA Read.
const (
	RTRSend RTR = 1 << iota
	RTRWrite
	RTRRead

	anyRTR = RTRSend | RTRWrite | RTRRead
)

// String gives the kinds joined by "+", and is empty for none.
func (r RTR) String() string {
	var kinds []string
	for i, name := range []string{"send", "write", "read"} {
		if r&(1<<i) != 0 {
			kinds = append(kinds, name)
		}
	}
	return strings.Join(kinds, "+")
}

// A Frame is an MPA Request or Reply.
type Frame struct {
	Reply    bool
	Markers  bool // M: its sender wants to receive markers
	CRC      bool // C
	Reject   bool // R, in a Reply
	Revision uint8

	// Enhanced is S. The four fields after it exist only if it is set.
	Enhanced   bool
	PeerToPeer bool // A
	RTR        RTR  // B, C and D; zero without PeerToPeer
	IRD, ORD   Depth

	PrivateData []byte // without the enhanced word
}

func bit[T uint8 | uint16 | RTR](set bool, mask T) T {
	if set {
		return mask
	}
	return 0
}

// Append appends the frame to b.
func (f *Frame) Append(b []byte) ([]byte, error) {
	n := len(f.PrivateData)
	if f.Enhanced {
		n += enhancedLen
		if f.IRD > NotNegotiated || f.ORD > NotNegotiated {
			return b, fmt.Errorf("%w: IRD %d and ORD %d must each fit 14 bits", ErrFrame, f.IRD, f.ORD)
		}
	}
	if n > MaxPrivateData {
		return b, errTooLong(n)
	}
	key := requestKey
	if f.Reply {
		key = replyKey
	}
	flags := bit[uint8](f.Markers, flagMarkers) | bit[uint8](f.CRC, flagCRC) |
		bit[uint8](f.Reject, flagReject) | bit[uint8](f.Enhanced, flagEnhanced)
	b = append(append(b, key...), flags, f.Revision)
	b = binary.BigEndian.AppendUint16(b, uint16(n))
	if f.Enhanced {
		b = binary.BigEndian.AppendUint16(b,
			bit[uint16](f.PeerToPeer, highFlag)|bit[uint16](f.RTR&RTRSend != 0, lowFlag)|uint16(f.IRD))
		b = binary.BigEndian.AppendUint16(b,
			bit[uint16](f.RTR&RTRWrite != 0, highFlag)|bit[uint16](f.RTR&RTRRead != 0, lowFlag)|uint16(f.ORD))
	}
	return append(b, f.PrivateData...), nil
}

func errTooLong(n int) error {
	return fmt.Errorf("%w: %d bytes of private data, but MPA allows %d", ErrFrame, n, MaxPrivateData)
}

// ParseFrame parses the frame that b starts with, and returns its length. If b
// is only the start of a frame, the error is [io.ErrUnexpectedEOF] and n is how
// long b must be to learn more. A wrong key shows from its first wrong byte.
func ParseFrame(b []byte) (f Frame, n int, err error) {
	key := b[:min(len(b), len(requestKey))]
	if !bytes.HasPrefix([]byte(requestKey), key) && !bytes.HasPrefix([]byte(replyKey), key) {
		return f, 0, fmt.Errorf("%w: it starts with %+q, not with the MPA key", ErrFrame, key)
	}
	if len(b) < FrameHeaderLen {
		return f, FrameHeaderLen, io.ErrUnexpectedEOF
	}
	flags, length := b[16], int(binary.BigEndian.Uint16(b[18:]))
	f = Frame{
		Reply:    string(key) == replyKey,
		Markers:  flags&flagMarkers != 0,
		CRC:      flags&flagCRC != 0,
		Revision: b[17],
		// Before revision 2, S is a reserved bit.
		Enhanced: flags&flagEnhanced != 0 && b[17] >= 2,
	}
	f.Reject = f.Reply && flags&flagReject != 0
	n = FrameHeaderLen + length
	switch {
	case length > MaxPrivateData:
		return f, 0, errTooLong(length)
	case f.Enhanced && length < enhancedLen:
		return f, 0, fmt.Errorf("%w: S is set, but %d bytes of private data cannot hold IRD and ORD", ErrFrame, length)
	case len(b) < n:
		return f, n, io.ErrUnexpectedEOF
	}
	f.PrivateData = b[FrameHeaderLen:n:n]
	if f.Enhanced {
		first, second := binary.BigEndian.Uint16(f.PrivateData), binary.BigEndian.Uint16(f.PrivateData[2:])
		f.PrivateData = f.PrivateData[enhancedLen:]
		f.IRD, f.ORD = Depth(first)&NotNegotiated, Depth(second)&NotNegotiated
		if f.PeerToPeer = first&highFlag != 0; f.PeerToPeer {
			f.RTR = bit(first&lowFlag != 0, RTRSend) | bit(second&highFlag != 0, RTRWrite) | bit(second&lowFlag != 0, RTRRead)
		}
	}
	return f, n, nil
}
