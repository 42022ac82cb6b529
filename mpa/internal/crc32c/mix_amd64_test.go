//go:build !purego

package crc32c

import (
	"hash/crc32"
	"testing"
)

// A processor with AVX-512 would not otherwise run mix.
func TestMix(t *testing.T) {
	if !canMix {
		t.Skip("this processor lacks VPCLMULQDQ")
	}
	data := noise(70000 + 64)
	for n := foldMin; n < 70000; n += 1 + n/2048*30 {
		p, before := data[n%64:][:n], uint32(n)*0x9e3779b9
		crc, rest := mix(before, p)
		if got, want := crc32.Update(crc, table, rest), crc32.Update(before, table, p); got != want {
			t.Fatalf("%d bytes after %#x give %#x, not %#x", n, before, got, want)
		}
	}
}
