package interop

import "testing"

// perftestFabricCases are for RoCE and InfiniBand. Those with -c do not go with -R.
func perftestFabricCases() []perftestCase {
	// Within -r, so that no message of UC or UD finds the receives used up.
	const few = " -n 100 -s 1000"
	return []perftestCase{
		{"send_lat", "-n 50", true},
		{"write_lat", "-n 300", true},
		{"read_lat", "-n 50", true},
		{"send_bw", "-n 700 -s 1000", true},
		{"write_bw", "-n 250 -s 4096", true},
		{"read_bw", "-n 200 -s 4096", true},
		{"atomic_lat", "-n 50", false},
		{"atomic_bw", "-n 250 -A CMP_AND_SWAP", false},

		{"send_bw", "-b -q 2" + few, false},
		{"write_bw", "-b -q 2" + few, false},
		{"read_bw", "-b -o 4" + few, false},
		{"send_bw", "-D 2 -f 0 -s 4096", false},
		{"send_bw", "-b -D 2 -f 0 -s 4096", false},
		{"write_lat", "-D 2 -f 0", false},
		// Not send_lat -e, in which perftest misses an event if an answer comes before its acknowledgement.
		{"send_lat", "--use-srq -n 50", false},
		{"read_lat", "-e -n 50", false},
		{"write_bw", "-m 512 -u 18 -S 3 --tclass 96 --retry_count 5" + few, false},

		{"send_lat", "-c UC -n 50", false},
		{"write_lat", "-c UC -n 50", false},
		{"send_bw", "-c UC" + few, false},
		{"write_bw", "-c UC" + few, false},
		{"send_lat", "-c UD -a -m 256 -n 5", false},
		{"send_bw", "-c UD" + few, false},
		{"send_bw", "-c UD -b" + few, false},
	}
}

// TestPerftestOnDeviceByNumber runs the cgo backend against perftest without -R.
func TestPerftestOnDeviceByNumber(t *testing.T) {
	dev := realDevice(t)
	if dev.iwarp {
		t.Skip("an iWARP device connects only with rdma_cm")
	}
	pairing := perftestPairing{addr: dev.addr, iwarp: iwarpBinary(t), backend: "ibv", stock: asShipped}
	for _, c := range perftestFabricCases() {
		if c.quick || !testing.Short() {
			pairing.run(t, c)
		}
	}
}
