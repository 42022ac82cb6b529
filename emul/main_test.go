package emul_test

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"testing"

	"go.uber.org/goleak"
)

// TestMain fails the run if the tests leave a goroutine or a descriptor.
func TestMain(m *testing.M) {
	// The runtime's poller keeps its descriptors once it has been used.
	if ln, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
		ln.Close()
	}
	before := descriptors()
	status := m.Run()
	// Fuzzing leaves pipes and a signal handler of its own.
	if status == 0 && !fuzzing() {
		err := goleak.Find()
		if after := descriptors(); err == nil && len(after) > len(before) {
			err = fmt.Errorf("leaked descriptors: %q before the tests, %q after", before, after)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			status = 1
		}
	}
	os.Exit(status)
}

// descriptors lists the open sockets, pipes, epoll sets and the like, where the
// system tells.
func descriptors() (open []string) {
	if runtime.GOOS != "linux" {
		return nil // under Wine, /proc would show Wine's own
	}
	const dir = "/proc/self/fd/"
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if target, err := os.Readlink(dir + e.Name()); err == nil && target[0] != '/' {
			open = append(open, target)
		}
	}
	return open
}
