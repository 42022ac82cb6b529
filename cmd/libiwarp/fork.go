//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/internal/sock"
)

// markSocket makes a forked child close the socket. A socket that outlives a call
// needs it: under mu, or else through sock.Marked.
func markSocket(fd uintptr) error {
	mark := unix.Timeval{Sec: C.IWARP_SOCKET_MARK}
	return os.NewSyscallError("setsockopt", unix.SetsockoptTimeval(int(fd), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &mark))
}

// goBeforeFork sees that every socket has its mark, from now until goAfterFork.
//
//export goBeforeFork
func goBeforeFork() C.int {
	mu.Lock()
	sock.PauseOpening()
	return 0
}

//export goAfterFork
func goAfterFork() C.int {
	sock.ResumeOpening()
	mu.Unlock()
	return 0
}
