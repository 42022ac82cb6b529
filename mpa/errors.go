package mpa

import "fmt"

// An Error is an MPA error that a Terminate can report. Its value is its code
// (RFC 5044 §8, RFC 6581 §8).
type Error uint8

// The errors.
const (
	ErrClosed Error = iota + 1
	ErrCRC
	ErrMarker
	ErrSetup
	ErrCatastrophic
	ErrIRD
	ErrRTR
)

var errorText = [...]string{
	ErrClosed:       "the TCP connection was closed or lost",
	ErrCRC:          "an FPDU had a bad CRC",
	ErrMarker:       "a marker did not point to its FPDU",
	ErrSetup:        "an MPA Request or Reply was invalid",
	ErrCatastrophic: "MPA setup failed locally",
	ErrIRD:          "the initiator's IRD cannot cover the responder's ORD",
	ErrRTR:          "the two sides have no RTR kind in common",
}

func (e Error) Error() string {
	if e < ErrClosed || e > ErrRTR {
		return fmt.Sprintf("MPA error %d", uint8(e))
	}
	return errorText[e]
}
