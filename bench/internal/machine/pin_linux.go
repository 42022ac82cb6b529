package machine

import (
	"errors"

	"golang.org/x/sys/unix"
)

// PinThread keeps the calling thread on these processors until restore is called.
func PinThread(cpus []int) (restore func(), err error) {
	var before, want unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return nil, err
	}
	for _, cpu := range cpus {
		if cpu >= 0 {
			want.Set(cpu)
		}
	}
	if err := unix.SchedSetaffinity(0, &want); errors.Is(err, unix.EINVAL) {
		return nil, errors.New("this process may use no such processor")
	} else if err != nil {
		return nil, err
	}
	return func() { _ = unix.SchedSetaffinity(0, &before) }, nil // it held a moment ago
}
