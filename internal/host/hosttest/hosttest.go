// Package hosttest holds the files of some machines, for tests. The values for
// siw and rxe come from Linux 6.12. Those for e810 and connectx are modelled on
// the kernel's sysfs layout, and were read from no adapter.
package hosttest

import (
	"embed"
	"os"
	"path"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

//go:embed machines
var machines embed.FS

// Files returns a healthy machine's files, after some edits. An edit is written
// as a line of the machine's description is: "PATH=CONTENT" sets a file, with
// \n for a line break, and "-PATH" removes a file or folder.
func Files(t testing.TB, machine string, edits ...string) fstest.MapFS {
	t.Helper()
	text, err := machines.ReadFile(path.Join("machines", machine+".txt"))
	require.NoError(t, err)
	files := fstest.MapFS{}
	for _, edit := range append(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }), edits...) {
		if gone, ok := strings.CutPrefix(edit, "-"); ok {
			before := len(files)
			for name := range files {
				if strings.HasPrefix(name+"/", gone+"/") {
					delete(files, name)
				}
			}
			require.Less(t, len(files), before, "%s has no %s", machine, gone)
			continue
		}
		name, content, _ := strings.Cut(edit, "=")
		files[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(content, `\n`, "\n") + "\n"), Mode: 0o666}
	}
	return files
}

// Root is Files, written to a temporary folder.
func Root(t testing.TB, machine string, edits ...string) string {
	t.Helper()
	root, files := t.TempDir(), Files(t, machine, edits...)
	require.NoError(t, os.CopyFS(root, files))
	for name, file := range files {
		require.NoError(t, os.Chmod(path.Join(root, name), file.Mode)) // past the umask
	}
	return root
}
