//go:build darwin || freebsd

package bench

import "golang.org/x/sys/unix"

func cpuModel() string {
	for _, name := range []string{"machdep.cpu.brand_string", "hw.model"} {
		if model, err := unix.Sysctl(name); err == nil {
			return model
		}
	}
	return ""
}
