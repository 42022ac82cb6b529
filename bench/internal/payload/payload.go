// Package payload makes and checks the data of a verified message.
package payload

import (
	"encoding/binary"
	"fmt"
)

// wordAt is the 8 bytes at an offset in one end's nth message. It depends
// on all three, so stale, shifted or reflected data cannot pass.
func wordAt(n int64, fromClient bool, offset int) uint64 {
	seed := uint64(n) << 1
	if fromClient {
		seed |= 1
	}
	word := (seed + 1) * 0x9e3779b97f4a7c15
	word += uint64(offset) * 0xbf58476d1ce4e5b9
	return word ^ word>>29
}

// Fill writes one end's nth message.
func Fill(buf []byte, n int64, fromClient bool) {
	var word [8]byte
	for i := 0; i < len(buf); i += 8 {
		binary.LittleEndian.PutUint64(word[:], wordAt(n, fromClient, i))
		copy(buf[i:], word[:])
	}
}

// Check names the first byte that [Fill] would not have written.
func Check(buf []byte, n int64, fromClient bool) error {
	for i := 0; i < len(buf); i += 8 {
		word := wordAt(n, fromClient, i)
		if len(buf)-i >= 8 && binary.LittleEndian.Uint64(buf[i:]) == word {
			continue
		}
		for j, got := range buf[i:min(i+8, len(buf))] {
			if want := byte(word >> (8 * j)); got != want {
				return fmt.Errorf("message %d is corrupt: byte %d is %#02x, not %#02x", n, i+j, got, want)
			}
		}
	}
	return nil
}
