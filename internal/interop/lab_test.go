package interop

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/host"
	"github.com/goiwarp/iwarp/verbs"
)

// patience only guards against hangs: the lab's guest is slow, and its host may be busy.
const patience = 90 * time.Second

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// labHas reports whether the lab's guest has a trait: siw or rxe, and any of
// crc, p2p, gso, mpa1, delay and loss. Outside the lab it has none.
func labHas(trait string) bool {
	return slices.Contains(strings.Fields(os.Getenv("RDMA_LAB")), trait)
}

// missing skips the test for want of something, or fails it in the lab, which
// has everything.
func missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("RDMA_LAB") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// A device is the RDMA device under test.
type device struct {
	addr   string
	driver string
	iwarp  bool
}

// findDevice returns the device on the network interface that has RDMA_ADDR.
var findDevice = sync.OnceValues(func() (device, error) {
	env := os.Getenv("RDMA_ADDR")
	for _, dev := range host.Local().Devices() {
		for _, port := range dev.Ports {
			link, err := net.InterfaceByName(port.Interface)
			if err != nil {
				continue
			}
			addrs, _ := link.Addrs()
			for _, addr := range addrs {
				if ip, ok := addr.(*net.IPNet); ok && ip.IP.Equal(net.ParseIP(env)) {
					return device{env, dev.Driver, port.Transport == verbs.IWARP.String()}, nil
				}
			}
		}
	}
	return device{}, fmt.Errorf("RDMA_ADDR is %q, which is not the address of an RDMA device of this machine", env)
})

func realDevice(t testing.TB) device {
	t.Helper()
	if os.Getenv("RDMA_ADDR") == "" {
		missing(t, "needs an RDMA device: set RDMA_ADDR to its address, or run testdata/lab/lab test")
	}
	dev, err := findDevice()
	require.NoError(t, err)
	return dev
}

// deviceAddr returns the local address of the RDMA device under test.
func deviceAddr(t testing.TB) string {
	t.Helper()
	return realDevice(t).addr
}

// iwarpAddr is deviceAddr for a test that puts the emulator on the other end,
// which only an iWARP device can talk to.
func iwarpAddr(t testing.TB) string {
	t.Helper()
	dev := realDevice(t)
	if !dev.iwarp {
		require.False(t, labHas("siw"), "the lab has no siw device")
		t.Skipf("needs an iWARP device, and this one is %s", dev.driver)
	}
	return dev.addr
}

// freePort returns a TCP port that is free on addr, for a program that cannot
// pick its own.
func freePort(t testing.TB, addr string) string {
	t.Helper()
	ln, err := net.Listen("tcp", net.JoinHostPort(addr, "0"))
	require.NoError(t, err)
	defer ln.Close()
	return strconv.Itoa(ln.Addr().(*net.TCPAddr).Port)
}

// artifact returns the path of something made by "go build args". The lab
// builds it beforehand, in testdata/lab/build-suite, under the same name.
func artifact(t testing.TB, name string, args ...string) string {
	t.Helper()
	if dir := os.Getenv("RDMA_LAB_BIN"); dir != "" {
		path := filepath.Join(dir, name)
		require.FileExists(t, path)
		return path
	}
	path := filepath.Join(t.TempDir(), name)
	out, err := exec.Command("go", append([]string{"build", "-o", path}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

// iwarpBinary returns the iwarp command with both backends. Its default is ibv,
// so pass --backend.
func iwarpBinary(t testing.TB) string {
	t.Helper()
	return artifact(t, "iwarp", "-tags", "ibverbs", "github.com/goiwarp/iwarp/cmd/iwarp")
}

// A process is a running program. It ends with its test at the latest.
type process struct {
	t    testing.TB
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed

	mu  sync.Mutex
	out bytes.Buffer
}

// start runs a program from $PATH or at a path. Leading arguments of the form
// NAME=value go to its environment, as in a shell.
func start(t testing.TB, args ...string) *process {
	t.Helper()
	n := slices.IndexFunc(args, func(arg string) bool { return !strings.Contains(arg, "=") })
	path, err := exec.LookPath(args[n])
	if err != nil {
		missing(t, "needs %s: %v", args[n], err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	p := &process{t: t, cmd: exec.CommandContext(ctx, path, args[n+1:]...), done: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), args[:n]...)
	p.cmd.Stdout, p.cmd.Stderr = p, p
	p.cmd.WaitDelay = time.Second
	t.Cleanup(cancel)
	require.NoError(t, p.cmd.Start())
	go func() {
		p.err = p.cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		cancel()
		<-p.done
		if t.Failed() {
			t.Logf("%s: %v\n%s", strings.Join(args, " "), p.err, p.output())
		}
	})
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.Write(b)
}

// output is what the program has printed so far, on both streams.
func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.String()
}

// wait returns the program's output and how it ended.
func (p *process) wait() (string, error) {
	<-p.done
	return p.output(), p.err
}

// succeeds waits for the program to exit with status 0, and returns its output.
func (p *process) succeeds() string {
	p.t.Helper()
	out, err := p.wait()
	require.NoError(p.t, err, "%v", p.cmd)
	return out
}

// listening waits until something listens on the port, over TCP or rdma_cm. It
// does not connect, since that would use up a server that takes one client.
func (p *process) listening(port string) *process {
	p.t.Helper()
	number, err := strconv.Atoi(port)
	require.NoError(p.t, err)
	for !listensTCP(number) && !listensCM(port) {
		select {
		case <-p.done:
			p.t.Fatalf("%v ended before it listened on port %s", p.cmd, port)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return p
}

// listensTCP sees siw's listeners too, which are kernel sockets.
func listensTCP(port int) bool {
	const listen = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			f := strings.Fields(line)
			if len(f) > 3 && f[3] == listen && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
				return true
			}
		}
	}
	return false
}

func listensCM(port string) bool {
	// On siw, rdma_cm shows a listener before its socket exists.
	if dev, _ := findDevice(); dev.driver == "siw" {
		return false
	}
	out, _ := exec.Command("rdma", "resource", "show", "cm_id").Output()
	for line := range strings.Lines(string(out)) {
		if strings.Contains(line, "state LISTEN") && strings.Contains(line, ":"+port+" ") {
			return true
		}
	}
	return false
}
