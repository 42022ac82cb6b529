//go:build race && unix

package sock

import "syscall"

// Package syscall shows the race detector that what is read was written before.
// These empty calls put raw sockets in the same order, so that it holds against
// a net.Conn at the other end too.

func raceRelease()      { _, _ = syscall.Write(-1, nil) }
func raceAcquire(fd FD) { _, _ = syscall.Read(int(fd), nil) }
