//go:build libiwarp && linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/cmd/internal/clib"
	"github.com/goiwarp/iwarp/internal/testtool"
)

// front is the file to preload.
var front string

// TestMain builds the library, unless IWARP_LIBDIR has it.
func TestMain(m *testing.M) {
	tmp, err := os.MkdirTemp("", "libiwarp")
	if dir := os.Getenv("IWARP_LIBDIR"); err == nil && dir != "" {
		front, err = clib.Find(dir)
	} else if err == nil {
		front, err = clib.Build(context.Background(), tmp, "", os.Stderr)
	}
	if err == nil {
		err = os.Setenv("TMPDIR", tmp)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(tmp)
	os.Exit(status)
}

// command prepares a program. Leading arguments of the form NAME=value go to its environment.
func command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	n := slices.IndexFunc(args, func(arg string) bool { return !strings.Contains(arg, "=") })
	cmd := exec.CommandContext(ctx, testtool.Path(t, args[n]), args[n+1:]...)
	cmd.Env = append(os.Environ(), args[:n]...)
	return cmd
}

func preloaded(args ...string) []string { return append([]string{"LD_PRELOAD=" + front}, args...) }

// succeeds runs a program, and returns what it printed.
func succeeds(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	cmd := command(t, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	require.NoError(t, cmd.Run(), "%v\n%s%s", args, &out, &errOut)
	return out.String(), errOut.String()
}

// compile builds a file of testdata under the given name.
func compile(t *testing.T, name, source string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	succeeds(t, slices.Concat([]string{"cc", "-D_GNU_SOURCE", "-Wall", "-Werror", "-o", path, "testdata/" + source}, flags)...)
	return path
}

// An rdmaCore is an installation of rdma-core.
type rdmaCore struct {
	verbs, cm string   // the libraries
	flags     []string // for the compiler
}

// onEachRDMACore runs a test on the system's rdma-core, and on the one whose prefix
// is in IWARP_TEST_RDMA_CORE.
func onEachRDMACore(t *testing.T, test func(*testing.T, rdmaCore)) {
	t.Run("system", func(t *testing.T) {
		find := func(name string) string {
			path, _ := succeeds(t, "cc", "-print-file-name="+name)
			return strings.TrimSpace(path)
		}
		test(t, rdmaCore{verbs: find("libibverbs.so.1"), cm: find("librdmacm.so.1")})
	})
	t.Run("newest", func(t *testing.T) {
		prefix := os.Getenv("IWARP_TEST_RDMA_CORE")
		if prefix == "" {
			t.Skip("needs a second rdma-core: set IWARP_TEST_RDMA_CORE to its prefix")
		}
		lib := prefix + "/lib"
		test(t, rdmaCore{lib + "/libibverbs.so.1", lib + "/librdmacm.so.1", []string{"-I" + prefix + "/include", "-Wl,-rpath," + lib}})
	})
}

func TestHalvesOfDifferentVersionsAreRefused(t *testing.T) {
	const other = "libiwarp-000000000000"
	dir := t.TempDir()
	data, err := os.ReadFile(front)
	require.NoError(t, err)
	changed, engine := filepath.Join(dir, clib.Front), filepath.Join(dir, clib.Engine)
	require.NoError(t, os.WriteFile(changed, bytes.ReplaceAll(data, []byte(clib.Version()), []byte(other)), 0o777))
	require.NoError(t, os.Symlink(filepath.Join(filepath.Dir(front), clib.Engine), engine))

	out, err := command(t, "LD_PRELOAD="+changed, "ibv_devices").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "iwarp: the versions do not match: libiwarp.so is "+other+", but "+engine+" is "+clib.Version())

	// An engine from before the halves had versions.
	require.NoError(t, os.Rename(compile(t, "old.so", "future.c", "-shared", "-fPIC"), engine))
	out, err = command(t, "LD_PRELOAD="+changed, "ibv_devices").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), engine+" is older")
}
