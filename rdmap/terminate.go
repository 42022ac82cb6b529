package rdmap

import (
	"encoding/binary"
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
)

// A Terminate message (RFC 5040 §4.8):
//
//	layer and type(1) code(1) M D R(1) reserved(1) [segment length(2) DDP header] [Read Request]
const (
	terminateControlLen = 4
	// maxTerminateLen is generous: peers differ on what they echo.
	maxTerminateLen = 256

	flagM, flagD, flagR = 0x80, 0x40, 0x20
	// Linux siw on a little-endian host has the same flags from the other end.
	siwM, siwD, siwR = 0x01, 0x02, 0x04
)

// A Terminate is the last message of a stream, and says what was wrong.
type Terminate struct {
	Cause Cause

	// Header and Length are those of the DDP segment at fault.
	HasHeader bool
	Header    ddp.Header
	HasLength bool
	Length    uint16
	// Request is the Read Request at fault, advanced past what was served.
	HasRequest bool
	Request    ReadRequest

	// Control and SIW are set by ParseTerminate: the first four bytes as they
	// came, and whether they were in the layout of Linux siw, which swaps layer and
	// type and gives only the payload's length.
	Control [terminateControlLen]byte
	SIW     bool
}

// Append appends the payload to b, in the RFC's layout.
func (t *Terminate) Append(b []byte) []byte {
	var flags byte
	if t.HasHeader {
		flags |= flagD
		if t.HasLength {
			flags |= flagM
		}
	}
	if t.HasRequest {
		flags |= flagR
	}
	b = append(binary.BigEndian.AppendUint16(b, uint16(t.Cause)), flags, 0)
	if t.HasHeader {
		b = t.Header.Append(binary.BigEndian.AppendUint16(b, t.Length))
	}
	if t.HasRequest {
		b = t.Request.Append(b)
	}
	return b
}

// AppendSegment appends the whole DDP segment. A stream has at most one.
func (t *Terminate) AppendSegment(b []byte) []byte {
	h := OpTerminate.Header()
	h.Last, h.MSN = true, 1
	return t.Append(h.Append(b))
}

// ParseTerminate parses the payload of a Terminate in either layout. Headers
// that are announced but missing are no error, as the RFC is of two minds on some.
func ParseTerminate(b []byte) (Terminate, error) {
	if len(b) < terminateControlLen {
		return Terminate{}, errLength(OpTerminate, b, terminateControlLen)
	}
	t := Terminate{Cause: Cause(binary.BigEndian.Uint16(b)), Control: [terminateControlLen]byte(b)}
	flags, rest := b[2], b[terminateControlLen:]
	m, d, r := flags&flagM != 0, flags&flagD != 0, flags&flagR != 0
	if !m && !d && !r {
		m, d, r = flags&siwM != 0, flags&siwD != 0, flags&siwR != 0
		// With no flag to go by, take the only reading that is a defined cause.
		t.SIW = m || d || r || t.Cause.words() == "" && t.Cause.swapped().words() != ""
	}
	if t.SIW {
		t.Cause = t.Cause.swapped()
	}
	if d && len(rest) >= 2 {
		after, err := t.Header.Parse(rest[2:])
		if err != nil {
			t.Header = ddp.Header{}
			return t, nil
		}
		t.HasHeader, t.HasLength, t.Length, rest = true, m, binary.BigEndian.Uint16(rest), after
	}
	if r && len(rest) >= readRequestLen {
		t.Request, _ = ParseReadRequest(rest[:readRequestLen]) // the length is right
		t.HasRequest = true
	}
	return t, nil
}

// String gives the cause in words, and the message at fault if that is known.
func (t *Terminate) String() string {
	s := t.Cause.Error()
	if t.HasHeader {
		op, _ := Classify(&t.Header) // a bad opcode is worth naming too
		switch {
		case t.HasRequest:
			s += fmt.Sprintf(": %v for %d bytes at %#x, STag %#x", op, t.Request.Size, t.Request.SourceTO, t.Request.SourceSTag)
		case t.Header.Tagged:
			s += fmt.Sprintf(": %v at %#x, STag %#x", op, t.Header.TO, t.Header.STag)
		default:
			s += fmt.Sprintf(": %v with MSN %d", op, t.Header.MSN)
		}
	}
	if other := t.Cause.swapped(); t.Control != [terminateControlLen]byte{} && t.Control[2] == 0 && !t.SIW &&
		t.Cause.Layer() == LayerMPA && other.words() != "" {
		s += fmt.Sprintf(" (or, if the peer is Linux siw, %v)", other)
	}
	return s
}

// A Fault is an error in what the peer sent, with the Terminate that answers it.
type Fault struct {
	Terminate Terminate
	Reason    string
}

func (f *Fault) Error() string { return f.Reason }

// Unwrap returns the Terminate's cause.
func (f *Fault) Unwrap() error { return f.Terminate.Cause }
