package verbs

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"syscall"
)

// Errors from both backends wrap these; test with [errors.Is]. What a device
// lacks wraps [errors.ErrUnsupported]. Failures to listen or connect wrap the
// usual errno, such as [syscall.EADDRINUSE] or [syscall.ECONNREFUSED], on every
// system.
var (
	// ErrClosed means that the object was closed. It matches [net.ErrClosed].
	ErrClosed error = &sentinel{"closed", net.ErrClosed}
	// ErrBusy means that another object still uses this one. It matches EBUSY.
	ErrBusy error = &sentinel{"in use", syscall.EBUSY}
	// ErrInvalid means a bad argument, or a call at the wrong time. It matches EINVAL.
	ErrInvalid error = &sentinel{"invalid argument", syscall.EINVAL}
	// ErrQueueFull means that a queue has no free slot. It matches ENOMEM.
	ErrQueueFull error = &sentinel{"queue full", syscall.ENOMEM}
	// ErrOverrun means that a CQ lost a completion and is unusable. It matches EOVERFLOW.
	ErrOverrun error = &sentinel{"completion queue overrun", syscall.EOVERFLOW}
	// ErrDisconnected means that either side closed the connection in good order.
	ErrDisconnected = errors.New("disconnected")
	// ErrConnectionLost means a reset, a time-out, or a close in mid-message.
	ErrConnectionLost = errors.New("connection lost")
	// ErrUndelivered means that a connection has ended, and that data whose sending
	// had succeeded may not have reached the peer.
	ErrUndelivered = errors.New("sent data may not have arrived")
	// ErrProtocol means that the peer's setup was not iWARP that we can use.
	ErrProtocol = errors.New("iWARP setup failed")
)

type sentinel struct {
	text string
	like error
}

func (e *sentinel) Error() string { return e.text }
func (e *sentinel) Unwrap() error { return e.like }

// A RejectError is a connection request that the peer's application refused.
type RejectError struct {
	Peer Peer
}

func (e *RejectError) Error() string {
	if len(e.Peer.PrivateData) == 0 {
		return "the peer rejected the connection"
	}
	// RoCE and InfiniBand pad the data, and a long run of zeros is better counted than shown.
	const shown = 8
	data := bytes.TrimRight(e.Peer.PrivateData, "\x00")
	if zeros := len(e.Peer.PrivateData) - len(data); zeros > shown {
		return fmt.Sprintf("the peer rejected the connection, with private data %+q and %d zero bytes", data, zeros)
	}
	return fmt.Sprintf("the peer rejected the connection, with private data %+q", e.Peer.PrivateData)
}

// A TerminateError is an iWARP Terminate message that ended a connection
// (RFC 5040 §4.8). Only the emulator gives one: libibverbs does not tell.
type TerminateError struct {
	Layer  TerminateLayer
	Type   uint8
	Code   uint8
	Remote bool   // the peer sent it
	Reason string // the cause in words
}

func (e *TerminateError) Error() string {
	side := "sent"
	if e.Remote {
		side = "received"
	}
	return fmt.Sprintf("%s (%s %v Terminate %d/%d/%d)", e.Reason, side, e.Layer, uint8(e.Layer), e.Type, e.Code)
}

// TerminateLayer is the layer that found the error.
type TerminateLayer uint8

// The layers, with their numbers on the wire.
const (
	LayerRDMAP TerminateLayer = iota
	LayerDDP
	LayerMPA
)

func (l TerminateLayer) String() string {
	return enumName("TerminateLayer", l, "RDMAP", "DDP", "MPA")
}
