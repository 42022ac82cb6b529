package verbs

import "fmt"

// A SendWR is a work request for the send queue. With only SGL set it is a
// signaled Send.
type SendWR struct {
	ID    uint64 // returned in the completion
	Op    Opcode
	Flags SendFlags
	// SGL is the data of a Send or Write, the sink of a Read, or the 8 bytes that
	// get an atomic's old value, in host order.
	SGL        []SGE
	Remote     Remote // Write, Read and atomics
	Imm        uint64 // OpWriteImm and OpSendImm; above 32 bits it needs FeatureImm64
	Invalidate RKey   // the peer's key for OpSendInvalidate, ours for OpLocalInvalidate
	Atomic     Atomic
	Bind       Bind // OpBindMW
	Dest       Dest // on a UD QP
}

// A RecvWR is a work request for a receive queue.
type RecvWR struct {
	ID  uint64
	SGL []SGE
}

// Atomic holds the operands of an atomic on an aligned 64-bit word. Only the
// masked opcodes use the masks (RFC 7306 §5.1).
type Atomic struct {
	Add     uint64
	AddMask uint64 // each set bit is the top of a field, whose carry is dropped

	Compare, CompareMask uint64
	Swap, SwapMask       uint64
}

// Bind says what OpBindMW grants. The window must not be bound already.
type Bind struct {
	MW             MW
	MR             MR // needs WindowBind, and LocalWrite if the window lets the peer write
	Offset, Length int
	Access         Access // remote rights only
}

// Opcode is the kind of a work request or completion.
type Opcode uint8

// The opcodes. OpRecv and OpRecvImm appear only in completions.
const (
	OpSend           Opcode = iota
	OpSendInvalidate        // a Send that also revokes one of the peer's keys
	OpWrite
	OpWriteImm // a Write that also consumes a receive and delivers Imm
	OpRead
	OpFetchAdd
	OpCmpSwap
	OpMaskedFetchAdd
	OpMaskedCmpSwap
	OpLocalInvalidate
	OpBindMW
	OpRecv
	OpRecvImm // the receive consumed by a peer's OpWriteImm; its buffer is untouched
	OpSendImm // a Send that also delivers Imm; it is received as OpRecv with HasImm set
)

func (op Opcode) String() string {
	return enumName("Opcode", op, "Send", "Send with Invalidate", "Write", "Write with immediate", "Read", "FetchAdd",
		"CmpSwap", "masked FetchAdd", "masked CmpSwap", "local invalidate", "bind", "receive", "receive with immediate",
		"Send with immediate")
}

// SendFlags modify a [SendWR].
type SendFlags uint8

// The send flags.
const (
	Unsignaled SendFlags = 1 << iota // no completion on success
	Inline                           // copy a Send's or Write's data during the post; its keys are unused
	Solicited                        // the receive that this consumes fires NotifySolicited
	Fence                            // on any opcode: start only when earlier Reads and atomics have completed
)

func (f SendFlags) String() string {
	return flagNames(f, "Unsignaled", "Inline", "Solicited", "Fence")
}

// A Completion is the outcome of a work request. If Status is not StatusOK,
// only ID, QP, Status and Cause are valid.
type Completion struct {
	ID     uint64
	QP     QP
	Status Status
	Op     Opcode
	// HasImm is set when the message received had immediate data.
	HasImm bool
	// Invalidated is set when the message received revoked the key InvalidatedKey.
	Invalidated    bool
	InvalidatedKey RKey
	// Length is the bytes received, Read, or for OpRecvImm written by the peer. For
	// a datagram it counts the GRHLen bytes before the data.
	Length uint32
	// Source is the sender of a datagram.
	Source Source
	Imm    uint64
	// Cause is why a request failed on a QP that can be reset, and whose Err may
	// therefore tell no longer. Err includes it.
	Cause error
}

// Err is nil for a successful completion, and otherwise a [*CompletionError].
func (c *Completion) Err() error {
	if c.Status == StatusOK {
		return nil
	}
	e := &CompletionError{ID: c.ID, Status: c.Status, Cause: c.Cause}
	if e.Cause == nil && c.QP != nil {
		e.Cause = c.QP.Err()
	}
	return e
}

// A CompletionError is a failed work request.
type CompletionError struct {
	ID     uint64
	Status Status
	Cause  error // what ended the QP
}

func (e *CompletionError) Error() string {
	if e.Cause == nil {
		return fmt.Sprintf("work request %d: %v", e.ID, e.Status)
	}
	return fmt.Sprintf("work request %d: %v: %v", e.ID, e.Status, e.Cause)
}

func (e *CompletionError) Unwrap() error { return e.Cause }

// Status is how a work request ended.
type Status uint8

// The statuses.
const (
	StatusOK              Status = iota
	StatusFlushed                // the QP ended before the request ran to its end
	StatusLocalLength            // the message was longer than the receive
	StatusLocalProtection        // a bad local key, range or access right
	StatusLocalOperation
	StatusBindError
	StatusBadResponse
	StatusRemoteAccess // the peer refused the key, range or right
	StatusRemoteInvalidRequest
	StatusRemoteOperation
	StatusRetryExceeded    // RoCE and InfiniBand: the peer did not answer
	StatusRNRRetryExceeded // RoCE and InfiniBand: the peer had no receive
	StatusGeneralError
)

func (s Status) String() string {
	return enumName("Status", s, "success", "flushed", "local length error", "local protection error",
		"local operation error", "window bind error", "bad response", "remote access error", "remote invalid request",
		"remote operation error", "retries exceeded", "receiver-not-ready retries exceeded", "general error")
}
