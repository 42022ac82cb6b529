package capacity

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMemory(t *testing.T) {
	assert.NoError(t, CheckMemory("this", 2*small))
	assert.ErrorContains(t, CheckMemory("this", 1<<60), "this needs 1073741824.0 GiB of memory, but ")
}

func TestReservationsAddUpUntilReleased(t *testing.T) {
	release, err := ReserveMemory("one", 1<<27)
	require.NoError(t, err)
	assert.ErrorContains(t, CheckMemory("another", 1<<60), "needs 1073741824.1 GiB")
	release()
	release()
	assert.ErrorContains(t, CheckMemory("another", 1<<60), "needs 1073741824.0 GiB")
}
