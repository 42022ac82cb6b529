//go:build !purego

package crc32c

import "hash/crc32"

// fold takes most of p into crc, and returns the rest. It multiplies in 512-bit
// registers if it can, which outruns the CRC32 instruction.
func fold(crc uint32, p []byte) (uint32, []byte) {
	switch {
	case canFold:
		n := len(p) &^ 63
		return ^foldBlocks(^crc, p[:n], &multipliers), p[n:]
	case canMix:
		return mix(crc, p)
	}
	return crc, p
}

// The multipliers move the two halves of a 128-bit lane on by 256 bytes, and by 64.
var multipliers = [4]uint64{power(2048 + 32), power(2048 - 32), power(512 + 32), power(512 - 32)}

// power is x^n mod P with its bits reversed, as the CRC's are. The shift makes up
// for the product of two reversed numbers being one bit short.
func power(n int) uint64 {
	r := uint32(1) << 31
	for range n {
		r = timesX(r)
	}
	return uint64(r) << 1
}

func timesX(r uint32) uint32 { return r>>1 ^ crc32.Castagnoli*(r&1) }

var canMix, canFold = func() (ymm, zmm bool) {
	const (
		sse42, osxsave     = 1 << 20, 1 << 27 // leaf 1, ECX
		avx2, avx512f      = 1 << 5, 1 << 16  // leaf 7, EBX
		vpclmulqdq         = 1 << 10          // leaf 7, ECX
		ymmSaved, zmmSaved = 0x06, 0xE6       // XCR0
	)
	leaves, _, _ := cpuid(0)
	_, _, c1 := cpuid(1)
	_, b7, c7 := cpuid(7)
	ymm = leaves >= 7 && c1&sse42 != 0 && c1&osxsave != 0 && xcr0()&ymmSaved == ymmSaved && b7&avx2 != 0 && c7&vpclmulqdq != 0
	return ymm, ymm && xcr0()&zmmSaved == zmmSaved && b7&avx512f != 0
}()

//go:noescape
func foldBlocks(state uint32, p []byte, multipliers *[4]uint64) uint32

func cpuid(leaf uint32) (a, b, c uint32)
func xcr0() uint32
