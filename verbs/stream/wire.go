package stream

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/verbs"
)

// This file is the wire format that docs/stream.md describes. Numbers are big-endian.

// ErrProtocol means that the peer is not a stream, or that one side broke the wire format.
var ErrProtocol = errors.New("stream protocol error")

func protocolError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

const (
	magic    = "iwst"
	version  = 1
	termsLen = 22
)

// A role tells a request from its answer, so that an echo is not taken for one.
type role byte

const (
	roleClient role = 'C'
	roleServer role = 'S'
)

// terms are one side's private data:
//
//	magic(4) version(1) role(1) window(4) address(8) rkey(4)
type terms struct {
	window uint32
	ring   verbs.Remote // window bytes that the peer may Write and Read
}

func (t terms) encode(as role) []byte {
	b := append([]byte(magic), version, byte(as))
	b = binary.BigEndian.AppendUint32(b, t.window)
	b = binary.BigEndian.AppendUint64(b, uint64(t.ring.Addr))
	return binary.BigEndian.AppendUint32(b, uint32(t.ring.RKey))
}

// parseTerms ignores what follows the terms, which on RoCE is padding.
func parseTerms(b []byte, as role) (t terms, err error) {
	switch {
	case len(b) <= len(magic) || string(b[:len(magic)]) != magic:
		return t, protocolError("the private data is not that of package stream, which both ends must use")
	case b[4] != version:
		return t, protocolError("version %d is not supported, only %d", b[4], version)
	case len(b) < termsLen:
		return t, protocolError("the private data is cut short, at %d of %d bytes", len(b), termsLen)
	case role(b[5]) != as:
		return t, protocolError("the private data has the wrong role, %+q for %q", b[5], as)
	}
	t.window = binary.BigEndian.Uint32(b[6:])
	t.ring = verbs.Remote{Addr: verbs.Addr(binary.BigEndian.Uint64(b[10:])), RKey: verbs.RKey(binary.BigEndian.Uint32(b[18:]))}
	if t.window < MinWindow || t.window > MaxWindow {
		return t, protocolError("a window of %d bytes is outside %d to %d", t.window, MinWindow, MaxWindow)
	}
	return t, nil
}

type kind uint8

const (
	kindHello kind = iota + 1 // each side's first message, the client's before the server's
	kindData                  // the only kind that needs credit
	kindAck
	kindFin   // no more bytes follow
	kindClose // that, and none will be read
	kindAbort // the peer broke the protocol; the payload says how
)

const (
	headerLen  = 24
	messageLen = 128
	maxPayload = messageLen - headerLen

	// dataCredits is how many data messages may await the peer's polling.
	dataCredits = 32
	// An ack is due when one part in so many of the window or of the credits is
	// free and the peer has not been told.
	windowParts, creditParts = 4, 2
	// receives are enough even while the program calls nothing. Each is posted
	// again as soon as it is polled, before its message has any effect. The peer
	// sends a hello, a fin, and a close or an abort once each, and
	// credit.Receiver.Owes bounds its acks.
	receives = dataCredits + windowParts + creditParts + 3
)

// A message is a Send. Its counts are totals since the connection began:
//
//	kind(1) polled(7) written(8) read(8) payload
type message struct {
	kind    kind
	polled  uint64 // the peer's data messages whose receives have been posted again
	written uint64 // bytes that are in the peer's ring, or in the payload
	read    uint64 // the peer's bytes that have left our ring
	payload []byte // in a data message, the last of the written bytes
}

const polledBits = 56

// encode puts m in b, which has room for messageLen bytes.
func (m *message) encode(b []byte) []byte {
	binary.BigEndian.PutUint64(b, uint64(m.kind)<<polledBits|m.polled)
	binary.BigEndian.PutUint64(b[8:], m.written)
	binary.BigEndian.PutUint64(b[16:], m.read)
	return b[:headerLen+copy(b[headerLen:], m.payload)]
}

func parseMessage(b []byte) (message, error) {
	if len(b) < headerLen {
		return message{}, protocolError("a message of %d bytes, where the header alone has %d", len(b), headerLen)
	}
	m := message{
		kind:    kind(b[0]),
		polled:  binary.BigEndian.Uint64(b) & (1<<polledBits - 1),
		written: binary.BigEndian.Uint64(b[8:]),
		read:    binary.BigEndian.Uint64(b[16:]),
		payload: b[headerLen:],
	}
	switch {
	case m.kind < kindHello || m.kind > kindAbort:
		return m, protocolError("a message of unknown kind %d", m.kind)
	case len(m.payload) > 0 && m.kind != kindData && m.kind != kindAbort:
		return m, protocolError("a payload in a message of kind %d", m.kind)
	}
	return m, nil
}
