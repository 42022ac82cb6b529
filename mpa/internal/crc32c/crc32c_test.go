package crc32c

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestAgreesWithTheStandardLibrary(t *testing.T) {
	data := noise(1<<16 + 64)
	if _, rest := fold(0, data); len(rest) == len(data) {
		t.Skip("on this processor the standard library does all the work")
	}
	for n := range 1 << 16 {
		if n > 2048 && n%61 != 0 {
			continue
		}
		p, before := data[n%64:][:n], uint32(n)*0x9e3779b9
		if got, want := Update(before, p), crc32.Update(before, table, p); got != want {
			t.Fatalf("%d bytes after %#x give %#x, not %#x", n, before, got, want)
		}
	}
}

func BenchmarkUpdate(b *testing.B) {
	for _, size := range []int{256, 1440, 65472} {
		p := noise(size + 2)[2:]
		for name, update := range map[string]func(uint32, []byte) uint32{
			"ours":     Update,
			"standard": func(crc uint32, p []byte) uint32 { return crc32.Update(crc, table, p) },
		} {
			b.Run(fmt.Sprintf("size=%d/code=%s", size, name), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					update(0, p)
				}
			})
		}
	}
}
