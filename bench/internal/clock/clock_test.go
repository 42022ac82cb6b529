package clock

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClockIsFineAndKeepsTime(t *testing.T) {
	// Windows's ordinary clock steps by 500 µs at best.
	assert.Less(t, Resolution(), 100*time.Microsecond)
	assert.Positive(t, Resolution())

	outer, start := time.Now(), Now()
	time.Sleep(50 * time.Millisecond)
	elapsed := Now() - start
	const coarse = 20 * time.Millisecond
	assert.Greater(t, elapsed, 50*time.Millisecond-coarse)
	assert.Less(t, elapsed, time.Since(outer)+coarse)
}
