// Package sock is the socket work that package net does not offer: on Linux,
// TCP descriptors outside Go's poller, with private epoll sets to watch them;
// and on every system, a few options and portable error numbers.
package sock

import (
	"errors"
	"net"
	"syscall"
)

// An FD is a non-blocking TCP socket that Go's poller does not know. Its calls
// never block, and so do not tell the scheduler.
type FD int32

// Events is a set of conditions to watch a descriptor for.
type Events uint8

// The conditions. An error or a hang-up counts as either.
const (
	Readable Events = 1 << iota
	Writable
)

// MaxReady is how many descriptors one call of [Set.Ready] reports.
const MaxReady = 32

func run(raw syscall.RawConn, f func(fd uintptr) error) error {
	var inner error
	if err := raw.Control(func(fd uintptr) { inner = f(fd) }); err != nil {
		return err
	}
	return inner
}

// With calls f with the socket under c, if it has one. It sees through wrappers
// that have a NetConn method, as tls.Conn does.
func With(c net.Conn, f func(FD)) {
	switch c := c.(type) {
	case interface{ NetConn() net.Conn }:
		With(c.NetConn(), f)
	case *net.TCPConn:
		if raw, err := c.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(FD(fd)) }) // a closed conn has none
		}
	}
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
