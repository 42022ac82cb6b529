package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// limitVariable gives the test binary, run as the command, a resource and its limit.
// A limit on address space counts from what the process has mapped at its start.
const limitVariable = "RUN_WITH_LIMIT"

func init() {
	var resource int
	var limit, pages uint64
	if _, err := fmt.Sscan(os.Getenv(limitVariable), &resource, &limit); err != nil {
		return
	}
	if resource == unix.RLIMIT_AS {
		statm, _ := os.ReadFile("/proc/self/statm") // Sscan fails without it
		if _, err := fmt.Sscan(string(statm), &pages); err != nil {
			panic(err)
		}
		limit += pages * uint64(os.Getpagesize())
	}
	if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		panic(err)
	}
}

func startLimited(t *testing.T, resource, limit int, line string) *job {
	t.Setenv(limitVariable, fmt.Sprint(resource, limit))
	j, _ := startProcess(t, strings.Fields(line)...)
	return j
}

func TestWhatDoesNotFitInMemoryIsRefused(t *testing.T) {
	const room = 1 << 30
	dir := t.TempDir()
	file := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	const head, row = `{"schema":1,"test":"t","backend":"b",`, `{"size":1,"iterations":1,"messages_per_second":1,"bytes_per_second":1}`
	page := " -o " + filepath.Join(dir, "r.html")
	for _, line := range []string{
		"write_bw --loopback -s 8M -q 1000",
		"write_bw --loopback -s 8M -q 32", // each end would fit alone
		"write_bw --bind 127.0.0.1 -p 0 -s 8M -q 1000",
		"send_bw --loopback -s 1M -q 100 --verify",
		"send_lat --loopback -U -n 60000000",
		"tcp_bw --loopback -s 1G",
		"pingpong --loopback -s 1G",
		"report " + file("empty-rows", head+`"results":[{}`+strings.Repeat(",{}", 7e6)+"]}") + page,
		"report " + file("settings", head+`"results":[],"config":{"a":[{}`+strings.Repeat(",{}", 7e6)+"]}}") + page,
		"report " + file("runs", strings.Repeat(head+`"results":[`+row+"]}", 20_000)) + page,
	} {
		out := startLimited(t, unix.RLIMIT_AS, room, line).wait()
		out.fails(t, exitFailed, "of memory, but the limit on address space (ulimit -v) is")
	}
	assert.Contains(t, startLimited(t, unix.RLIMIT_AS, room, "write_bw --loopback -s 1M -q 4 -n 5").wait().ok(t), "BW average")
}

func TestMoreQPsThanDescriptorsAreRefused(t *testing.T) {
	for _, line := range []string{"write_bw --loopback -q 40", "send_bw --bind 127.0.0.1 -p 0 -q 70"} {
		startLimited(t, unix.RLIMIT_NOFILE, 64, line+" --backend emul").wait().
			fails(t, exitFailed, "file descriptors, but the limit (ulimit -n) is 64")
	}
	// Whatever is not refused must work.
	for qps := 24; ; qps-- {
		out := startLimited(t, unix.RLIMIT_NOFILE, 64, fmt.Sprint("write_bw --backend emul --loopback -s 64 -n 5 -q ", qps)).wait()
		if !strings.Contains(out.stderr, "(ulimit -n) is 64") {
			out.ok(t)
			break
		}
	}
}

func TestAServerOutOfDescriptorsTellsItsClient(t *testing.T) {
	t.Run("no second descriptor for the socket", func(t *testing.T) { runOutOfDescriptors(t, "") })
	// A fault puts connections on goroutines, which need no second one.
	t.Run("none to accept with", func(t *testing.T) { runOutOfDescriptors(t, " --fault delay:1us") })
}

func runOutOfDescriptors(t *testing.T, flags string) {
	server := startLimited(t, unix.RLIMIT_NOFILE, 32, "rping -s -P -a 127.0.0.1 -p 0 --backend emul"+flags)
	address := server.await(`listening on (\S+)\n`)[1]
	p, err := emul.Open(emul.Config{})
	require.NoError(t, err)
	defer p.Close()
	var conns []*verbs.Conn
	dial := func() (*verbs.Conn, error) { return verbs.Dial(t.Context(), p, address, verbs.ConnConfig{}) }
	for {
		var c *verbs.Conn
		if c, err = dial(); err != nil {
			break
		}
		conns = append(conns, c)
		require.Less(t, len(conns), 32)
	}
	require.ErrorAs(t, err, new(*verbs.RejectError))
	require.ErrorContains(t, err, "run out of file descriptors")

	for _, c := range conns {
		require.NoError(t, c.Close())
	}
	for tries := 0; errors.As(err, new(*verbs.RejectError)) && tries < 100; tries++ {
		_, err = dial()
	}
	assert.NoError(t, err, "the listener must go on once its clients have left")
}
