//go:build libiwarp && linux

package interop

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const loopback = "127.0.0.1"

// TestCPrograms runs C programs on the emulator over loopback. It needs no device.
func TestCPrograms(t *testing.T) {
	iwarp := iwarpBinary(t)
	emulated := underExec(t, iwarp)
	t.Run("cases", func(t *testing.T) { testCases(t, emulated) })
	t.Run("rdma_cm", func(t *testing.T) { testCMCases(t, emulated) })
	t.Run("fabric", func(t *testing.T) { testFabricCases(t, emulated) })
	t.Run("rdma-core", func(t *testing.T) { testRDMACores(t, emulated.with(unhurried...)) })
	t.Run("pyverbs", func(t *testing.T) { testPyverbs(t, emulated) })
	t.Run("process", func(t *testing.T) { testProcess(t, emulated) })
	t.Run("options", func(t *testing.T) { testExecOptions(t, iwarp, emulated) })
	t.Run("perftest", func(t *testing.T) { testPerftestOnFabrics(t, iwarp, emulated.with(unhurried...)) })
	t.Run("roce", func(t *testing.T) { testStockOnRoCE(t, iwarp, emulated.with(unhurried...)) })
	t.Run("stock", func(t *testing.T) { testStock(t, iwarp, emulated.with(unhurried...)) })
}

// fullOnly leaves a row out of the quick form.
func fullOnly(t *testing.T) {
	if testing.Short() {
		t.Skip("runs in .ci/c-programs --full")
	}
}

func needIPv6(t *testing.T) {
	ln, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("needs IPv6: %v", err)
	}
	require.NoError(t, ln.Close())
}

func testStock(t *testing.T, iwarp string, emulated runner) {
	ours := runner(asShipped).with("IWARP_BACKEND=emul", iwarp)
	for _, p := range cPrograms() {
		if strings.HasPrefix(p.name, "ib_") { // testRDMACores has the others
			t.Run(p.name, func(t *testing.T) { p.check(t, loopback, emulated, emulated) })
		}
		if p.goServer == "" {
			continue
		}
		t.Run(p.name+"/go-server", func(t *testing.T) {
			fullOnly(t)
			cProgram{server: p.goServer, client: p.client, prints: p.prints}.check(t, loopback, ours, emulated)
		})
		t.Run(p.name+"/go-client", func(t *testing.T) {
			fullOnly(t)
			cProgram{server: p.server, client: p.goClient}.check(t, loopback, emulated, ours)
		})
	}
	t.Run("rping/ipv6", func(t *testing.T) {
		needIPv6(t)
		cPrograms()[0].check(t, "::1", emulated, emulated)
	})
	// Not ib_send_bw -e, whose sender sleeps for a credit that raises no event.
	for _, line := range []string{"ib_send_lat -e", "ib_read_bw -e", "ib_atomic_lat", "ib_write_bw -l 8 -b"} {
		t.Run(line, func(t *testing.T) {
			fullOnly(t)
			line += " -R -F -p PORT -n 96"
			cProgram{server: line, client: line + " ADDR", prints: `(?m)^ \d+ +\d+ +` + figure}.check(t, loopback, emulated, emulated)
		})
	}
	// With two QPs, perftest credits the one that posted a receive, not the one that
	// used it, and a sender with more credit than messages stops for good.
	t.Run("ib_send_bw --use-srq", func(t *testing.T) {
		const line = "ib_send_bw --use-srq -R -F -p PORT -n 96"
		cProgram{server: line, client: line + " ADDR", prints: `(?m)^ 65536 +96 +\d`}.check(t, loopback, emulated, emulated)
	})
	// These programs send before their peer has posted a receive.
	patient := emulated.with("--recv-wait", "1m")
	for _, verb := range []string{"write", "read", "send"} {
		t.Run("fio/"+verb, func(t *testing.T) {
			if verb != "write" {
				fullOnly(t)
			}
			const line = "fio --name=test --ioengine=rdma --port=PORT --bs=64k --size=4m --iodepth=4"
			cProgram{
				server: line + " --rw=read", client: line + " --rw=write --hostname=ADDR --verb=" + verb,
				prints: `(?s)err= 0.*io=4096KiB`,
			}.check(t, loopback, patient, patient)
		})
	}
	t.Run("qperf", func(t *testing.T) {
		fullOnly(t)
		cProgram{
			server: "qperf -lp PORT", client: "qperf -lp PORT -cm1 -t 1 -to 60 ADDR rc_lat rc_bi_bw rc_rdma_write_bw ver_rc_fetch_add quit",
			prints: `(?s)latency += .*bw += .*bw += .*msg_rate += `,
		}.check(t, loopback, patient, patient)
	})
	t.Run(fiPingpong.name, func(t *testing.T) {
		fiPingpong.check(t, loopback, emulated.with("--loopback-only"), emulated.with("--loopback-only"))
	})
}

// testCases runs each case of testdata/dropin, and checks its stderr too.
func testCases(t *testing.T, emulated runner) {
	sources, err := filepath.Glob("testdata/dropin/*.c")
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "cases")
	start(t, slices.Concat([]string{"cc", "-D_GNU_SOURCE", "-O1", "-Wall", "-Werror", "-o", program}, sources,
		[]string{"-libverbs", "-lrdmacm", "-pthread"})...).succeeds()
	names := strings.Fields(start(t, program).succeeds())
	require.Contains(t, names, "life_cycle")

	flags := map[string][]string{
		"late_receive":                      {"--recv-wait", "1m"},
		"exit_gives_up_on_a_deaf_peer":      {"--recv-wait", "1m", "--linger", "200ms"},
		"exit_gives_up_on_a_completed_send": {"--fault", "stall:1", "--linger", "200ms"},
		"deviceless_loopback":               {"--no-loopback"},
		"a_qp_on_each_of_two_devices":       {"--emul-devices", "a=127.0.0.1/32,b=127.0.0.2/32"},
		"listening_again":                   {"--refused-wait", "1m"},
	}
	// The cases that are not listed must print nothing.
	says := map[string]string{
		"chains":                            `^iwarp: ibv_post_send: .*100 SGEs.*\n$`,
		"no_receive":                        `(?m)^iwarp: the connection with 127\.0\.0\.1:\d+ failed: .*no receive posted.*--fabric roce`,
		"bad_remote_key":                    `^(iwarp: the connection with \S+ failed: .*\n){2}$`,
		"bad_local_address":                 `(?m)^iwarp: the connection with \S+ failed: `,
		"overrun":                           `^iwarp: ibv_poll_cq: .*overrun.*\n$`,
		"shared_receives":                   `^iwarp: ibv_destroy_srq: .*in use.*\n$`,
		"windows":                           `^iwarp: ibv_dereg_mr: .*in use.*\n$`,
		"misuse":                            `(?m)^iwarp: ibv_reg_mr: .*not all writable`,
		"unsupported":                       `(?m)^iwarp: ibv_create_ah: .*--fabric roce`,
		"life_cycle":                        `^iwarp: rdma_connect: .*IRD is 200.*\n$`,
		"nobody_listens":                    `^iwarp: no connection with \S+: .*refused.*\n$`,
		"not_listening_again":               `^(iwarp: no connection with .*\n)?$`, // rejected, or too late even for that
		"own_qps":                           `(?m)^iwarp: ibv_modify_qp: .*connecting a QP without rdma_cm.*--fabric roce`,
		"qp_attributes":                     `^iwarp: ibv_modify_qp: .*mask.*\niwarp: ibv_modify_qp: .*an alternate path.*\n$`,
		"no_sigpipe":                        `^(iwarp: .*connection lost.*\n)*$`,
		"exit_gives_up_on_a_deaf_peer":      `^iwarp: exiting with 1 send request\(s\) unfinished.*\n$`,
		"exit_gives_up_on_a_completed_send": `^iwarp: close the connection to \S+: sent data may not have arrived: .*\n$`,
		"fork_after_use":                    `^iwarp: ibv_poll_cq: .*before a fork\n$`,
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			var out string
			if p := start(t, emulated.with(flags[name]...)(program, name, loopback)...); strings.HasPrefix(name, "exit_gives_up") {
				var status syscall.WaitStatus
				out, status = ending(t, p)
				assert.Equal(t, 1, status.ExitStatus())
			} else {
				out = p.succeeds()
			}
			if pattern, ok := says[name]; ok {
				assert.Regexp(t, pattern, out)
			} else {
				assert.Empty(t, out)
			}
			if name == "unsupported" {
				calls := regexp.MustCompile(`(?m)^\w+$`).FindAllString(out, -1)
				require.NotEmpty(t, calls)
				for _, call := range calls {
					assert.Len(t, regexp.MustCompile(`(?m)^iwarp: `+call+`\b.*( not supported$|--fabric roce)`).FindAllString(out, -1), 1, call)
				}
			}
		})
	}
	t.Run("strict", func(t *testing.T) {
		out, status := ending(t, start(t, emulated("--strict", program, "buffer_changed", loopback)...))
		assert.Equal(t, 1, status.ExitStatus())
		assert.Regexp(t, `^strict: .*changed.*\(Write, ID 0\)\niwarp: strict mode made 1 report`, out)

		out, status = ending(t, start(t, emulated("--strict", "--profile", "siw", program, "server_sends_first", loopback)...))
		assert.Equal(t, 1, status.ExitStatus())
		assert.Regexp(t, `(?m)^iwarp: the connection with \S+ failed: responder sends first: .*\(Send, ID 0\)$`, out)
		assert.NotRegexp(t, `\.go:|not true`, out)
	})
	t.Run("ipv6", func(t *testing.T) {
		needIPv6(t)
		start(t, emulated(program, "life_cycle", "::1")...).succeeds()
	})
}

// ending returns what a program that must not succeed printed, and how it ended.
func ending(t *testing.T, p *process) (string, syscall.WaitStatus) {
	t.Helper()
	out, err := p.wait()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit)
	return out, exit.Sys().(syscall.WaitStatus)
}

func testProcess(t *testing.T, emulated runner) {
	_, status := ending(t, start(t, emulated("sh", "-c", "ibv_devices && exit 42")...))
	assert.Equal(t, 42, status.ExitStatus())

	// A shell inherits the library, and must not pay for it with Go's threads.
	assert.Regexp(t, `Threads:\s+1\n`, start(t, emulated("sh", "-c", "cat /proc/$$/status; true")...).succeeds())

	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGUSR1} {
		port := freePort(t, loopback)
		server := start(t, emulated("rping", "-s", "-a", loopback, "-p", port)...).listening(port)
		require.NoError(t, server.cmd.Process.Signal(signal))
		_, status = ending(t, server)
		assert.Equal(t, signal, status.Signal())
	}
}

func testExecOptions(t *testing.T, iwarp string, emulated runner) {
	rping := cPrograms()[0]
	preloaded := runner(asShipped).with("LD_PRELOAD=" + filepath.Join(filepath.Dir(iwarp), "libiwarp.so"))

	t.Run("pcap", func(t *testing.T) {
		dir := t.TempDir()
		file := filepath.Join(dir, "rping.pcapng")
		rping.check(t, loopback, emulated.with("--pcap", file), preloaded.with("IWARP_PCAP="+file))
		files, err := filepath.Glob(filepath.Join(dir, "rping*.pcapng"))
		require.NoError(t, err)
		require.Len(t, files, 2, "each process has its own")
		for _, file := range files {
			data, err := os.ReadFile(file)
			require.NoError(t, err)
			assert.Contains(t, string(data), "MPA ID Req Frame")
			assert.Equal(t, 10, strings.Count(string(data), "rdma-ping-"), "5 Reads and 5 Writes")
		}
	})
	t.Run("bad variable", func(t *testing.T) {
		out, _ := ending(t, start(t, preloaded("IWARP_MSS=many", "ibv_devices")...))
		assert.Contains(t, out, `iwarp: IWARP_MSS="many"`)
	})
	t.Run("fault", func(t *testing.T) {
		port := freePort(t, loopback)
		server := start(t, emulated("rping", "-s", "-a", loopback, "-p", port)...).listening(port)
		start(t, emulated("--fault", "corrupt:5", "rping", "-c", "-a", loopback, "-p", port, "-C", "20")...)
		out, _ := server.wait()
		assert.Regexp(t, `iwarp: the connection with \S+ failed: .*CRC`, out)
	})
	t.Run("strict", func(t *testing.T) {
		rping.check(t, loopback, emulated, emulated.with("--strict"))
	})
}
