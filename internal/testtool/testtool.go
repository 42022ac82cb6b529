// Package testtool finds the outside programs that some tests run.
package testtool

import (
	"os"
	"os/exec"
	"testing"
)

// Path returns the path of a program. Without it the test is skipped, or fails
// if IWARP_TEST_TOOLS is "require".
func Path(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("IWARP_TEST_TOOLS") == "require" {
		tb.Fatalf("IWARP_TEST_TOOLS=require: %v", err)
	} else if err != nil {
		tb.Skipf("needs %s: %v", name, err)
	}
	return path
}
