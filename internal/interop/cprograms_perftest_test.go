//go:build libiwarp && linux

package interop

import (
	"slices"
	"strings"
	"testing"
)

// testPerftestOnFabrics puts our commands at either end against perftest, on the
// emulator's RoCE and InfiniBand.
func testPerftestOnFabrics(t *testing.T, iwarp string, emulated runner) {
	rows := func(options, flags string, quick func(perftestCase) bool, cases []perftestCase) {
		p := perftestPairing{addr: loopback, iwarp: iwarp, backend: "emul", ours: strings.Fields(options), both: strings.Fields(flags)}
		p.stock = emulated.with(p.ours...)
		t.Run(strings.TrimSpace(options+" "+flags), func(t *testing.T) {
			for _, c := range cases {
				if quick(c) || !testing.Short() {
					p.run(t, c)
				}
			}
		})
	}
	only := func(test string) func(perftestCase) bool {
		return func(c perftestCase) bool { return c.quick && c.test == test }
	}
	all := perftestFabricCases()
	reliable := slices.DeleteFunc(slices.Clone(all), func(c perftestCase) bool { return c.has("-c") })
	rows("--fabric roce", "", only("send_lat"), append(all, perftestCase{"send_bw", "-a -n 5", false}))
	rows("--fabric roce", "-R", only("none"), reliable)
	rows("--fabric roce", "-x 2", only("none"), all[:1])
	rows("--fabric ib", "", only("write_bw"), append(all[:6:6], perftestCase{"send_lat", "-c UD -n 50", false}))
	rows("--fabric ib", "-x 0", only("none"), all[:1])
	// perftest gives no credit on RoCE, so only retries get a Send past so few receives.
	rows("--profile roce", "-R", only("send_bw"), []perftestCase{{"send_bw", "-n 700 -s 1000 -r 8", true}})
}
