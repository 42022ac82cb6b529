//go:build libiwarp && linux

package interop

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// testCMCases runs each case of testdata/rdmacm on both fabrics.
func testCMCases(t *testing.T, emulated runner) {
	sources, err := filepath.Glob("testdata/rdmacm/*.c")
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "cases")
	start(t, slices.Concat([]string{"cc", "-D_GNU_SOURCE", "-Wall", "-Werror", "-o", program, "testdata/dropin/pair.c"}, sources,
		[]string{"-libverbs", "-lrdmacm"})...).succeeds()
	names := strings.Fields(start(t, program).succeeds())
	require.Contains(t, names, "terms")

	const declined = `iwarp: no connection with \S+: .*the listener is for another type of QP.*\n`
	// The cases that are not listed must print nothing.
	says := map[string]string{
		"rnr_retries":        `iwarp: the connection with \S+ failed: .*the RNR retry count is 0\n`,
		"send_after_the_end": `iwarp: the connection with \S+ failed: .*the peer has disconnected or gone\n`,
		"rejections":         `iwarp: no connection with \S+: .*nobody is listening.*\n` + declined,
		"notified":           `iwarp: rdma_notify: .*IBV_EVENT_COMM_EST.*\n`,
		"no_address":         declined,
		"taken_port":         `iwarp: rdma_bind_addr: port \d+ is taken.*\n`,
		"groups":             `iwarp: rdma_join_multicast: .*unbound\n`,
	}
	for _, fabric := range []string{"roce", "ib"} {
		for _, name := range names {
			t.Run(fabric+"/"+name, func(t *testing.T) {
				out := start(t, emulated("--fabric", fabric, "--refused-wait", "0", program, name, loopback)...).succeeds()
				assert.Regexp(t, "^"+says[name]+"$", out)
			})
		}
	}
	// What the library makes for itself must draw no report.
	t.Run("strict", func(t *testing.T) {
		out, _ := start(t, emulated("--fabric", "roce", "--strict", program, "one_address_for_many", loopback)...).wait()
		assert.NotRegexp(t, `CQ too small|not true`, out)
	})
}
