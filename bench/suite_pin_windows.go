package bench

import (
	"errors"
	"math/bits"

	"golang.org/x/sys/windows"
)

var setAffinity = kernel32.NewProc("SetThreadAffinityMask")

func pinThread(cpus []int) (restore func(), err error) {
	var want uintptr
	for _, cpu := range cpus {
		if cpu >= 0 && cpu < bits.UintSize {
			want |= 1 << cpu
		}
	}
	thread := uintptr(windows.CurrentThread())
	before, _, _ := setAffinity.Call(thread, want)
	if before == 0 {
		return nil, errors.New("this process may use no such processor")
	}
	return func() { _, _, _ = setAffinity.Call(thread, before) }, nil // it held a moment ago
}
