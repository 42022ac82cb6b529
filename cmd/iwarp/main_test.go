package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// runAsMain makes the test binary the command, for what needs a process of its own.
const runAsMain = "RUN_AS_IWARP"

func TestMain(m *testing.M) {
	if os.Getenv(runAsMain) != "" {
		main()
	}
	goleak.VerifyTestMain(m)
}

// hangGuard is how long a test waits before it calls a command hung.
const hangGuard = 2 * time.Minute

// An outcome is what a command line gave.
type outcome struct {
	status         int
	stdout, stderr string
}

// runCLI runs a command line in this process.
func runCLI(t *testing.T, args ...string) outcome {
	t.Helper()
	return startCLI(t, args...).wait()
}

// A job is a command line that runs in the background. It is interrupted, at
// the latest, when its test ends.
type job struct {
	t         *testing.T
	interrupt context.CancelFunc // as Ctrl-C does
	done      chan struct{}
	status    int

	mu             sync.Mutex
	stdout, stderr bytes.Buffer
	wrote          chan struct{}
}

type jobWriter struct {
	job *job
	buf *bytes.Buffer
}

func (w jobWriter) Write(p []byte) (int, error) {
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	select {
	case w.job.wrote <- struct{}{}:
	default:
	}
	return w.buf.Write(p)
}

func startCLI(t *testing.T, args ...string) *job {
	ctx, cancel := context.WithCancel(t.Context())
	j := &job{t: t, interrupt: cancel, done: make(chan struct{}), wrote: make(chan struct{}, 1)}
	go func() {
		defer close(j.done)
		j.status = execute(ctx, args, strings.NewReader(""), jobWriter{j, &j.stdout}, jobWriter{j, &j.stderr})
	}()
	t.Cleanup(func() { j.wait() })
	return j
}

// startProcess is startCLI in a process of its own, which gets real signals.
func startProcess(t *testing.T, args ...string) (*job, *os.Process) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	j := &job{t: t, done: make(chan struct{}), wrote: make(chan struct{}, 1)}
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), runAsMain+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = jobWriter{j, &j.stdout}, jobWriter{j, &j.stderr}
	if err = cmd.Start(); errors.Is(err, syscall.ENOEXEC) {
		t.Skipf("under an emulated CPU: %v", err)
	}
	require.NoError(t, err)
	j.interrupt = func() {
		if runtime.GOOS == "windows" {
			t.Skip("Windows cannot send Ctrl-C to one process")
		}
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
	}
	go func() {
		defer close(j.done)
		_ = cmd.Wait() // the status tells
		j.status = cmd.ProcessState.ExitCode()
	}()
	t.Cleanup(func() { j.wait() })
	return j, cmd.Process
}

// startServer starts a server on a free port of 127.0.0.1, and returns the port.
func startServer(t *testing.T, args ...string) (*job, string) {
	t.Helper()
	j := startCLI(t, append(args[:len(args):len(args)], "--bind", "127.0.0.1", "-p", "0")...)
	return j, j.await(`listening on \S+:(\d+)\n`)[1]
}

func (j *job) printed() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stdout.String() + j.stderr.String()
}

// await returns the submatches of pattern, once stdout or stderr has it.
func (j *job) await(pattern string) []string {
	j.t.Helper()
	re, hung := regexp.MustCompile(pattern), time.After(hangGuard)
	for last := false; ; {
		if match := re.FindStringSubmatch(j.printed()); match != nil {
			return match
		}
		require.False(j.t, last, "the command never printed %q:\n%s", pattern, j.printed())
		select {
		case <-j.wrote:
		case <-j.done:
			last = true
		case <-hung:
			last = true
		}
	}
}

func (j *job) wait() outcome {
	j.t.Helper()
	select {
	case <-j.done:
	case <-time.After(hangGuard):
		j.t.Fatalf("the command hangs:\n%s", j.printed())
	}
	return outcome{j.status, j.stdout.String(), j.stderr.String()}
}

// ok requires success, and returns stdout.
func (o outcome) ok(t *testing.T) string {
	t.Helper()
	require.Equal(t, exitOK, o.status, "stdout:\n%s\nstderr:\n%s", o.stdout, o.stderr)
	return o.stdout
}

// fails requires an exit status, and words on stderr.
func (o outcome) fails(t *testing.T, status int, words ...string) {
	t.Helper()
	require.Equal(t, status, o.status, "stdout:\n%s\nstderr:\n%s", o.stdout, o.stderr)
	for _, word := range words {
		require.Contains(t, o.stderr, word)
	}
}
