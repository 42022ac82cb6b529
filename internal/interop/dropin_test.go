package interop

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A cProgram is a pair of command lines, in which ADDR and PORT are replaced.
type cProgram struct {
	name           string
	server, client string
	port           string // if the program has no choice
	prints         string // a pattern for the client's output
	// The same as iwarp commands, if we have them.
	goServer, goClient string
}

// figure starts a result of perftest's. Its times are inf if the machine was too
// busy for it to measure the CPU's clock.
const figure = `(\d|inf )`

func cPrograms() []cProgram {
	const rping = " -a ADDR -p PORT -C 5 -S 4000 -V"
	programs := []cProgram{
		{
			name: "rping", server: "rping -s" + rping, client: "rping -c -v" + rping, prints: `rdma-ping-4: `,
			goServer: "rping -s" + rping, goClient: "rping -c" + rping,
		},
		{name: "rping-q", server: "rping -q -s" + rping, client: "rping -q -c -v" + rping, prints: `rdma-ping-4: `},
		{
			name: "ucmatose", server: "ucmatose -b ADDR -p PORT -c 2 -m", client: "ucmatose -s ADDR -p PORT -c 2 -t 16",
			prints: `(?s)data transfers complete.*return status 0`,
		},
		{name: "rdma_client", server: "rdma_server -s ADDR -p PORT", client: "rdma_client -s ADDR -p PORT", prints: `end 0`},
	}
	for _, test := range []string{"send_lat", "write_lat", "read_lat", "send_bw", "write_bw", "read_bw"} {
		line := test + " -R -F -p PORT -s 1024 -n 100"
		programs = append(programs, cProgram{
			name: "ib_" + test, server: "ib_" + line, client: "ib_" + line + " ADDR", prints: `(?m)^ 1024 +100 +` + figure,
			goServer: line + " --bind ADDR", goClient: line + " ADDR",
		})
	}
	return programs
}

// fi_pingpong's default endpoint is for datagrams. With rdm, libfabric 1.17 crashes
// if the last message and the disconnection both come between two of its polls.
const fiLine = "fi_pingpong -p verbs -c -I 20 -S 4096 -e msg"

var fiPingpong = cProgram{
	name: "fi_pingpong", server: fiLine + " -B PORT", client: fiLine + " -P PORT ADDR", prints: `(?m)^4k +20 +=20 `,
}

// A runner turns a command line into the arguments of start.
type runner func(line ...string) []string

func asShipped(line ...string) []string { return line }

func (r runner) with(flags ...string) runner {
	return func(line ...string) []string { return r(slices.Concat(flags, line)...) }
}

// unhurried leaves perftest's server time to listen again, however busy the machine.
var unhurried = []string{"--refused-wait", "1m"}

// underExec runs a C program on the emulator. The lab and CI build the library
// beforehand, beside the command.
func underExec(t *testing.T, iwarp string) runner {
	dir := filepath.Dir(iwarp)
	if os.Getenv("RDMA_LAB_BIN") == "" {
		start(t, iwarp, "exec", "--build", "--libdir", dir).succeeds()
	}
	return runner(asShipped).with(iwarp, "exec", "--libdir", dir)
}

// converse runs a server and its client, requires both to succeed, and returns
// what they printed.
func (p cProgram) converse(t *testing.T, addr string, server, client runner) (serverOut, clientOut string) {
	t.Helper()
	port := cmp.Or(p.port, freePort(t, addr))
	fill := strings.NewReplacer("ADDR", addr, "PORT", port).Replace
	listener := start(t, server(strings.Fields(fill(p.server))...)...).listening(port)
	clientOut = start(t, client(strings.Fields(fill(p.client))...)...).succeeds()
	require.Regexp(t, p.prints, clientOut)
	return listener.succeeds(), clientOut
}

// check is converse that also wants no Terminate, since some of the programs
// succeed whatever became of their data.
func (p cProgram) check(t *testing.T, addr string, server, client runner) {
	t.Helper()
	serverOut, clientOut := p.converse(t, addr, server, client)
	assert.NotContains(t, serverOut+clientOut, "Terminate")
}

// Each program runs under "iwarp exec" against itself on the device.
func TestDropin(t *testing.T) {
	addr := iwarpAddr(t)
	emulated := underExec(t, iwarpBinary(t)).with(unhurried...).with("--no-loopback")
	for i, p := range append(cPrograms(), fiPingpong) {
		// A program takes seconds to start in the lab, so the short run has one role of each.
		if !testing.Short() || i%2 == 1 {
			t.Run(p.name+"/client", func(t *testing.T) { p.check(t, addr, asShipped, emulated) })
		}
		if !testing.Short() || i%2 == 0 {
			t.Run(p.name+"/server", func(t *testing.T) {
				// On iWARP devices, rping's client fails with -q, in rdma_establish.
				p.client = strings.Replace(p.client, "rping -q", "rping", 1)
				p.check(t, addr, emulated, asShipped)
			})
		}
	}
}
