//go:build libiwarp && linux

package interop

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An exampleRow is a run of one of the programs that come with rdma-core.
type exampleRow struct {
	flags []string // of iwarp exec
	slow  bool     // it is left out of the quick form
	ipv6  bool
	cProgram
}

// cmExamples are the programs of librdmacm that run on every fabric.
func cmExamples() []cProgram {
	// rsocket is the real librdmacm's, on top of our ids.
	const rstream = " ADDR -p PORT -S 1024 -C 10 -I 10 -T v"
	return append(
		slices.DeleteFunc(cPrograms(), func(p cProgram) bool { return strings.HasPrefix(p.name, "ib_") }), // perftest
		cProgram{name: "rstream", server: "rstream -b" + rstream, client: "rstream -s" + rstream, prints: `(?m)^custom +1k +10 +10 `},
	)
}

// exampleRows run on each rdma-core.
func exampleRows() (rows []exampleRow) {
	for _, p := range cmExamples() {
		rows = append(rows, exampleRow{cProgram: p})
	}
	return append(rows, pingpongRows()...)
}

// pingpongRows connect by QP number. The quick form has one for each program.
func pingpongRows() (rows []exampleRow) {
	for i, program := range []string{"ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"} {
		ways := []string{"roce -g 0", "roce -g 1 -e", "roce -g 3", "ib", "ib -e"}
		if program == "ibv_rc_pingpong" { // the others lack these options
			ways = append(ways, "roce -g 3 -N", "roce -g 1 -N -t", "ib -N -e")
		}
		for j, way := range ways {
			fabric, options, _ := strings.Cut(way, " ")
			line := program + " -p PORT -n 50 -c " + options
			rows = append(rows, exampleRow{
				flags: []string{"--fabric", fabric}, slow: j != i && !strings.HasSuffix(way, "-t"),
				ipv6:     strings.Contains(way, "-g 0") || strings.Contains(way, "-g 1"),
				cProgram: cProgram{name: program + " " + way, server: line, client: line + " ADDR", prints: `(?m)^50 iters in `},
			})
		}
	}
	return rows
}

// testRDMACores runs the programs of the system's rdma-core, and those of the one
// whose prefix is in IWARP_TEST_RDMA_CORE.
func testRDMACores(t *testing.T, emulated runner) {
	run := func(t *testing.T, emulated runner) {
		t.Run("devices", func(t *testing.T) { testDeviceTools(t, emulated) })
		t.Run("roce", func(t *testing.T) { testExamplesOnRoCE(t, emulated) })
		for _, row := range exampleRows() {
			t.Run(row.name, func(t *testing.T) {
				if row.slow {
					fullOnly(t)
				}
				if row.ipv6 {
					needIPv6(t)
				}
				r := emulated.with(row.flags...)
				serverOut, clientOut := row.converse(t, loopback, r, r)
				assert.NotRegexp(t, `Terminate|invalid data|iwarp: (ibv_|the connection|QP)`, serverOut+clientOut)
			})
		}
	}
	t.Run("system", func(t *testing.T) { run(t, emulated) })
	t.Run("newest", func(t *testing.T) {
		prefix := os.Getenv("IWARP_TEST_RDMA_CORE")
		if prefix == "" {
			t.Skip("needs a second rdma-core: set IWARP_TEST_RDMA_CORE to its prefix")
		}
		require.FileExists(t, filepath.Join(prefix, "bin/ibv_devinfo"))
		path := "PATH=" + filepath.Join(prefix, "bin") // alone, so that none of the system's stands in
		run(t, func(line ...string) []string { return append([]string{path}, emulated(line...)...) })
	})
}

func testDeviceTools(t *testing.T, emulated runner) {
	assert.Regexp(t, `emul0\s+020000fffe000001`, start(t, emulated("ibv_devices")...).succeeds())
	out := start(t, emulated("ibv_devinfo", "-v")...).succeeds()
	for _, want := range []string{`transport:\s+iWARP`, `PORT_ACTIVE`, `max_sge:\s+16\n`, `ATOMIC_HCA`} {
		assert.Regexp(t, want, out)
	}
	// From version 65 it asks about completion counters.
	const counters = "iwarp: _ibv_query_comp_cntr_caps is not supported\n"
	assert.NotContains(t, strings.Replace(out, counters, "", 1), "iwarp: ")
	out = start(t, emulated("--profile", "siw", "ibv_devinfo", "-v")...).succeeds()
	assert.Regexp(t, `(?s)max_sge:\s+6\n.*ATOMIC_NONE`, out)

	for fabric, want := range map[string]string{
		"roce": `port_lid:\s+0\n.*link_layer:\s+Ethernet.*GID\[  1\]:\s+::1, RoCE v2\n.*GID\[  3\]:\s+::ffff:127.0.0.1, RoCE v2\n\s*$`,
		"ib":   `port_lid:\s+1\n.*link_layer:\s+InfiniBand.*GID\[  0\]:\s+fe80:`,
	} {
		out = start(t, emulated("--fabric", fabric, "ibv_devinfo", "-v")...).succeeds()
		out = strings.Replace(out, counters, "", 1)
		assert.Regexp(t, `(?s)transport:\s+InfiniBand.*PORT_ACTIVE.*active_mtu:\s+4096.*`+want, out)
		assert.NotContains(t, out, "iwarp: ")
	}
}
