package rdmap

import (
	"fmt"

	"github.com/goiwarp/iwarp/ddp"
)

// Version is the only RDMAP version that RFC 5040 defines.
const Version = 1

// An Opcode is the kind of a message (RFC 5040 §4.3, RFC 7306 §4.1).
type Opcode uint8

// The opcodes. SE is Solicited Event.
const (
	OpWrite Opcode = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSE
	OpSendSEInvalidate
	OpTerminate
	OpImmediate
	OpImmediateSE
	OpAtomicRequest
	OpAtomicResponse
)

// The untagged queues.
const (
	QueueSend ddp.QN = iota
	QueueRequest
	QueueTerminate
	QueueAtomicResponse

	numQueues
)

var opcodes = [16]struct {
	name   string
	tagged bool
	queue  ddp.QN
}{
	OpWrite:            {name: "Write", tagged: true},
	OpReadRequest:      {name: "Read Request", queue: QueueRequest},
	OpReadResponse:     {name: "Read Response", tagged: true},
	OpSend:             {name: "Send"},
	OpSendInvalidate:   {name: "Send with Invalidate"},
	OpSendSE:           {name: "Send with Solicited Event"},
	OpSendSEInvalidate: {name: "Send with Solicited Event and Invalidate"},
	OpTerminate:        {name: "Terminate", queue: QueueTerminate},
	OpImmediate:        {name: "Immediate Data"},
	OpImmediateSE:      {name: "Immediate Data with Solicited Event"},
	OpAtomicRequest:    {name: "Atomic Request", queue: QueueRequest},
	OpAtomicResponse:   {name: "Atomic Response", queue: QueueAtomicResponse},
}

func (op Opcode) String() string {
	if op > OpAtomicResponse {
		return fmt.Sprintf("opcode %d", uint8(op))
	}
	return opcodes[op].name
}

// IsSend reports whether op is one of the four kinds of Send.
func (op Opcode) IsSend() bool { return op >= OpSend && op <= OpSendSEInvalidate }

// IsImmediate reports whether op is one of the two kinds of Immediate Data.
func (op Opcode) IsImmediate() bool { return op == OpImmediate || op == OpImmediateSE }

// Solicited reports whether op asks for a Solicited Event.
func (op Opcode) Solicited() bool {
	return op == OpSendSE || op == OpSendSEInvalidate || op == OpImmediateSE
}

// Invalidates reports whether op revokes the STag in the header's ULPData.
func (op Opcode) Invalidates() bool { return op == OpSendInvalidate || op == OpSendSEInvalidate }

// Header returns the DDP header for op, with its versions, model and queue set.
func (op Opcode) Header() ddp.Header {
	op &= 0x0F
	return ddp.Header{Version: ddp.Version, ULP: Version<<6 | uint8(op), Tagged: opcodes[op].tagged, QN: opcodes[op].queue}
}

// Classify returns the opcode in a DDP header. The error is ErrVersion, or
// ErrOpcode for one that is undefined or in the wrong model or queue
// (RFC 5040 §7.2).
func Classify(h *ddp.Header) (Opcode, error) {
	op := Opcode(h.ULP & 0x0F)
	switch want := &opcodes[op]; {
	case h.ULP>>6 != Version:
		return op, ErrVersion
	case op > OpAtomicResponse || h.Tagged != want.tagged || !h.Tagged && h.QN != want.queue:
		return op, ErrOpcode
	}
	return op, nil
}
