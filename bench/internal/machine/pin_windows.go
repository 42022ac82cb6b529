package machine

import (
	"errors"
	"math/bits"

	"golang.org/x/sys/windows"
)

var setAffinity = windows.NewLazySystemDLL("kernel32.dll").NewProc("SetThreadAffinityMask")

// PinThread keeps the calling thread on these processors until restore is called.
func PinThread(cpus []int) (restore func(), err error) {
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
