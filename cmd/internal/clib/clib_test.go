//go:build linux

package clib

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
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

	// A file that is left out would only fail the build, or be missed in silence.
	const format = `{{if and .Module .Module.Main}}{{$p := .ImportPath}}` +
		`{{range .GoFiles}}{{$p}}/{{.}} {{end}}{{range .CgoFiles}}{{$p}}/{{.}} {{end}}` +
		`{{range .CFiles}}{{$p}}/{{.}} {{end}}{{range .HFiles}}{{$p}}/{{.}} {{end}}{{range .SFiles}}{{$p}}/{{.}} {{end}}` +
		`{{range .IgnoredGoFiles}}{{$p}}/{{.}} {{end}}{{range .EmbedFiles}}{{$p}}/{{.}} {{end}}{{end}}`
	files := func(dir string) []string {
		list := exec.Command(testtool.Path(t, "go"), "list", "-deps", "-buildvcs=false", "-tags=libiwarp", "-f", format, "./cmd/libiwarp")
		list.Dir, list.Env = dir, append(os.Environ(), "CGO_ENABLED=1", "GOWORK=off", "GOPROXY=off")
		out, err := list.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return strings.Fields(string(out))
	}
	embedded := files(dir)
	assert.Contains(t, embedded, "github.com/goiwarp/iwarp/emul/doc.go")
	for _, name := range files("../../..") {
		if !strings.HasSuffix(name, "_test.go") && !slices.Contains(embedded, name) {
			t.Errorf("no pattern in source_linux.go matches %s", name)
		}
	}
}

func TestSourceHasNoTests(t *testing.T) {
	require.NoError(t, eachFile(func(name string, _ []byte) error {
		assert.NotContains(t, name, "_test.go")
		return nil
	}))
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
	_, err = Find("")
	require.ErrorContains(t, err, "from another version")
	require.NoError(t, os.WriteFile(filepath.Join(cache, Front), []byte("\x00"+Version()+"\x00"), 0o666))
	path, err := Find("")
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(cache, Front), path)

	t.Setenv("PATH", t.TempDir())
	path, err = BuildOnce(t.Context(), io.Discard)
	require.NoError(t, err, "it is built already")
	assert.Equal(t, filepath.Join(cache, Front), path)

	_, err = Find(t.TempDir())
	assert.Error(t, err, "a folder that was named is the only one searched")
}

func TestBuildNamesWhatIsMissing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := Build(t.Context(), t.TempDir(), "", io.Discard)
	assert.ErrorContains(t, err, "needs Go and a C compiler")
}
