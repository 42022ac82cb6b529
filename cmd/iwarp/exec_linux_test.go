package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/cmd/internal/clib"
)

// These tests stop short of starting a program, which would replace the test.
// internal/interop runs real ones.

func TestExecRefusals(t *testing.T) {
	dir := t.TempDir()
	runCLI(t, "exec").fails(t, exitUsage, "name a program")
	runCLI(t, "exec", "--profile", "none-such", "true").fails(t, exitUsage, "--profile")
	runCLI(t, "exec", "--backend", "ibv", "true").fails(t, exitUsage, "for the emulator")
	runCLI(t, "exec", "--loopback-only", "--no-loopback", "true").fails(t, exitUsage, "contradict")
	runCLI(t, "exec", "--libdir", dir, "true").fails(t, exitFailed, "iwarp exec --build --libdir "+dir)

	runCLI(t, "exec", "--build", "--arch", "arm64").fails(t, exitUsage, "--libdir")

	for _, name := range []string{clib.Front, clib.Engine} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o666))
	}
	runCLI(t, "exec", "--libdir", dir, "true").fails(t, exitFailed, "from another version of iwarp")
	require.NoError(t, os.WriteFile(filepath.Join(dir, clib.Front), []byte(clib.Version()), 0o666))
	t.Setenv("IWARP_LIBDIR", dir)
	runCLI(t, "exec", "no-such-program", "--its-flag").fails(t, exitNotFound, "no-such-program")
	runCLI(t, "exec", "--", filepath.Join(dir, clib.Front)).fails(t, exitCannotRun, "permission denied")
}

func TestExecTriesToBuildOnFirstUse(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("IWARP_LIBDIR", "")
	t.Setenv("PATH", t.TempDir())
	runCLI(t, "exec", "true").fails(t, exitFailed, "the build failed: building the C library needs Go and a C compiler")
}

func TestExecEnvironment(t *testing.T) {
	t.Setenv("LD_PRELOAD", "first.so")
	t.Setenv("IWARP_MSS", "1000")
	t.Setenv("IWARP_RECV_WAIT", "1s")
	t.Chdir(t.TempDir())
	here, err := os.Getwd()
	require.NoError(t, err)

	o, flags := execOptions{loopbackOnly: true}, pflag.NewFlagSet("exec", pflag.ContinueOnError)
	o.backend.AddFlags(flags)
	require.NoError(t, flags.Parse([]string{"--mss=2000", "--pcap=x.pcapng", "--backend=emul"}))
	env, err := o.environ("/lib/ours.so")
	require.NoError(t, err)
	assert.Subset(t, env, []string{
		"LD_PRELOAD=first.so /lib/ours.so", "IWARP_MSS=2000", "IWARP_RECV_WAIT=1s", "IWARP_LOOPBACK_ONLY=1",
		"IWARP_PCAP=" + filepath.Join(here, "x.pcapng"),
	})
	assert.False(t, slices.ContainsFunc(env, func(s string) bool {
		return s == "IWARP_MSS=1000" || strings.HasPrefix(s, "IWARP_BACKEND=")
	}), "%q", env)

	_, err = o.environ("/my files/ours.so")
	assert.ErrorContains(t, err, "--libdir")
}
