// Package crc32c computes the CRC of MPA (RFC 5044 §4.4).
package crc32c

import "hash/crc32"

var table = crc32.MakeTable(crc32.Castagnoli)

// Update returns the CRC of the bytes that gave crc, followed by p.
func Update(crc uint32, p []byte) uint32 {
	if len(p) >= foldMin {
		if crc, p = fold(crc, p); len(p) == 0 {
			return crc
		}
	}
	return crc32.Update(crc, table, p)
}

// foldMin is the least that fold takes: one load of each of its registers.
const foldMin = 256
