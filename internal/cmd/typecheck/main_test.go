package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/testtool"
)

func TestFindsWhatOnlyOnePlatformRefuses(t *testing.T) {
	testtool.Path(t, "go")
	dir := t.TempDir()
	for name, text := range map[string]string{
		"go.mod":            "module m\n",
		"m.go":              "package m\nfunc F() int { return 1 << 31 }\n",
		"m_windows_test.go": "package m\nfunc g() { absent() }\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	c := newChecker(dir)
	assert.NoError(t, c.check("linux/amd64"))
	assert.ErrorContains(t, c.check("linux/386"), "overflows")
	assert.ErrorContains(t, c.check("windows/amd64"), "undefined: absent")
	assert.ErrorContains(t, c.check("linux"), "want OS/ARCH")
}
