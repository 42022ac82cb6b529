package interop

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// command is the start of an iwarp command line that runs on the stack.
func (s stack) command(t *testing.T, name string) []string {
	t.Helper()
	line := []string{iwarpBinary(t), name, "--backend", s.cfg.Backend}
	if s.cfg.Emul.Portable {
		line = append(line, "--portable")
	}
	return line
}

// rping runs a server and a client that compares what comes back.
func rping(t *testing.T, addr string, server, client []string, size int) {
	t.Helper()
	const rounds = 10
	port := freePort(t, addr)
	flags := []string{"-a", addr, "-p", port, "-S", strconv.Itoa(size), "-C", strconv.Itoa(rounds), "-v", "-V"}
	listener := start(t, append(append(server, "-s"), flags...)...).listening(port)
	clientOut := start(t, append(append(client, "-c"), flags...)...).succeeds()
	serverOut, err := listener.wait()
	// Stock rping gives that status when siw fails the last Send; see overtaken.
	if !strings.Contains(serverOut, "cq completion failed status 2") {
		require.NoError(t, err)
	}
	for _, out := range []string{clientOut, serverOut} {
		require.Equal(t, rounds, strings.Count(out, "ping data: rdma-ping-"))
		require.Contains(t, out, fmt.Sprintf("ping data: rdma-ping-%d: JKLMNOPQRSTU", rounds-1))
	}
}

func eachRpingSize(t *testing.T, s stack, test func(t *testing.T, size int)) {
	skipQuickClient(t, s)
	sizes := []int{26, 5001, 65535}
	if testing.Short() {
		sizes = sizes[1:2]
	}
	for _, size := range sizes {
		t.Run(strconv.Itoa(size), func(t *testing.T) { test(t, size) })
	}
}

func TestStockRpingServer(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		eachRpingSize(t, s, func(t *testing.T, size int) {
			rping(t, s.addr(t), []string{"rping"}, s.command(t, "rping"), size)
		})
	})
}

func TestStockRpingClient(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		eachRpingSize(t, s, func(t *testing.T, size int) {
			rping(t, s.addr(t), s.command(t, "rping"), []string{"rping"}, size)
		})
	})
}
