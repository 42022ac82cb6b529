// Package sock is the socket work that package net does not offer: TCP sockets
// outside Go's poller, sets that tell which of them are ready, a few options, and
// portable error numbers.
//
// Most things come in two forms. The native one uses what only Linux has: epoll,
// timer descriptors, gathering writes and MSG_EOR. The portable one uses only
// poll, read and write, or their Winsock equivalents, so that tests on Linux run
// the very code that macOS and BSD do.
package sock

import (
	"errors"
	"net"
	"syscall"
)

// An FD is a non-blocking socket that Go's poller does not watch. Handles on
// Windows fit in 32 bits too.
type FD int32

// Events is a set of conditions to watch a descriptor for.
type Events uint8

// The conditions. An error or a hang-up counts as either.
const (
	Readable Events = 1 << iota
	Writable
)

func run(raw syscall.RawConn, f func(fd uintptr) error) error {
	var inner error
	if err := raw.Control(func(fd uintptr) { inner = f(fd) }); err != nil {
		return err
	}
	return inner
}

// control runs f on the descriptor of c.
func control(c net.Conn, f func(fd uintptr) error) error {
	sc, ok := c.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return err
	}
	return run(raw, f)
}

// With calls f with the socket under c, if it has one. It sees through wrappers
// that have a NetConn method, as tls.Conn does.
func With(c net.Conn, f func(FD)) {
	if wrapper, ok := c.(interface{ NetConn() net.Conn }); ok {
		With(wrapper.NetConn(), f)
		return
	}
	_ = control(c, func(fd uintptr) error { f(FD(fd)); return nil }) // a closed conn has none
}

// SetBuffers sets the size of both of a socket's buffers. TCP scales its window
// to fit only if this comes before it connects or listens.
func SetBuffers(raw syscall.RawConn, size int) error {
	return run(raw, func(fd uintptr) error {
		return errors.Join(
			syscall.SetsockoptInt(handle(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, size),
			syscall.SetsockoptInt(handle(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, size))
	})
}
