package rdmap

import (
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
)

// A Layer is the layer that found an error.
type Layer uint8

// The layers (RFC 5040 §4.8).
const (
	LayerRDMAP Layer = iota
	LayerDDP
	LayerMPA
)

// A Cause is what a Terminate reports, as layer<<12 | type<<8 | code.
type Cause uint16

// RDMAP's own causes (RFC 5040 figure 9). [CauseOf] gives those of DDP and MPA.
const (
	ErrCatastrophic Cause = 0x0000

	ErrInvalidSTag      Cause = 0x0100
	ErrBounds           Cause = 0x0101
	ErrAccess           Cause = 0x0102
	ErrForeignSTag      Cause = 0x0103
	ErrTOWrap           Cause = 0x0104
	ErrCannotInvalidate Cause = 0x0109
	ErrProtection       Cause = 0x01FF

	ErrVersion             Cause = 0x0205
	ErrOpcode              Cause = 0x0206
	ErrStream              Cause = 0x0207
	ErrGlobal              Cause = 0x0208
	ErrInvalidateOperation Cause = 0x0209
	ErrOperation           Cause = 0x02FF
)

var causeText = map[Cause]string{
	ErrInvalidSTag:         "a request had an invalid STag",
	ErrBounds:              "a request fell outside its buffer",
	ErrAccess:              "a buffer's access rights did not allow the operation",
	ErrForeignSTag:         "a request had an STag that is not of this connection",
	ErrTOWrap:              "a request's offset wrapped around",
	ErrCannotInvalidate:    "an STag could not be invalidated",
	ErrProtection:          "an unspecified protection error",
	ErrVersion:             "a message had the wrong RDMAP version",
	ErrOpcode:              "a message had an unexpected opcode",
	ErrStream:              "a message was fatal to this connection",
	ErrGlobal:              "a message was fatal to the whole device",
	ErrInvalidateOperation: "an STag could not be invalidated",
	ErrOperation:           "an unspecified operation error",
}

// CauseOf returns the cause for an error of this package, of ddp or of mpa, and
// ErrCatastrophic for any other.
func CauseOf(err error) Cause {
	if c, ok := errors.AsType[Cause](err); ok {
		return c
	}
	if e, ok := errors.AsType[ddp.Error](err); ok {
		return Cause(LayerDDP)<<12 | Cause(e)
	}
	if e, ok := errors.AsType[mpa.Error](err); ok {
		return Cause(LayerMPA)<<12 | Cause(e)
	}
	return ErrCatastrophic
}

// Layer is the layer that found the error.
func (c Cause) Layer() Layer { return Layer(c >> 12) }

// Type is the error type within the layer.
func (c Cause) Type() uint8 { return uint8(c>>8) & 0x0F }

// Code is the error code within the type.
func (c Cause) Code() uint8 { return uint8(c) }

// Protection reports whether an STag, its range or its rights were at fault.
func (c Cause) Protection() bool { return c.Layer() <= LayerDDP && c.Type() == 1 }

// words is empty for a cause that no RFC defines.
func (c Cause) words() string {
	switch low := c & 0x0FFF; {
	case c.Layer() == LayerRDMAP && c.Type() == 0: // any code will do
		return "the Terminate's sender had a local error"
	case c.Layer() == LayerDDP && ddp.Error(low).Defined():
		return ddp.Error(low).Error()
	case c.Layer() == LayerMPA && low >= Cause(mpa.ErrClosed) && low <= Cause(mpa.ErrRTR):
		return mpa.Error(low).Error()
	}
	return causeText[c]
}

// Error gives the cause in words.
func (c Cause) Error() string {
	if s := c.words(); s != "" {
		return s
	}
	return fmt.Sprintf("an error that no RFC defines, %d/%d/%d", c.Layer(), c.Type(), c.Code())
}

// swapped exchanges layer and type, as Linux siw does.
func (c Cause) swapped() Cause { return c&0x0F00<<4 | c&0xF000>>4 | c&0x00FF }
