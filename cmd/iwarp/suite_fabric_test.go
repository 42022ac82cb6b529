package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAResultSaysHowItsQPsConnected(t *testing.T) {
	type how struct{ fabric, connection, cm, mtu any }
	files := map[string]string{}
	for flags, want := range map[string]how{
		"":                           {},
		"--fabric iwarp -R -m 512":   {},
		"--fabric roce":              {"roce", "RC", false, 4096.0},
		"--profile roce -R":          {"roce", "RC", true, nil},
		"--fabric ib -c UD -m 512":   {"ib", "UD", false, 512.0},
		"--fabric ib -c UC -d emul0": {"ib", "UC", false, 4096.0},
	} {
		text := runLoopback(t, "send_lat -n 5 --json "+flags).ok(t)
		config := onlyReport(t, text).Config
		assert.Equal(t, want, how{config["fabric"], config["connection"], config["rdma_cm"], config["mtu"]}, flags)
		files[flags] = filepath.Join(t.TempDir(), "result.json")
		require.NoError(t, os.WriteFile(files[flags], []byte(text), 0o600))
	}
	compare := func(base, next string) string { return runCLI(t, "compare", files[base], files[next]).ok(t) }
	assert.NotContains(t, compare("", "--fabric iwarp -R -m 512"), "differs")
	assert.Contains(t, compare("", "--fabric roce"), "fabric: unset -> roce")
	assert.Contains(t, compare("--fabric roce", "--profile roce -R"), "rdma_cm: false -> true")
	assert.Contains(t, compare("--fabric ib -c UC -d emul0", "--fabric ib -c UD -m 512"), "connection: UC -> UD")
}

func TestTheTableOnAFabric(t *testing.T) {
	server, client := runPair(t, "write_bw --fabric roce -n 5 -x 2", "write_bw --fabric roce -n 5 -m 1024")
	assert.Contains(t, server.ok(t), " GID index       : 2\n")
	assert.Regexp(t, `(?s)emulated RoCE over TCP.*Connection type : RC\n rdma_cm QPs +: OFF\n Mtu +: 1024\[B\]\n GID index +: 3\n`+
		`.* remote address: GID ::ffff:127.0.0.1 LID 0x0 QPN 0x`, client.ok(t))

	o := runLoopback(t, "write_bw --fabric roce -n 5 -R -x 2")
	o.ok(t)
	assert.Contains(t, o.stderr, "-x (--gid-index) has no effect")
}

func TestOnlyOneEndHasR(t *testing.T) {
	server, client := runPair(t, "send_lat --fabric roce", "send_lat --fabric roce -R")
	server.fails(t, 1, "give both ends -R or neither")
	client.fails(t, 1)

	_, port := startServer(t, emulated("send_lat --fabric roce -R")...)
	runCLI(t, clientOf(port, "send_lat --fabric roce")...).fails(t, 1, "without -R")
}

func TestPingPongAndRpingOnFabrics(t *testing.T) {
	for _, fabric := range []string{"roce", "ib"} {
		report := onlyReport(t, runLoopback(t, "pingpong -T 0.05 --json --strict --fabric "+fabric).ok(t))
		assert.Equal(t, fabric, report.Config["fabric"])
		require.Len(t, report.Results, 1)
		assert.Positive(t, report.Results[0].Iterations)
		assert.Contains(t, runLoopback(t, "rping -C 3 -v -V --strict --fabric "+fabric).ok(t), "rdma-ping-2: ")
	}
}
