package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func capturePath(name string) string { return filepath.Join("..", "..", "testdata", "captures", name) }

func readCapture(t *testing.T, name string) []byte {
	file, err := os.ReadFile(capturePath(name))
	require.NoError(t, err)
	return file
}

func decodeStdin(t *testing.T, file []byte, flags ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := execute(t.Context(), append([]string{"decode", "-"}, flags...), bytes.NewReader(file), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

// jsonByType parses a line at a time.
func jsonByType(t *testing.T, stdout string) map[string][]map[string]any {
	objects := map[string][]map[string]any{}
	for line := range strings.Lines(stdout) {
		var object map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &object), line)
		objects[object["type"].(string)] = append(objects[object["type"].(string)], object)
	}
	return objects
}

func TestDecodeShowsWhatTheDocsShow(t *testing.T) {
	docs, err := os.ReadFile(filepath.Join("..", "..", "docs", "captures.md"))
	require.NoError(t, err)
	page := strings.ReplaceAll(string(docs), "\r\n", "\n")
	path := capturePath("siw/terminate.pcap")
	assert.Contains(t, page, "terminate.pcap\n"+runCLI(t, "decode", "--check", path).ok(t)+"```")
	lines := strings.SplitAfter(runCLI(t, "decode", "--json", path).ok(t), "\n")
	assert.Contains(t, page, "tail -1\n"+lines[3]+"```")
	assert.Contains(t, page, "naks.pcap | tail -15\n"+lastLines(runCLI(t, "decode", "--check", capturePath("rxe/naks.pcap")).ok(t), 15)+"```")
}

func lastLines(text string, n int) string {
	lines := slices.Collect(strings.Lines(text))
	return strings.Join(lines[len(lines)-n:], "")
}

func TestDecodeRoCEJSON(t *testing.T) {
	type object = map[string]any
	decode := func(name string, flags ...string) map[string][]object {
		return jsonByType(t, decodeStdin(t, readCapture(t, "rxe/"+name+".pcap"), append(flags, "--json", "--check")...).ok(t))
	}
	rc := decode("rc")
	assert.Subset(t, rc["send"][1], object{
		"protocol": "roce", "service": "RC", "packet": 5.0, "conn": 1.0, "dst": "198.51.100.2:4791", "opcode": 3.0, "qp": 17.0,
		"psn": 16777215.0, "length": 601.0, "packets": 3.0, "crc": "good", "solicited": true, "immediate": "0x1020304",
	})
	assert.Equal(t, "6162636465", rc["send"][0]["data"])
	assert.Equal(t, object{"addr": "0x10000", "rkey": "0x2f8", "size": 602.0}, rc["read_request"][0]["remote"])
	assert.Equal(t, object{"data": "0x5"}, rc["atomic_request"][0]["atomic"])
	assert.Equal(t, object{"data": "0x9", "compare": "0x5"}, rc["atomic_request"][1]["atomic"])
	assert.Equal(t, object{"original": "0x5"}, rc["atomic_response"][1]["atomic"])

	naks := decode("naks")
	assert.Equal(t, object{"syndrome": 98.0, "msn": 0.0}, naks["nak"][0]["ack"])
	assert.Equal(t, []any{"retransmitted"}, naks["send"][1]["notes"])
	assert.Equal(t, "0x7777", naks["send"][4]["invalidate"])
	assert.Equal(t, object{"source_qp": 24.0, "qkey": "0x11223344"}, decode("unreliable")["send"][1]["datagram"])
	assert.Subset(t, decode("rping")["cm"][0]["cm"], object{"kind": "REQ", "to": "198.51.100.2:7174", "qp": 27.0, "local_id": "0xea62d505"})

	summaries := decode("naks", "--summary")
	require.Len(t, summaries, 1)
	summary := summaries["summary"][0]
	assert.Subset(t, summary, object{"protocol": "roce", "ends": []any{"198.51.100.1", "198.51.100.2"}, "packets": object{"good": 15.0}})
	assert.Subset(t, summary["failures"].([]any)[0], object{"packet": 8.0})
}

func TestDecodeMixedCapture(t *testing.T) {
	const fileHeader = 24
	both := slices.Concat(readCapture(t, "siw/terminate.pcap"), readCapture(t, "rxe/rc.pcap")[fileHeader:])
	text := decodeStdin(t, both, "--summary", "--check").ok(t)
	assert.Contains(t, text, "connection #1: 192.0.2.1:37312")
	assert.Contains(t, text, "RoCE v2 path #2: 198.51.100.1")
	assert.Contains(t, text, "37 packets, 1 iWARP connection, 1 RoCE v2 path, 22 messages")
	assert.NotContains(t, text, "RC Send")
}

func TestDecodeJSON(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write(readCapture(t, "siw/rping-crc-5000.pcap"))
	require.NoError(t, err)
	require.NoError(t, w.Close())

	objects := jsonByType(t, decodeStdin(t, zipped.Bytes(), "--json").ok(t))
	counts := map[string]int{}
	for name, list := range objects {
		counts[name] = len(list)
	}
	assert.Equal(t, map[string]int{"mpa_request": 1, "mpa_reply": 1, "send": 12, "write": 3, "read_request": 3, "read_response": 3}, counts)
	read, response := objects["read_request"][0]["read"].(map[string]any), objects["read_response"][0]
	assert.EqualValues(t, 5000, read["size"])
	assert.Subset(t, response, read["sink"])
	assert.Subset(t, response, map[string]any{"length": 5000.0, "fpdus": 4.0, "crc": "good", "conn": 1.0, "opcode": 2.0})
}

func TestDecodeSummary(t *testing.T) {
	path := capturePath("siw/terminate.pcap")
	text := runCLI(t, "decode", "--summary", path).ok(t)
	assert.Contains(t, text, "terminated by the initiator")
	assert.NotContains(t, text, "MPA Request from")

	objects := jsonByType(t, runCLI(t, "decode", "--summary", "--json", path).ok(t))
	require.Len(t, objects, 1)
	summary := objects["summary"][0]
	assert.Equal(t, map[string]any{"good": 2.0}, summary["fpdus"])
	endings := summary["endings"].([]any)
	assert.Subset(t, endings[0], map[string]any{"packet": 10.0, "by": "initiator", "how": "terminate"})
	assert.Subset(t, endings[2], map[string]any{"by": "responder", "how": "fin"})
}

func TestDecodeBadInput(t *testing.T) {
	file := readCapture(t, "siw/rping.pcap")
	cut := file[:len(file)/2]
	assert.Contains(t, decodeStdin(t, cut).ok(t), "PROBLEM (truncated_file): the file is truncated after 18 whole packets")
	assert.Equal(t, "truncated_file", jsonByType(t, decodeStdin(t, cut, "--json").ok(t))["problem"][0]["kind"])
	decodeStdin(t, cut, "--check").fails(t, exitFailed, "1 problem")

	assert.Contains(t, decodeStdin(t, file[:24]).ok(t), "no iWARP or RoCE v2 found")
	decodeStdin(t, file[:24], "--json").fails(t, exitOK, "no iWARP or RoCE v2 found")
	decodeStdin(t, file[:24], "--check").fails(t, exitFailed, "no iWARP or RoCE v2 found")

	decodeStdin(t, nil).fails(t, exitFailed, "standard input: not a pcap or pcapng file: it is empty")
	runCLI(t, "decode", "decode.go").fails(t, exitFailed, "decode.go: not a pcap or pcapng file")
	runCLI(t, "decode", "absent.pcap").fails(t, exitFailed, "absent.pcap")
	runCLI(t, "decode").fails(t, exitUsage, "give one capture file")
}

// onWrite is a stdout that acts once something has been printed.
type onWrite struct {
	bytes.Buffer
	act func()
}

func (w *onWrite) Write(b []byte) (int, error) {
	defer w.act()
	return w.Buffer.Write(b)
}

func TestDecodeFollowsALivePipeUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	guard := time.AfterFunc(hangGuard, interrupt)
	silence, open := io.Pipe()
	defer open.Close()

	stdout := &onWrite{act: interrupt}
	in := io.MultiReader(bytes.NewReader(readCapture(t, "siw/pingpong.pcap")), silence)
	assert.Equal(t, exitInterrupted, execute(ctx, []string{"decode", "-"}, in, stdout, io.Discard))
	assert.True(t, guard.Stop(), "nothing was printed while the pipe was open")
	assert.Contains(t, stdout.String(), "messages  51 send")
}
