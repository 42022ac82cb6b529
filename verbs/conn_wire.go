package verbs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// This file is the wire format that docs/conn.md describes. Numbers are big-endian.

const (
	trailerLen     = 32
	trailerVersion = 1
	// trailerMagic does not end in zero, so it can be found before RoCE's padding.
	trailerMagic = "iwfc"
)

// A role says which frame a trailer ends, so that a server which echoes private
// data is not taken for a Conn.
type role byte

const (
	roleRequest role = 'C'
	roleAccept  role = 'A'
	roleReject  role = 'R'
)

// A trailer follows the program's private data, and announces flow control:
//
//	token(8) address(8) rkey(4) maxMessage(4) interval(2) version(1) role(1) magic(4)
type trailer struct {
	token      uint64 // begins each control message to this side
	probe      Remote // a byte that the peer may Read, or zero
	maxMessage uint32
	interval   uint16 // messages between two markers, and half the window
}

// behind returns a copy of data that ends in the trailer.
func (t trailer) behind(data []byte, as role) []byte {
	b := binary.BigEndian.AppendUint64(slices.Clip(data), t.token)
	b = binary.BigEndian.AppendUint64(b, uint64(t.probe.Addr))
	b = binary.BigEndian.AppendUint32(b, uint32(t.probe.RKey))
	b = binary.BigEndian.AppendUint32(b, t.maxMessage)
	b = binary.BigEndian.AppendUint16(b, t.interval)
	return append(append(b, trailerVersion, byte(as)), trailerMagic...)
}

// cutTrailer splits private data. Without a trailer, all of it is the program's.
func cutTrailer(data []byte, as role) (program, trailer []byte) {
	unpadded := bytes.TrimRight(data, "\x00")
	n := len(unpadded) - trailerLen
	if n < 0 || !bytes.HasSuffix(unpadded, append([]byte{byte(as)}, trailerMagic...)) {
		return data, nil
	}
	if n > 0 {
		program = unpadded[:n:n]
	}
	return program, unpadded[n:]
}

func parseTrailer(b []byte) (trailer, error) {
	t := trailer{
		token:      binary.BigEndian.Uint64(b),
		probe:      Remote{Addr(binary.BigEndian.Uint64(b[8:])), RKey(binary.BigEndian.Uint32(b[16:]))},
		maxMessage: binary.BigEndian.Uint32(b[20:]),
		interval:   binary.BigEndian.Uint16(b[24:]),
	}
	switch version := b[26]; {
	case version != trailerVersion:
		return t, fmt.Errorf("%w: the peer's flow control is version %d, but ours is %d; set ConnConfig.Raw to do without",
			ErrProtocol, version, trailerVersion)
	case t.interval == 0:
		return t, fmt.Errorf("%w: the peer's flow control has room for no message", ErrProtocol)
	}
	return t, nil
}

// A control message is a Send of this length that begins with its receiver's token:
//
//	token(8) kind(1) count(7)
const controlLen = 16

type controlKind uint8

const (
	// controlMarker asks for an answer once all messages before it have been consumed.
	controlMarker controlKind = iota + 1
	// controlAnswer makes room for another interval of messages.
	controlAnswer
	// controlFinal says that its sender is closing, and counts the messages that it received.
	controlFinal
	controlKinds = iota
)

const countBits = 56

func putControl(b []byte, token uint64, kind controlKind, count uint64) {
	binary.BigEndian.PutUint64(b, token)
	binary.BigEndian.PutUint64(b[8:], uint64(kind)<<countBits|count)
}

func parseControl(msg []byte, token uint64) (kind controlKind, count uint64, ok bool) {
	if len(msg) != controlLen || binary.BigEndian.Uint64(msg) != token {
		return 0, 0, false
	}
	return controlKind(msg[8]), binary.BigEndian.Uint64(msg[8:]) & (1<<countBits - 1), true
}
