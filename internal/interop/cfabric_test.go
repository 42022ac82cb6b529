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

// testFabricCases runs each case of testdata/fabric on RoCE and InfiniBand, and checks
// its stderr too.
func testFabricCases(t *testing.T, emulated runner) {
	sources, err := filepath.Glob("testdata/fabric/*.c")
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "cases")
	start(t, slices.Concat([]string{"cc", "-D_GNU_SOURCE", "-O1", "-Wall", "-Werror", "-o", program, "testdata/dropin/pair.c"}, sources,
		[]string{"-libverbs", "-lrdmacm"})...).succeeds()
	names := strings.Fields(start(t, program).succeeds())
	require.Contains(t, names, "datagrams")

	const failed = `iwarp: QP 0x[0-9a-f]{6} failed: `
	// The cases that are not listed must print nothing.
	says := map[string]string{
		"port_and_gids":              `iwarp: ibv_query_gid_table: .*room for.*\n`,
		"states":                     `iwarp: ibv_post_recv: .*RESET\niwarp: ibv_modify_qp: .*needs IBV_QP_ACCESS_FLAGS.*\n`,
		"send_with_immediate":        `iwarp: ibv_post_send: .*UC QP has no Read\n`,
		"peer_not_ready":             failed + `.*INIT.*\n` + failed + `.*no receive posted.*\n`,
		"access_flags_count":         `(` + failed + `.*do not allow RemoteWrite\n){2}`,
		"datagrams":                  `iwarp: ibv_post_send: .*ibv_ah .*destroyed.*\niwarp: ibv_create_ah: .*port 2.*\n`,
		"send_queue_error":           failed + `.*names no region.*\n`,
		"multicast":                  `iwarp: ibv_detach_mcast: .*not a member\n`,
		"wr_batch_is_all_or_nothing": `iwarp: ibv_wr_complete: .*65 bytes inline.*\n`,
		"wr_datagram":                `iwarp: ibv_create_qp_ex: Write on a UD QP is not supported\n`,
		"window_of_type_1":           `iwarp: ibv_dereg_mr: .*in use.*\n(` + failed + `.*\n){3}iwarp: ibv_post_send: .*of type 1.*\n` + failed + `.*\n`,
		"zero_based_window":          `(` + failed + `.*outside.*\n){2}`,
		"reregistration":             `iwarp: ibv_rereg_mr: .*\n(` + failed + `.*another protection domain.*\n){2}(` + failed + `.*not grant.*\n){2}`,
		"resizing":                   `iwarp: ibv_modify_srq: .*2 receives are in use.*\niwarp: ibv_resize_cq: .*holds 5.*\n`,
	}
	for _, name := range names {
		for _, fabric := range []string{"roce", "ib"} {
			if name == "habit_gid_as_source" && fabric == "ib" {
				continue // its GIDs are no IP addresses
			}
			t.Run(name+"/"+fabric, func(t *testing.T) {
				if name == "habit_gid_as_source" {
					needIPv6(t)
				}
				assert.Regexp(t, "^"+says[name]+"$", start(t, emulated("--fabric", fabric, program, name, loopback)...).succeeds())
			})
		}
		if strings.HasPrefix(name, "habit_") {
			t.Run(name+"/iwarp", func(t *testing.T) {
				out, status := ending(t, start(t, emulated(program, name, loopback)...))
				assert.Equal(t, 1, status.ExitStatus())
				assert.Regexp(t, `(?m)^iwarp: .*--fabric roce`, out)
			})
		}
	}
}
