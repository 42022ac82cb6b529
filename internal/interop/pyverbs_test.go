//go:build libiwarp && linux

package interop

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pyverbsTests is where Debian's python3-pyverbs puts rdma-core's test suite, mostly gzipped.
const pyverbsTests = "/usr/share/doc/rdma-core/tests"

// testPyverbs runs rdma-core's own test suite, most of which is for one vendor's adapters.
func testPyverbs(t *testing.T, emulated runner) {
	fullOnly(t)
	needIPv6(t)
	if _, err := os.Stat(pyverbsTests); err != nil {
		require.NotEqual(t, "require", os.Getenv("IWARP_TEST_TOOLS"), "needs python3-pyverbs, with its docs: %v", err)
		t.Skipf("needs python3-pyverbs, with its docs: %v", err)
	}
	dir := filepath.Join(t.TempDir(), "tests")
	require.NoError(t, os.CopyFS(dir, os.DirFS(pyverbsTests)))
	start(t, "gunzip", "-r", dir).succeeds()

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	line := emulated("--fabric", "roce", "/usr/bin/python3", "-B", "-X", "faulthandler", filepath.Join(dir, "run_tests.py"), "-v")
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.WaitDelay = time.Second
	raw, err := cmd.CombinedOutput()
	out := string(raw)
	require.True(t, cmd.ProcessState != nil && cmd.ProcessState.Exited(), "%v\n%s", err, out)
	// Some of the tests run in processes of their own.
	require.NotRegexp(t, `Fatal Python error|(?m)^(panic|fatal error):`, out)

	summary := regexp.MustCompile(`(?m)^Ran (\d+) tests .*\n\n(?:OK|FAILED)(.*)`).FindStringSubmatch(out)
	require.NotNil(t, summary, out)
	passed, _ := strconv.Atoi(summary[1]) // the pattern allows only digits
	for _, count := range regexp.MustCompile(`=(\d+)`).FindAllStringSubmatch(summary[2], -1) {
		n, _ := strconv.Atoi(count[1])
		passed -= n
	}
	t.Logf("%d of %s passed", passed, summary[1])
	assert.GreaterOrEqual(t, passed, 80)

	for _, report := range strings.Split(out, strings.Repeat("=", 70)+"\n")[1:] {
		// That one duplicates the descriptor of the kernel's device, to import it.
		if !strings.HasPrefix(report, "ERROR: test_imported_rc_ex_rdma_write ") {
			t.Error(report)
		}
	}
}
