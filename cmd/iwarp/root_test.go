package main

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/internal/version"
)

func TestHelp(t *testing.T) {
	assert.Contains(t, runCLI(t, "--help").ok(t), "RDMA connections")
}

func TestUnknownFlag(t *testing.T) {
	runCLI(t, "--frob").fails(t, exitUsage, "--frob", "iwarp --help")
}

func TestUnknownTopic(t *testing.T) {
	assert.Contains(t, runCLI(t, "help", "ib_send_lat").ok(t), "Send latency")
	assert.Contains(t, runCLI(t, "help").ok(t), "RDMA connections")
	runCLI(t, "help", "frob").fails(t, exitUsage, `unknown command "frob"`)
	runCLI(t, "completion", "tcsh").fails(t, exitUsage, "bash, zsh, fish or powershell")
}

func TestVersion(t *testing.T) {
	assert.Equal(t, fmt.Sprintf("iwarp %s %s/%s %s\nbackends: %s\n", version.String(), runtime.GOOS, runtime.GOARCH,
		runtime.Version(), strings.Join(iwarp.Backends(), ", ")), runCLI(t, "version").ok(t))
	assert.Contains(t, runCLI(t, "--version").ok(t), version.String())
	runCLI(t, "version", "now").fails(t, exitUsage)
}

func TestCompletion(t *testing.T) {
	const files, noFiles = ":0", ":4"
	for line, want := range map[string]string{
		"write_":              "write_bw write_lat " + noFiles,
		"send_bw --use":       "--use-srq " + noFiles,
		"write_bw --use":      noFiles,
		"ib_send_lat --ite":   "--iters " + noFiles,
		"send_lat ":           noFiles,
		"send_lat -s ":        noFiles,
		"send_lat --backend ": "emul ibv " + noFiles,
		"rping --profile ":    "siw t6 e810 roce portable " + noFiles,
		"atomic_bw -A ":       "FETCH_AND_ADD CMP_AND_SWAP " + noFiles,
		"pingpong --pcap ":    files,
		"report --chart ":     "latency bandwidth percentiles " + noFiles,
		"report -o ":          files,
		"compare ":            "json :8",
	} {
		out := runCLI(t, strings.Split("__completeNoDesc "+line, " ")...).ok(t)
		assert.Equal(t, strings.Fields(want), strings.Fields(out), line)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		assert.Contains(t, runCLI(t, "completion", shell).ok(t), "__complete", shell)
	}
}
