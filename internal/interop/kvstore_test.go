package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// The example module's own tests pass on the device, unchanged.
func TestKVStore(t *testing.T) {
	onDevice.addr(t)
	skipQuickClient(t, onDevice)
	line := []string{"go", "test", "-C", "../../testdata/kvstore", "-tags", "ibverbs", "-count=1", "-v"}
	if dir := os.Getenv("RDMA_LAB_BIN"); dir != "" {
		line = []string{filepath.Join(dir, "kvstore.test"), "-test.v"}
	}
	require.Contains(t, start(t, line...).succeeds(), "on the ibv backend")
}
