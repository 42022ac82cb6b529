//go:build !purego

package crc32c

// Without AVX-512, carry-less multiplication in 256-bit registers is about as fast
// as the CRC32 instruction. The two use different units of the processor, so mix
// runs both at once. It takes its input as
//
//	head | stream A | stream B | stream C | vector
//
// and each round takes 40 bytes of each stream, and 128 of the vector.
const (
	streamBytes = 40
	vectorBytes = 128
	roundBytes  = 3*streamBytes + vectorBytes
	maxRounds   = 266 // enough for any FPDU
)

// mixFolds move the two halves of a 128-bit lane on by 128, 64 and 32 bytes.
var mixFolds = [6]uint64{
	power(1024 + 32), power(1024 - 32), power(512 + 32), power(512 - 32), power(256 + 32), power(256 - 32),
}

// mixShifts move the CRC of each stream to the end of the input, by the number of rounds.
var mixShifts = func() (shifts [maxRounds + 1][3]uint32) {
	for stream, behind := range [3]int{2*streamBytes + vectorBytes, streamBytes + vectorBytes, vectorBytes} {
		// The multiplication and the CRC32 instruction that reduces it add 33.
		r, step := uint32(power(8*behind-33)>>1), uint32(power(8*behind)>>1)
		for rounds := 1; rounds <= maxRounds; rounds++ {
			shifts[rounds][stream], r = r, multiply(r, step)
		}
	}
	return shifts
}()

// multiply gives a*b mod P, for numbers with their bits reversed.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a, b = a<<1, timesX(b) {
		product ^= b * (a >> 31)
	}
	return product
}

// mix takes all of p into crc, or of a very long p as much as it can, and returns the rest.
func mix(crc uint32, p []byte) (uint32, []byte) {
	rounds := min(len(p)/roundBytes, maxRounds)
	head := (len(p) - rounds*roundBytes) % roundBytes
	return ^mixRounds(^crc, &p[0], head, rounds, &mixFolds, &mixShifts[rounds]), p[head+rounds*roundBytes:]
}

//go:noescape
func mixRounds(state uint32, p *byte, head, rounds int, folds *[6]uint64, shifts *[3]uint32) uint32
