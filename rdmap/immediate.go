package rdmap

import (
	"encoding/binary"
	"math/bits"
)

// immediateLen is the length of Immediate Data (RFC 7306 §6.2).
const immediateLen = 8

// AppendImmediate appends v to b as Immediate Data. The RFC does not say where
// the 32-bit value of verbs goes. Chelsio's driver puts it first, so the low
// half of v leads, and each half is big-endian.
func AppendImmediate(b []byte, v uint64) []byte {
	return binary.BigEndian.AppendUint64(b, bits.RotateLeft64(v, 32))
}

// ParseImmediate is the reverse of [AppendImmediate].
func ParseImmediate(b []byte) (uint64, error) {
	if len(b) != immediateLen {
		return 0, errLength(OpImmediate, b, immediateLen)
	}
	return bits.RotateLeft64(binary.BigEndian.Uint64(b), 32), nil
}
