package bench

import (
	"os"
	"runtime"

	"github.com/goiwarp/iwarp/bench/internal/clock"
	"github.com/goiwarp/iwarp/bench/internal/machine"
)

// Host describes the machine that made a report.
type Host struct {
	Name   string `json:"name"`
	OS     string `json:"os"`
	Arch   string `json:"arch"`
	Kernel string `json:"kernel,omitempty"`
	// CPU is the processor's model, where the system tells.
	CPU        string `json:"cpu,omitempty"`
	CPUs       int    `json:"cpus"`
	GOMAXPROCS int    `json:"gomaxprocs"`
	Go         string `json:"go"`
	// ClockResolution is the smallest step seen between two readings of the clock
	// that timed the samples, in nanoseconds.
	ClockResolution int64 `json:"clock_resolution_ns"`
}

func thisHost() Host {
	name, _ := os.Hostname() // a host without a name can still measure
	return Host{
		Name:            name,
		OS:              runtime.GOOS,
		Arch:            runtime.GOARCH,
		Kernel:          machine.KernelRelease(),
		CPU:             machine.CPUModel(),
		CPUs:            runtime.NumCPU(),
		GOMAXPROCS:      runtime.GOMAXPROCS(0),
		Go:              runtime.Version(),
		ClockResolution: int64(clock.Resolution()),
	}
}
