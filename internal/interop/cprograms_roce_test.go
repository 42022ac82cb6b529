//go:build libiwarp && linux

package interop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// complaint is a line of the library's about a call, a QP or a connection that failed.
const complaint = `(?m)^iwarp: `

func (r runner) withEnv(variables ...string) runner {
	return func(line ...string) []string { return slices.Concat(variables, r(line...)) }
}

// run is a row of p against itself, which must draw no complaint but for those that
// match expected.
func (p cProgram) run(t *testing.T, addr string, r runner, quick bool, expected ...string) {
	t.Run(p.name, func(t *testing.T) {
		if !quick {
			fullOnly(t)
		}
		serverOut, clientOut := p.converse(t, addr, r, r)
		out := serverOut + clientOut
		for _, pattern := range expected {
			out = regexp.MustCompile(`iwarp: `+pattern+`.*\n`).ReplaceAllString(out, "")
		}
		assert.NotRegexp(t, complaint, out)
	})
}

// testExamplesOnRoCE runs the programs that come with librdmacm.
func testExamplesOnRoCE(t *testing.T, emulated runner) {
	roce, ib := emulated.with("--fabric", "roce"), emulated.with("--fabric", "ib")
	for _, p := range cmExamples() {
		p.run(t, loopback, roce, strings.HasPrefix(p.name, "rping"))
		p.name += " on ib"
		p.run(t, loopback, ib, false)
	}
	// Its port is fixed, so each run has an address of its own.
	udaddy := cProgram{
		name: "udaddy", port: "7174", server: "udaddy -b ADDR -c 2", client: "udaddy -s ADDR -c 2 -t 16",
		prints: `(?s)data transfers complete.*return status 0`,
	}
	udaddy.run(t, randomAddress(127), roce, true)
	udaddy.name += " on ib"
	udaddy.run(t, randomAddress(127), ib, false)

	t.Run("mckey", func(t *testing.T) { testMckey(t, roce) })
	t.Run("mckey on ib", func(t *testing.T) { testMckey(t, ib) })
}

func randomAddress(first int) string {
	return fmt.Sprintf("%d.%d.%d.%d", first, 1+rand.N(254), rand.N(256), 1+rand.N(254))
}

// The receivers end only when each has had all the datagrams.
func testMckey(t *testing.T, emulated runner) {
	fullOnly(t) // it sleeps for seconds
	stdbuf, err := exec.LookPath("stdbuf")
	require.NoError(t, err)
	line := []string{stdbuf, "-oL", "mckey", "-m", randomAddress(239)}
	all := []*process{start(t, emulated(line...)...), start(t, emulated(append(line, "-b", loopback)...)...)}
	for _, receiver := range all {
		require.Eventually(t, func() bool { return strings.Contains(receiver.output(), "joined dgid") }, patience, 20*time.Millisecond)
	}
	for _, p := range append(all, start(t, emulated(append(line, "-s")...)...)) {
		out := p.succeeds()
		assert.Contains(t, out, "data transfers complete")
		assert.NotRegexp(t, complaint, out)
	}
}

// testStockOnRoCE runs the programs that are not rdma-core's, each against itself.
func testStockOnRoCE(t *testing.T, iwarp string, emulated runner) {
	roce := emulated.with("--fabric", "roce")
	testPerftestWithItself(t, roce)

	ours, rping := runner(asShipped).with("IWARP_BACKEND=emul", "IWARP_FABRIC=roce", iwarp), cPrograms()[0]
	t.Run("rping with ours", func(t *testing.T) {
		fullOnly(t)
		cProgram{server: rping.goServer, client: rping.client + " -q", prints: rping.prints}.check(t, loopback, ours, roce)
		cProgram{server: rping.server + " -q", client: rping.goClient}.check(t, loopback, roce, ours)
	})

	const inUse = `ibv_\w+: .*in use` // qperf and fio free their objects in the wrong order
	qperf := func(name, args, prints string, r runner) {
		// Its server has requests on their way when the client ends a test.
		cProgram{name: name, server: "qperf -lp PORT", client: "qperf -lp PORT -t 1 -to 60 ADDR " + args + " quit", prints: "(?s)" + prints}.
			run(t, loopback, r, false, inUse, `(the connection with|QP) \S+ failed: .*no answer from QP`)
	}
	const latency, bw, received = `.*latency += +[1-9]`, `.*  bw += +[1-9]`, `.*recv_bw += +[1-9]`
	qperf("qperf rc", "-cm1 rc_lat rc_bi_bw rc_rdma_read_bw rc_rdma_write_bw ver_rc_fetch_add", latency+bw+bw+bw+`.*msg_rate += +[1-9]`, roce)
	// Without rdma_cm it knows only LIDs, and with it only RC.
	qperf("qperf on ib", "rc_lat uc_lat uc_bw ud_lat ud_bw", latency+latency+received+latency+received, emulated.with("--fabric", "ib"))

	for _, verb := range []string{"write", "read", "send"} {
		// It allows no RNR retry and gives no credit, so the server needs a receive for each Send.
		const line = "fio --name=test --ioengine=rdma --port=PORT --bs=64k --size=4m"
		cProgram{
			name: "fio " + verb, server: line + " --rw=read --iodepth=64", client: line + " --rw=write --iodepth=4 --hostname=ADDR --verb=" + verb,
			prints: `(?s)err= 0.*io=4096KiB`,
		}.run(t, loopback, roce, false, inUse)
	}

	for _, endpoint := range []string{"msg", "rdm", "dgram"} {
		line := "fi_pingpong -p verbs -c -I 20 -S 1024 -e " + endpoint
		// libfabric finds the limit of inline data by trial.
		cProgram{name: "fi_pingpong " + endpoint, server: line + " -B PORT", client: line + " -P PORT ADDR", prints: `(?m)^1k +20 +=20 `}.
			run(t, loopback, roce.with("--loopback-only"), endpoint == "dgram", `ibv_create_qp: .*MaxInline`)
	}

	t.Run("ucx", func(t *testing.T) { testUCX(t, roce) })
	t.Run("mpi", func(t *testing.T) { testMPI(t, iwarp, roce) })
}

func testPerftestWithItself(t *testing.T, roce runner) {
	const some = " -n 20"
	var lines []string
	for _, verb := range []string{"send", "write", "read", "atomic"} {
		lines = append(lines, verb+"_lat"+some, verb+"_bw"+some)
	}
	lines = append(lines, "send_lat -c UD"+some, "send_bw -c UD -n 1000", "write_bw -q 8"+some, "send_bw -q 8"+some, "send_bw -b"+some,
		"read_bw -b"+some, "send_lat -e"+some, "send_bw -e -s 1024", "read_bw -e -s 1024", "read_bw -a -n 5", "send_bw -D 2 -s 1024",
		"send_bw --use-srq -q 2 -s 1024", "send_lat --use-srq"+some)
	for _, line := range slices.Clone(lines) {
		lines = append(lines, line+" -R")
	}
	// With -R, perftest refuses UC and picks the GID itself.
	lines = append(lines, "send_lat -c UC"+some, "send_bw -c UC"+some, "write_bw -c UC"+some, "send_lat -x 3"+some, "write_bw -x 2"+some)

	quick := []string{"read_lat" + some, "send_bw -e -s 1024", "send_bw -c UD -n 1000 -R"}
	for _, line := range lines {
		p := cProgram{name: "ib_" + line, server: "ib_" + line + " -F -p PORT", prints: `(?m)^ \d+ +[1-9]\d* +` + figure}
		if p.client = p.server + " ADDR"; strings.Contains(line, " -a ") {
			p.prints = `(?m)^ 8388608 +5 +` + figure
		}
		p.run(t, loopback, roce, slices.Contains(quick, line))
	}
}

// With these transports, UCX has no way but the device's.
func testUCX(t *testing.T, roce runner) {
	fullOnly(t)
	out := start(t, roce("ucx_info", "-d")...).succeeds()
	for _, transport := range []string{"rc_verbs", "ud_verbs"} {
		assert.Regexp(t, `Transport: `+transport+`\n#\s+Device: emul0:1\n`, out)
	}
	for _, test := range []string{"tag_lat -s 8", "tag_bw -s 100000", "ucp_put_bw -s 4096", "ucp_get -s 4096"} {
		cProgram{
			name: test, server: "ucx_perftest -p PORT", client: "ucx_perftest ADDR -p PORT -n 100 -w 10 -t " + test, prints: `(?m)^Final: +100 `,
		}.run(t, loopback, roce.withEnv("UCX_TLS=rc_v,ud_v"), false)
	}
}

func testMPI(t *testing.T, iwarp string, roce runner) {
	fullOnly(t)
	const ranks, words = 4, 1 << 16
	dir := t.TempDir()
	program := filepath.Join(dir, "ring")
	start(t, "mpicc", "-Wall", "-Werror", "-o", program, "testdata/mpi/ring.c").succeeds()
	out := start(t, roce.withEnv("UCX_TLS=rc_v,ud_v,self")("--pcap", filepath.Join(dir, "mpi.pcapng"),
		"mpirun", "-n", strconv.Itoa(ranks), "--oversubscribe", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo",
		"--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any", "--mca", "btl", "self", program)...).succeeds()
	assert.NotRegexp(t, complaint, out)

	files, err := filepath.Glob(filepath.Join(dir, "mpi*.pcapng"))
	require.NoError(t, err)
	var recorded []byte
	busy := 0
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		if len(data) > 2*8*words { // a rank sends the large message, and gets one
			recorded, busy = append(recorded, data...), busy+1
			assert.Contains(t, start(t, iwarp, "decode", "--summary", file).succeeds(), " 0 violations, 0 problems")
		}
	}
	assert.Equal(t, ranks, busy)
	for rank := range uint64(ranks) {
		assert.Contains(t, out, fmt.Sprintf("rank %d of %d is right\n", rank, ranks))
		// A packet may end within one of the two.
		has := func(i uint64) bool {
			return bytes.Contains(recorded, binary.NativeEndian.AppendUint64(nil, (rank+1)*1000003+i))
		}
		assert.True(t, has(words-1) || has(words-2), "the captures have the end of rank %d's message", rank)
	}
}
