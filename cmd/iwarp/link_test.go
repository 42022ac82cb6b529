package main

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/goiwarp/iwarp/bench"
)

// emulated splits a command line, and keeps it on the emulator in any build.
func emulated(line string, more ...string) []string {
	args := append(strings.Fields(line), more...)
	if strings.HasPrefix(line, "tcp_") {
		return args
	}
	return append(args, "--backend", "emul")
}

// clientOf is emulated for the client of a server on a port of 127.0.0.1.
func clientOf(port, line string) []string {
	if strings.HasPrefix(line, "rping") {
		return emulated(line, "-p", port, "-c", "-a", "127.0.0.1")
	}
	return emulated(line, "-p", port, "127.0.0.1")
}

func runLoopback(t *testing.T, line string, more ...string) outcome {
	t.Helper()
	return runCLI(t, append(emulated(line, more...), "--loopback")...)
}

func runPair(t *testing.T, serverLine, clientLine string) (server, client outcome) {
	t.Helper()
	j, port := startServer(t, emulated(serverLine)...)
	client = runCLI(t, clientOf(port, clientLine)...)
	return j.wait(), client
}

// onlyReport requires that the text is one report on one line.
func onlyReport(t *testing.T, text string) *bench.Report {
	t.Helper()
	reports, err := bench.ReadReports(strings.NewReader(text))
	require.NoError(t, err, text)
	require.Len(t, reports, 1)
	require.Equal(t, 1, strings.Count(text, "\n"))
	return reports[0]
}

func listenTCP(t *testing.T) (ln net.Listener, port string) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln, strconv.Itoa(ln.Addr().(*net.TCPAddr).Port)
}

// shortRuns has a command of each kind.
var shortRuns = []string{"pingpong -T 0.01", "rping -C 2", "send_lat -n 5", "tcp_bw -n 5"}

func TestNobodyListening(t *testing.T) {
	// The port of a connection's near end is ours, and has no listener.
	ln, _ := listenTCP(t)
	conn, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	port := strconv.Itoa(conn.LocalAddr().(*net.TCPAddr).Port)
	for _, line := range shortRuns {
		t.Run(line, func(t *testing.T) {
			t.Parallel() // Windows takes seconds to refuse
			out := runCLI(t, clientOf(port, line)...)
			out.fails(t, exitFailed, "nobody is listening on 127.0.0.1:"+port)
			assert.Equal(t, 1, strings.Count(out.stderr, "nobody is listening"), out.stderr)
		})
	}
}

func TestPortInUse(t *testing.T) {
	_, port := listenTCP(t)
	for _, line := range []string{"pingpong", "rping -s", "send_lat", "tcp_bw"} {
		runCLI(t, emulated(line, "--bind", "127.0.0.1", "-p", port)...).fails(t, exitFailed, "is in use; choose another with -p")
	}
}

func TestPeerIsNotIWARP(t *testing.T) {
	ln, port := listenTCP(t)
	var server sync.WaitGroup
	defer server.Wait()
	defer ln.Close()
	server.Go(func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	})
	for _, line := range shortRuns[:3] {
		runCLI(t, clientOf(port, line)...).fails(t, exitFailed, "does not speak iWARP")
	}
	runCLI(t, clientOf(port, "tcp_lat")...).fails(t, exitFailed, `the peer is not running tcp_lat: it began with "HT"`)
}

func TestClientIsNotIWARP(t *testing.T) {
	server, port := startServer(t, emulated("send_lat -n 5")...)
	for range 2 {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		require.NoError(t, err)
		_, err = io.WriteString(conn, "6.06")
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, conn)
		conn.Close()
	}
	runCLI(t, clientOf(port, "send_lat -n 5")...).ok(t)
	served := server.wait()
	served.ok(t)
	assert.Equal(t, 1, strings.Count(served.stderr, "does not speak iWARP; if it is perftest, give it -R"), served.stderr)
}

func TestPeerIsAnotherTest(t *testing.T) {
	server, client := runPair(t, "pingpong", "send_lat")
	server.fails(t, exitFailed, "the peer is not a ping-pong")
	client.fails(t, exitFailed, "a ping-pong server")
	server, client = runPair(t, "send_lat", "pingpong")
	server.fails(t, exitFailed, "is it running send_lat?")
	client.fails(t, exitFailed, "the peer is not a ping-pong")
}

func TestBadAddresses(t *testing.T) {
	for line, want := range map[string]string{
		"pingpong --loopback 127.0.0.1": "takes no host",
		"pingpong 127.0.0.1:5":          "give that with --port",
		"pingpong -p 0 127.0.0.1":       "--port must be from 1 to 65535",
		"pingpong -p 65536":             `"-p, --port" flag: it must be a whole number from 0 to 65535`,
		"pingpong []":                   "the host is empty",
		"tcp_lat 127.0.0.1 127.0.0.1":   "at most one host",
		"tcp_lat --bind localhost":      "must be an IP address",
	} {
		runCLI(t, emulated(line)...).fails(t, exitUsage, want)
	}
}

func TestDeviceChoice(t *testing.T) {
	assert.Equal(t, "emul0", onlyReport(t, runLoopback(t, "send_lat -n 1 -d emul0 -i 1 --json").ok(t)).Device)
	runLoopback(t, "send_lat -d mlx5_0").fails(t, exitFailed, `no device matches -d "mlx5_0" -i 1`, "emul0 port 1")
	runLoopback(t, "pingpong -i 2").fails(t, exitFailed, "no device matches -i 2;")
}

func TestIPv6(t *testing.T) {
	if !nettest.SupportsIPv6() {
		t.Skip("no IPv6")
	}
	for _, line := range shortRuns {
		runLoopback(t, line, "--bind", "::1").ok(t)
	}
	line := "tcp_lat -n 1 --bind [::1]"
	if runtime.GOOS != "windows" { // which sets no traffic class
		line += " --tos 32"
	}
	server := startCLI(t, emulated(line, "-p", "0")...)
	port := server.await(`listening on \[::1\]:(\d+)\n`)[1]
	assert.Contains(t, runCLI(t, emulated(line, "-p", port, "[::1]")...).ok(t), "remote address: [::1]:"+port)
	server.wait().ok(t)
}

func TestEmulatorOptionsAreRecorded(t *testing.T) {
	for _, line := range []string{"pingpong -T 0.01", "read_bw -n 5 -s 100"} {
		plain := onlyReport(t, runLoopback(t, line, "--json", "--crc", "on").ok(t))
		assert.Equal(t, true, plain.Config["crc_in_use"])
		assert.NotContains(t, plain.Config, "strict")

		pcap := filepath.Join(t.TempDir(), "run.pcapng")
		report := onlyReport(t, runLoopback(t, line+" --json --strict --profile t6 --fault delay:1ms --no-crc --pcap", pcap).ok(t))
		assert.Subset(t, report.Settings(),
			[]string{"strict=true", "profile=t6", "fault=delay:1ms", "crc=off", "crc_in_use=false", "pcap=true"})
		assert.Contains(t, runCLI(t, "decode", pcap).ok(t), "Send")
		_, err := bench.Compare(plain, report)
		assert.ErrorIs(t, err, bench.ErrIncomparable)
	}
	runLoopback(t, "send_lat --fault frob").fails(t, exitUsage, "--fault")
	runLoopback(t, "rping --profile frob").fails(t, exitUsage, "--profile")
	runLoopback(t, "pingpong --pcap", filepath.Join(t.TempDir(), "no", "such")).fails(t, exitFailed, "--pcap")
}

func TestAFailedRunStillPrintsItsReport(t *testing.T) {
	for _, line := range []string{"pingpong -T 0", "send_lat --warmup 0"} {
		out := runLoopback(t, line, "--json", "--fault", "corrupt:30")
		out.fails(t, exitFailed, "CRC")
		report := onlyReport(t, out.stdout)
		assert.Contains(t, report.Error, "CRC")
		require.Len(t, report.Results, 1)
		assert.Positive(t, report.Results[0].Iterations)
	}
}

func TestInterruptedWhileListening(t *testing.T) {
	for _, line := range []string{"pingpong", "rping -s", "send_lat", "tcp_bw"} {
		server, _ := startServer(t, emulated(line)...)
		server.interrupt()
		server.wait().fails(t, exitInterrupted, "interrupted")
	}
}

func TestPeerIsKilled(t *testing.T) {
	const peerLeft = "the peer left before the test was over"
	for _, c := range []struct{ line, running, want string }{
		{"pingpong -T 0 -v", "remote address", "the peer died"},
		{"send_lat -D 1000", "remote address", peerLeft},
		{"write_lat -n 1000000000", "remote address", peerLeft},
		{"send_bw -D 1000 -s 64 -e --use-srq", "remote address", peerLeft},
		{"read_bw -D 1000 -s 64", "remote address", peerLeft},
		{"tcp_lat -D 1000", "remote address", peerLeft},
		{"tcp_bw -D 1000 -e", "remote address", peerLeft},
	} {
		kill := func(t *testing.T, victim *os.Process, hangUp func(), survivor *job) {
			survivor.await(c.running)
			require.NoError(t, victim.Kill())
			hangUp()
			survivor.wait().fails(t, exitFailed, c.want)
		}
		t.Run(c.line+"/client", func(t *testing.T) {
			t.Parallel()
			server, port := startServer(t, emulated(c.line)...)
			port, hangUp := relayUnderWine(t, port)
			_, victim := startProcess(t, clientOf(port, c.line)...)
			kill(t, victim, hangUp, server)
		})
		t.Run(c.line+"/server", func(t *testing.T) {
			t.Parallel()
			server, victim := startProcess(t, emulated(c.line+" --bind 127.0.0.1 -p 0")...)
			port, hangUp := relayUnderWine(t, server.await(`listening on \S+:(\d+)\n`)[1])
			kill(t, victim, hangUp, startCLI(t, clientOf(port, c.line)...))
		})
	}
}
