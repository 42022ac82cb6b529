//go:build libiwarp && linux

package main

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

var (
	// mu orders all calls but those that post, poll, arm, or take the events of
	// verbs. The emulator's hooks never take it.
	mu sync.Mutex
	// objects finds our object by the address of its C struct, and that of a CQ,
	// SRQ or QP by the emulator's object too.
	objects sync.Map
	exiting atomic.Bool
	said    sync.Map
)

// errAgain makes the C half wait and repeat the call.
var errAgain = errors.New("again")

var errNull = check.Invalid("a NULL argument")

// say writes one line to stderr.
func say(format string, args ...any) {
	fmt.Fprintf(reports{}, "iwarp: %s\n", strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; "))
}

// An unsupported error is a request that no emulated device can meet.
type unsupported string

func (u unsupported) Error() string { return string(u) + " is not supported" }
func (u unsupported) Unwrap() error { return errors.ErrUnsupported }

// control runs the body of a call under mu.
func control(call string, body func() error) C.int {
	mu.Lock()
	defer mu.Unlock()
	return result(call, body())
}

// with is control for a call on the object of type T whose struct is c.
func with[T, S any](call string, c *S, body func(*T) error) C.int {
	return control(call, func() error {
		object, err := find[T](c)
		if err != nil {
			return err
		}
		return body(object)
	})
}

// result gives the errno for the outcome of a call. An errno cannot say what was
// wrong, so the first failure of each kind also gets a line. A bare errno and a
// full queue, which sound programs meet, do not.
func result(call string, err error) C.int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errAgain):
		return C.IWARP_AGAIN
	}
	code := errno(err)
	if err == error(code) || errors.Is(err, verbs.ErrQueueFull) || exiting.Load() { //nolint:errorlint // only a bare one
		return C.int(code)
	}
	kind := [2]string{call, code.Error()}
	if code == syscall.EOPNOTSUPP {
		kind[1] = err.Error()
	}
	if _, before := said.LoadOrStore(kind, true); !before {
		say("%s: %v", call, err)
	}
	return C.int(code)
}

func errno(err error) syscall.Errno {
	var code syscall.Errno
	switch {
	case errors.As(err, &code):
		return code
	case errors.Is(err, errors.ErrUnsupported):
		return syscall.EOPNOTSUPP
	case errors.Is(err, verbs.ErrClosed):
		return syscall.EINVAL
	case errors.Is(err, verbs.ErrDisconnected), errors.Is(err, verbs.ErrConnectionLost):
		return syscall.ECONNRESET
	case errors.Is(err, verbs.ErrProtocol):
		return syscall.EPROTO
	case errors.Is(err, os.ErrDeadlineExceeded):
		return syscall.ETIMEDOUT
	}
	return syscall.EIO
}

// lookup gives the object of type T that objects has for key, or nil.
func lookup[T any](key any) *T {
	value, _ := objects.Load(key)
	object, _ := value.(*T)
	return object
}

// find gives the object of type T whose struct is c.
func find[T, S any](c *S) (*T, error) {
	if object := lookup[T](unsafe.Pointer(c)); object != nil {
		return object, nil
	}
	name := strings.TrimPrefix(fmt.Sprintf("%T", c), "*main._Ctype_struct_")
	return nil, check.Invalid("the %s is NULL, was destroyed, or is from before a fork", name)
}

// array allocates n zeroed values in C memory.
func array[S any](n int) []S {
	size := uintptr(n) * unsafe.Sizeof(*new(S))
	values := unsafe.Slice((*S)(C.malloc(C.size_t(size))), n) // cgo's malloc does not return nil
	clear(unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), size))
	return values
}

// publish makes the C struct of an object.
func publish[S any](object any) *S {
	c := &array[S](1)[0]
	objects.Store(unsafe.Pointer(c), object)
	return c
}

// retract undoes publish.
func retract[S any](c *S) {
	objects.Delete(unsafe.Pointer(c))
	discard(unsafe.Pointer(c))
}

var (
	discarded     [256]unsafe.Pointer
	nextDiscarded uint8
)

// discard frees C memory, but not at once. Until then a stale pointer is
// refused, and cannot be taken for a newer object.
func discard(p unsafe.Pointer) {
	C.free(discarded[nextDiscarded])
	discarded[nextDiscarded] = p
	nextDiscarded++
}

// setString fills a C array, which must be zeroed, with as much of s as fits.
func setString(dst []C.char, s string) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&dst[0])), len(dst)-1), s)
}
