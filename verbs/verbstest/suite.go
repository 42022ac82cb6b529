package verbstest

import (
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/goiwarp/iwarp/verbs"
)

// Config says what [Run] tests.
type Config struct {
	// Client connects and makes most of the requests; Server listens.
	Client, Server Backend
	// Host is the IP address to listen on, which both backends must reach. Empty
	// means 127.0.0.1. Only if it is not a loopback address does the suite also
	// listen on all addresses.
	Host string
	// LargestMessage is the size of the largest transfer. Zero means 256 KiB.
	LargestMessage int
	// Timeout ends a test that hangs. Zero means a minute.
	Timeout time.Duration
}

// A Backend is one side's implementation of the API.
type Backend struct {
	// Open returns a new provider. Each test opens its own and closes it.
	Open func() (verbs.Provider, error)
	// Driver is the kernel driver behind a real device, if it is one whose
	// departures the suite knows: "siw" or "rxe".
	Driver string
}

type test struct {
	name string
	run  func(f *fixture)
}

type group struct {
	name  string
	tests []test
}

// Run runs the suite as subtests of t. It counts the process's allocations,
// goroutines and descriptors, so no other test may run in parallel with it.
func Run(t *testing.T, cfg Config) {
	if cfg.Client.Open == nil || cfg.Server.Open == nil {
		t.Fatal("verbstest: Config needs Client.Open and Server.Open")
	}
	if cfg.Host == "" {
		cfg.Host = "127.0.0.1"
	}
	if cfg.LargestMessage == 0 {
		cfg.LargestMessage = 256 << 10
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = time.Minute
	}

	// The runtime and librdmacm open some descriptors once and for all.
	var iwarp bool
	within(t, &cfg, func(f *fixture) {
		barrier(f.pair())
		iwarp = f.client.Transport == verbs.IWARP
	})
	goroutines, descriptors := goleak.IgnoreCurrent(), countDescriptors()

	groups := []group{
		{"Device", deviceTests},
		{"Port", portTests},
		{"Memory", memoryTests},
		{"Setup", setupTests},
		{"Teardown", teardownTests},
		{"Post", postTests},
		{"Transfer", transferTests},
		{"Protection", protectionTests()},
		{"CQ", cqTests},
		{"SRQ", srqTests},
		{"Immediate", immediateTests},
		{"Atomic", atomicTests},
		{"Invalidate", invalidateTests},
		{"Window", windowTests},
		{"Conn", connTests},
		{"Concurrent", concurrentTests},
		{"NoAllocation", allocationTests},
	}
	needFabric := []group{
		{"GID", gidTests},
		{"SendImmediate", sendImmediateTests},
		{"ByNumber", byNumberTests()},
		{"RemoteError", remoteErrorTests},
		{"Retry", retryTests},
		{"Reset", resetTests},
		{"UC", ucTests},
		{"UD", udTests},
	}
	for i, group := range append(groups, needFabric...) {
		t.Run(group.name, func(t *testing.T) {
			if iwarp && i >= len(groups) {
				t.Skip("needs RoCE or InfiniBand")
			}
			for _, tt := range group.tests {
				t.Run(tt.name, func(t *testing.T) { within(t, &cfg, tt.run) })
			}
		})
	}

	assert.NoError(t, goleak.Find(goroutines), "goroutines outlived Provider.Close")
	assert.LessOrEqual(t, countDescriptors(), descriptors, "descriptors outlived Provider.Close")
}

// countDescriptors is always 0 except on Linux.
func countDescriptors() int {
	if runtime.GOOS != "linux" {
		return 0 // under Wine, /proc would show Wine's own
	}
	fds, _ := os.ReadDir("/proc/self/fd")
	return len(fds)
}
