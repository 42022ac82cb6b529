package emul

import "golang.org/x/sys/windows"

// canAllocate reports whether the system would grant size bytes now.
func canAllocate(size int) bool {
	addr, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err == nil && windows.VirtualFree(addr, 0, windows.MEM_RELEASE) == nil
}
