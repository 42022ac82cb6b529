package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRPing(t *testing.T) {
	server, client := runPair(t, "rping -s -v --strict", "rping -C 2 -S 26 -vV -I 127.0.0.1 --strict")
	assert.Equal(t, "ping data: rdma-ping-0: ABCDEFGHIJKL\nping data: rdma-ping-1: BCDEFGHIJKLM\n", client.ok(t))
	assert.Equal(t, "server ping data: rdma-ping-0: ABCDEFGHIJKL\nserver ping data: rdma-ping-1: BCDEFGHIJKLM\n", server.ok(t))
	assert.Equal(t, outcome{}, runLoopback(t, "rping -C 3 -S 65535 -V -a 127.0.0.1"), "success is silent")
}

func TestRPingBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"":                     "give one of -s, -c and --loopback",
		"-s -c":                "give one of",
		"-s --loopback":        "give one of",
		"-c":                   "the server's address in -a",
		"--loopback -P":        "-P is for a server",
		"--loopback -S 25":     `"-S, --size" flag: it must be a whole number from 26 to 65535`,
		"--loopback -C -1":     "--count",
		"--loopback -d":        "-d does not apply",
		"--loopback -q":        "-q does not apply",
		"--loopback 127.0.0.1": "127.0.0.1",
	} {
		runCLI(t, emulated("rping "+flags)...).fails(t, exitUsage, want)
	}
}

func TestRPingPersistent(t *testing.T) {
	server, port := startServer(t, emulated("rping -s -P")...)
	endless := startCLI(t, clientOf(port, "rping -v")...)
	endless.await("rdma-ping-1:")
	runCLI(t, clientOf(port, "rping -S 65")...).fails(t, exitFailed, "is the server's -S at least 65?")
	server.await(`client 127\.0\.0\.1:\d+: round 0: the peer's size is larger`)
	runCLI(t, clientOf(port, "rping -C 3 -V")...).ok(t)
	endless.interrupt()
	endless.wait().ok(t)
	server.interrupt()
	server.wait().ok(t)
}

func TestRPingServerIsKilled(t *testing.T) {
	server, victim := startProcess(t, emulated("rping -s -a 127.0.0.1 -p 0")...)
	client := startCLI(t, clientOf(server.await(`listening on 127.0.0.1:(\d+)\n`)[1], "rping -v")...)
	client.await("rdma-ping-1:")
	assert.NoError(t, victim.Kill())
	client.wait().fails(t, exitFailed, "the peer died")
}
