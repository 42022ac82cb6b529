//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"github.com/goiwarp/iwarp/internal/host"
	"github.com/goiwarp/iwarp/verbs"
)

var errNoDevice = errors.New("no usable RDMA device")

// failure is the error of a call that returned NULL or -1. cgo clears errno
// before each call, so it is never an earlier call's.
func failure(call string, errno error) error {
	if errno == nil {
		errno = syscall.EIO
	}
	if errors.Is(errno, syscall.EINVAL) {
		errno = verbs.ErrInvalid
	}
	return os.NewSyscallError(call, errno)
}

// code is the error, if any, of a call that returned rc: 0, its own error
// number with either sign, or -1 with errno set.
func code(call string, rc C.int, errno error) error {
	switch rc {
	case 0:
		return nil
	case -1:
		return failure(call, errno)
	}
	return failure(call, syscall.Errno(max(rc, -rc)))
}

// unlessRemoved is for the error of a destroy call. The kernel destroys a
// device's objects when it removes the device. A device that is still there can
// give EIO too, and may go on using the object.
func (d *device) unlessRemoved(err error) error {
	if errors.Is(err, syscall.EIO) && d.adapter.removed() {
		return nil
	}
	return err
}

// errIRDPool is for a connection that a device with a pool of IRD had no room for.
func (d *device) errIRDPool() error {
	return fmt.Errorf("%w: device %s shares an IRD of %d among all its connections, and that may be used up; "+
		"lower ORD in the ConnParams of its peers", syscall.ENOMEM, d.attr.Name, d.irdPool)
}

// diagnoseOpen and its siblings add to err what "iwarp doctor" would find
// wrong with the host, of the kinds that can cause it.
func diagnoseOpen(err error) error {
	return host.Explain(err, host.TopicDevice, host.TopicNodes, host.TopicProvider)
}

// diagnoseMemory is for a call that locks memory.
func diagnoseMemory(err error) error {
	if errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM) {
		return host.Explain(err, host.TopicMemlock)
	}
	return err
}

// diagnoseAddress is for binding to or resolving addr.
func diagnoseAddress(addr netip.Addr, err error) error {
	switch {
	// Resolving one on siw gives EINVAL.
	case addr.IsLoopback() && (errors.Is(err, syscall.ENODEV) || errors.Is(err, verbs.ErrInvalid)):
		return fmt.Errorf("%w: no RDMA device has a loopback address; use that of the device's network interface", err)
	case errors.Is(err, syscall.ENODEV):
		err = fmt.Errorf("%w: %v is not reached through an RDMA device", err, addr)
	case !errors.Is(err, syscall.ETIMEDOUT) && !errors.Is(err, syscall.EHOSTUNREACH) && !errors.Is(err, syscall.ENETUNREACH):
		return err
	}
	return host.Explain(err, host.TopicDevice, host.TopicPort, host.TopicIPoIB)
}

// diagnoseConnect is for a connection request that got no answer from a program.
func (d *device) diagnoseConnect(err error) error {
	// Elsewhere than on iWARP, a refusal shows that the path works.
	refused := errors.Is(err, syscall.ECONNREFUSED) && d.attr.Transport == verbs.IWARP
	if refused || errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH) {
		return host.Explain(err, host.TopicPort, host.TopicRoCEMode, host.TopicPortMapper)
	}
	return err
}
