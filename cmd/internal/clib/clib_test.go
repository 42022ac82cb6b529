//go:build linux

package clib

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/testtool"
)

// A package that the library comes to import must be added to source_linux.go.
func TestSourceIsComplete(t *testing.T) {
	dir := t.TempDir()
	front, err := unpack(dir)
	require.NoError(t, err)
	assert.Contains(t, front, "cmd/libiwarp/front/load.c")

	list := exec.Command(testtool.Path(t, "go"), "list", "-deps", "-buildvcs=false", "-tags=libiwarp", "./cmd/libiwarp")
	list.Dir, list.Env = dir, append(os.Environ(), "CGO_ENABLED=1", "GOWORK=off", "GOPROXY=off")
	out, err := list.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "github.com/goiwarp/iwarp/emul\n")
}

func TestFind(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	cache, err := CacheDir()
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(cache, 0o777))

	for _, name := range []string{Front, Engine} {
		_, err = Find("")
		require.ErrorContains(t, err, cache, "without "+name)
		require.NoError(t, os.WriteFile(filepath.Join(cache, name), nil, 0o666))
	}
	path, err := Find("")
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(cache, Front), path)

	_, err = Find(t.TempDir())
	assert.Error(t, err, "a folder that was named is the only one searched")
}

func TestBuildNamesWhatIsMissing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := Build(t.Context(), t.TempDir(), io.Discard)
	assert.ErrorContains(t, err, "needs Go and a C compiler")
}
