//go:build unix && !darwin && !freebsd

package machine

import (
	"os"
	"strings"
)

// CPUModel is the processor's name, or empty if the system does not tell.
func CPUModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // the model is then unknown
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
