package capacity

import "golang.org/x/sys/windows"

func canMap(size int) bool {
	addr, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err == nil && windows.VirtualFree(addr, 0, windows.MEM_RELEASE) == nil
}

// CheckDescriptors never fails, since Windows sets a process no limit on sockets.
func CheckDescriptors(string, int) error { return nil }
