package main

import (
	"encoding/binary"
	"errors"

	"github.com/goiwarp/iwarp/verbs"
)

// A client Sends a request, and the server Sends a reply. Values travel in
// neither: each message says where one is, and the other side Reads it.

const (
	maxKey   = 250
	maxValue = 1 << 20
)

// The kinds of request, and then of reply.
const (
	kindGet uint8 = iota + 1
	kindPut
	kindOK
	kindNotFound
	kindFull
)

// A header starts each message. In a request, the key follows it.
type header struct {
	Kind   uint8
	Value  verbs.Remote
	Length uint32
}

func (h header) encode(key string) []byte {
	msg, _ := binary.Append(nil, binary.BigEndian, h) // a header has a fixed size
	return append(msg, key...)
}

func decode(msg []byte) (h header, key string, err error) {
	n, err := binary.Decode(msg, binary.BigEndian, &h)
	if err != nil || h.Length > maxValue || len(msg)-n > maxKey {
		return h, "", errors.New("malformed message")
	}
	return h, string(msg[n:]), nil
}

// read describes the Read of a message's value into mr.
func (h header) read(mr verbs.MR) verbs.SendWR {
	sink := verbs.SGE{Buf: mr.Bytes()[:h.Length], LKey: mr.LKey()}
	return verbs.SendWR{Op: verbs.OpRead, SGL: []verbs.SGE{sink}, Remote: h.Value}
}
