package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPcapOfEachKindOfCommandDecodes(t *testing.T) {
	for args, kind := range map[string]string{
		"pingpong -T 0.01":      "send",
		"rping -C 2":            "read_response",
		"write_bw -n 5 -s 3000": "write",
		"atomic_lat -n 5 -e":    "atomic_response",
	} {
		path := filepath.Join(t.TempDir(), "run.pcapng")
		runCLI(t, append(strings.Fields(args), "--loopback", "--backend=emul", "--strict", "--crc=on", "--pcap", path)...).ok(t)
		objects := jsonByType(t, runCLI(t, "decode", "--check", "--json", path).ok(t))
		if assert.NotEmpty(t, objects[kind], args) {
			assert.Equal(t, "good", objects[kind][0]["crc"], args)
		}
	}
}

func TestPcapOfAFailedRunShowsWhy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bad.pcapng")
	runCLI(t, "pingpong", "--loopback", "--backend=emul", "--fault=corrupt:5", "--pcap", path).fails(t, exitFailed, "bad CRC")
	text := runCLI(t, "decode", "--summary", path).ok(t)
	assert.Contains(t, text, "PROBLEM (bad_crc)")
	assert.Regexp(t, "terminated by the .*: an FPDU had a bad CRC", text)
}

func TestPcapOfAnInterruptedRunIsWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.pcapng")
	run := startCLI(t, "pingpong", "--loopback", "--backend=emul", "-T", "0", "--log=debug", "--pcap", path)
	run.await(`msg=receive .* msn=10\n`)
	run.interrupt()
	run.wait()
	assert.GreaterOrEqual(t, len(jsonByType(t, runCLI(t, "decode", "--check", "--json", path).ok(t))["send"]), 19)
}

func TestPcapOfAFabricDecodes(t *testing.T) {
	for _, fabric := range []string{"roce", "ib"} {
		t.Setenv("IWARP_FABRIC", fabric)
		path := filepath.Join(t.TempDir(), "run.pcapng")
		runCLI(t, "rping", "-C", "3", "-S", "5000", "--loopback", "--backend=emul", "--pcap", path).ok(t)
		summaries := jsonByType(t, runCLI(t, "decode", "--check", "--summary", "--json", path).ok(t))["summary"]
		summary := summaries[len(summaries)-1] // on ib, the connection manager has a path of its own
		assert.Equal(t, "roce", summary["protocol"])
		assert.Subset(t, summary["messages"], map[string]any{"send": 12.0, "write": 3.0, "read_request": 3.0, "read_response": 3.0})
		assert.Empty(t, summary["notes"], "each end's PSNs are its own, though both QPs have one address and number")
	}
}
