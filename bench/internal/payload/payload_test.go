package payload

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPayloadCheck(t *testing.T) {
	buf := make([]byte, 21)
	Fill(buf, 7, true)
	require.NoError(t, Check(buf, 7, true))
	assert.Error(t, Check(buf, 8, true), "stale")
	assert.Error(t, Check(buf, 7, false), "reflected")
	assert.Error(t, Check(buf[8:], 7, true), "shifted")
	for i := range buf {
		buf[i] ^= 1
		assert.ErrorContains(t, Check(buf, 7, true), fmt.Sprintf("byte %d is", i))
		buf[i] ^= 1
	}
}
