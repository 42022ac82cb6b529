//go:build darwin || freebsd

package machine

import "golang.org/x/sys/unix"

// CPUModel is the processor's name, or empty if the system does not tell.
func CPUModel() string {
	for _, name := range []string{"machdep.cpu.brand_string", "hw.model"} {
		if model, err := unix.Sysctl(name); err == nil {
			return model
		}
	}
	return ""
}
