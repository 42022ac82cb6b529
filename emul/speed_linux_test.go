package emul_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

func residentBytes(b *testing.B) float64 {
	debug.FreeOSMemory()
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(b, err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	require.NoError(b, err)
	return float64(resident * os.Getpagesize())
}

func cpuSeconds(b *testing.B) float64 {
	var use unix.Rusage
	require.NoError(b, unix.Getrusage(unix.RUSAGE_SELF, &use))
	return float64(use.Utime.Nano()+use.Stime.Nano()) / 1e9
}

// Both ends of every connection are in this process, and each counts as a QP. There
// are 50,000, or as many as the limit on descriptors allows.
func BenchmarkManyQPs(b *testing.B) {
	var limit unix.Rlimit
	require.NoError(b, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	const spare = 100 // descriptors
	most := int(min(limit.Cur, 50_000+spare)-spare) &^ 1
	for _, qps := range slices.Compact([]int{min(1000, most), most}) {
		b.Run(fmt.Sprint("qps=", qps), func(b *testing.B) {
			for b.Loop() {
				f := newFarm(b, verbs.IWARP)
				before, start := residentBytes(b), time.Now()
				f.populate(qps / 2)
				b.ReportMetric(float64(qps/2)/time.Since(start).Seconds(), "connects/s")
				b.ReportMetric((residentBytes(b)-before)/1024/float64(qps), "KiB/QP")

				// Each connection looks once, 5 s after its last write, whether that was acknowledged.
				const settleTime, idleTime = 6 * time.Second, 2 * time.Second
				time.Sleep(settleTime)
				busy := cpuSeconds(b)
				time.Sleep(idleTime)
				b.ReportMetric(100*(cpuSeconds(b)-busy)/idleTime.Seconds(), "idle-%CPU")
				for _, r := range f.rigs {
					require.NoError(b, r.p.Close())
				}
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// Two processes poll on one processor. Each is this benchmark again, told its part by a variable.
func BenchmarkSharedCore(b *testing.B) {
	const variable, serve = "IWARP_TEST_PEER", "serve"
	cfg := bench.PingPongConfig{Size: 64, Poll: true}
	switch part := os.Getenv(variable); part {
	case "":
	case serve:
		r := newRig(b, emul.Config{})
		fmt.Println("result:", r.ln.Addr())
		_, err := bench.ServePingPong(r.ctx, r.ln, cfg)
		require.NoError(b, err)
		return
	default:
		r := newRig(b, emul.Config{})
		cfg.Duration = 2 * time.Second
		res, err := bench.PingPong(r.ctx, r.p, part, verbs.ResolveConfig{}, cfg)
		require.NoError(b, err)
		fmt.Println("result:", res.Latency.P50, res.Latency.P99)
		return
	}

	// A child inherits the affinity of the thread that starts it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, one unix.CPUSet
	require.NoError(b, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	require.NoError(b, unix.SchedSetaffinity(0, &one))
	defer func() { require.NoError(b, unix.SchedSetaffinity(0, &allowed)) }()
	play := func(part string, results ...any) {
		cmd := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^"+b.Name()+"$", "-test.benchtime=1x")
		cmd.Env = append(os.Environ(), variable+"="+part)
		out, err := cmd.StdoutPipe()
		require.NoError(b, err)
		require.NoError(b, cmd.Start())
		b.Cleanup(func() {
			rest, _ := io.ReadAll(out)
			require.NoError(b, cmd.Wait(), "%s", rest)
		})
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var label string
			if _, err := fmt.Sscan(lines.Text(), append([]any{&label}, results...)...); err == nil && label == "result:" {
				return
			}
		}
		b.Fatalf("the process for %q gave no result", part)
	}
	for b.Loop() {
		var address string
		var p50, p99 float64
		play(serve, &address)
		play(address, &p50, &p99)
		b.ReportMetric(p50, "p50-µs")
		b.ReportMetric(p99, "p99-µs")
	}
	b.ReportMetric(0, "ns/op")
}
