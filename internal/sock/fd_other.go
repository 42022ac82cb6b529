//go:build !linux

package sock

import "errors"

// HasNative reports whether this system has the native forms. Here the rest of
// this file mostly lets their users compile.
const HasNative = false

// Recv reads into b, which must not be empty. With nothing to read it returns
// 0 and no error.
func (fd FD) Recv(b []byte) (int, error) { return fd.read(b) }

// Send writes what it can of b.
func (fd FD) Send(b []byte) (int, error) { return fd.write(b) }

// Yield has no portable system call to make.
func Yield() {}

// A Vector is scratch space for calls that take many buffers.
type Vector struct{}

func (*Vector) reset()     {}
func (*Vector) add([]byte) {}

func (FD) RecvParts(*Vector, [][]byte) (int, error) { return 0, errors.ErrUnsupported }
func (FD) send([]byte, bool) (int, error)           { return 0, errors.ErrUnsupported }
func (FD) sendVector(*Vector, bool) (int, error)    { return 0, errors.ErrUnsupported }
func newEpollSet() (Set, error)                     { return nil, errors.ErrUnsupported }
