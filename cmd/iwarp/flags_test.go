package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNumberFlags(t *testing.T) {
	var n int
	size, count := intValue{p: &n, lo: 1, hi: 1 << 30, size: true}, intValue{p: &n, hi: 1 << 30}
	for text, want := range map[string]int{"64": 64, " +64 ": 64, "0x10": 16, "010": 8, "64k": 64 << 10, "8M": 8 << 20, "1G": 1 << 30} {
		assert.NoError(t, size.Set(text))
		assert.Equal(t, want, n, text)
	}
	for _, text := range []string{"", "0", "-1", "K", "2G", "1.5K", "1KB", "17179869185G"} {
		assert.ErrorContains(t, size.Set(text), "from 1 to 1073741824", text)
	}
	assert.Error(t, count.Set("1K"), "only a size has a unit")
}
