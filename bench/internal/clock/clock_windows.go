package clock

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32     = windows.NewLazySystemDLL("kernel32.dll")
	queryCounter = kernel32.NewProc("QueryPerformanceCounter").Addr()
	frequency    = query(kernel32.NewProc("QueryPerformanceFrequency").Addr())
)

// query calls either function. Neither can fail on a system that Go runs on.
func query(proc uintptr) (value int64) {
	_, _, _ = syscall.SyscallN(proc, uintptr(unsafe.Pointer(&value)))
	return value
}

// Now is a monotonic time, from an arbitrary start. Go's own clock moves only
// with the timer interrupt here, in steps of 0.5 to 16 ms.
func Now() time.Duration {
	ticks := query(queryCounter)
	return time.Duration(ticks/frequency*1e9 + ticks%frequency*1e9/frequency)
}
