package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("the disk is full") }

func runOnFullDisk(t *testing.T, args ...string) outcome {
	ctx, cancel := context.WithTimeout(t.Context(), hangGuard)
	defer cancel()
	var stderr strings.Builder
	status := execute(ctx, args, strings.NewReader(""), fullDisk{}, &stderr)
	require.NoError(t, ctx.Err(), "the command went on after its write had failed")
	return outcome{status: status, stderr: stderr.String()}
}

func TestAFailedWriteFailsEveryCommand(t *testing.T) {
	lines := []string{
		"--help", "--version", "version", "help decode", "completion bash", "devices", "devices --json", "doctor",
		"pingpong --loopback -T 0.01", "pingpong --loopback -T 0.01 --csv", "pingpong --loopback -T 0 -v",
		"rping --loopback -v -C 1", "rping --loopback -v",
		"send_lat --loopback -n 5 --json", "send_lat --loopback -n 5 --benchfmt", "send_lat --loopback -D 3600",
		"compare " + resultFixture + " " + resultFixture, "decode ../../testdata/captures/siw/terminate.pcap",
	}
	for _, test := range suiteTests {
		lines = append(lines, string(test.test)+" --loopback -n 5")
	}
	for _, line := range lines {
		t.Run(line, func(t *testing.T) {
			runOnFullDisk(t, strings.Fields(line)...).fails(t, exitFailed, "cannot write standard output: the disk is full")
		})
	}
}

func TestTheResultFileNamesAFailedWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.json")
	runOnFullDisk(t, "send_lat", "--loopback", "-D", "3600", "--out_json_file", path).fails(t, exitFailed)
	assert.Contains(t, fileText(t, path), `"error":"cannot write standard output`)
	assert.NotContains(t, fileText(t, path), "interrupted")
}

func TestOutsideTextCannotSteerTheTerminal(t *testing.T) {
	const name, escaped = "a\x1b[2J\u009bb", `a\x1b[2J\u009bb`
	missing := filepath.Join(t.TempDir(), name, name)
	lines := [][]string{
		{"report", missing}, {"report", resultFixture, "-o", missing + ".csv"}, {"compare", missing, missing},
		{"decode", missing}, {"devices", "--root", missing}, {"--" + name},
		{"send_lat", "--loopback", "--out_json_file", missing}, {"send_lat", "--loopback", "--pcap", missing, "--csv"},
		{"pingpong", "--loopback", "--pcap", missing, "--benchfmt"},
		{"send_lat", "--loopback", "-n", "5", "--emul-devices", name}, {"pingpong", "--loopback", "-T", "0.01", "--emul-devices", name},
		{"send_lat", "--loopback", "-n", "5", "--emul-devices", name, "--csv"},
		{"send_lat", "--loopback", "-n", "5", "--emul-devices", name, "--benchfmt"},
		{"send_lat", "--loopback", "-n", "5", "--emul-devices", name, "--json"},
	}
	if runtime.GOOS != "windows" { // which allows no such file name
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.Rename(editedResult(t, `"role"`, `"interrupted": true, "role"`), path))
		lines = append(lines, []string{"report", path, "-o", path + ".csv"}, []string{"decode", path})
	}
	for _, args := range lines {
		out := runCLI(t, args...)
		printed := out.stdout + out.stderr
		assert.Contains(t, strings.ReplaceAll(printed, `\\`, `\`), escaped, "%q", args)
		assert.False(t, strings.ContainsAny(printed, "\x1b\u009b"), "%q printed %q", args, printed)
	}
}
