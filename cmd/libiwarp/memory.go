//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A domain is an ibv_pd.
type domain struct {
	c       *C.struct_ibv_pd
	pd      verbs.PD
	context *deviceContext
}

// A region is an ibv_mr.
type region struct {
	mr    verbs.MR
	flags C.uint
	shift uintptr // from the address that work requests use to the real one
}

// shifted holds, by local key, the few regions whose shift is not zero.
var (
	shifted    sync.Map
	anyShifted atomic.Bool
)

func (ctx *deviceContext) allocPD() (*domain, error) {
	pd, err := ctx.device.dev.AllocPD()
	if err != nil {
		return nil, err
	}
	d := &domain{pd: pd, context: ctx}
	d.c = publish[C.struct_ibv_pd](d)
	d.c.context = ctx.c
	return d, nil
}

//export goAllocPD
func goAllocPD(c *C.struct_ibv_context, out **C.struct_ibv_pd) C.int {
	return with("ibv_alloc_pd", c, func(ctx *deviceContext) error {
		d, err := ctx.allocPD()
		if err == nil {
			*out = d.c
		}
		return err
	})
}

//export goDeallocPD
func goDeallocPD(c *C.struct_ibv_pd) C.int {
	return with("ibv_dealloc_pd", c, func(d *domain) error {
		if d == d.context.device.pd {
			return fmt.Errorf("%w: this PD belongs to librdmacm", verbs.ErrBusy)
		}
		return release(c, d.pd.Close())
	})
}

// release retracts a struct if its object has closed.
func release[S any](c *S, closeErr error) error {
	if closeErr == nil {
		retract(c)
	}
	return closeErr
}

var rights = map[C.uint]verbs.Access{
	C.IBV_ACCESS_LOCAL_WRITE:   verbs.LocalWrite,
	C.IBV_ACCESS_REMOTE_WRITE:  verbs.RemoteWrite,
	C.IBV_ACCESS_REMOTE_READ:   verbs.RemoteRead,
	C.IBV_ACCESS_REMOTE_ATOMIC: verbs.RemoteAtomic,
	C.IBV_ACCESS_MW_BIND:       verbs.WindowBind,
}

// rightsIn ignores the flags that are no rights.
func rightsIn(flags C.uint) (a verbs.Access) {
	for flag, right := range rights {
		if flags&flag != 0 {
			a |= right
		}
	}
	return a
}

func flagsOf(a verbs.Access) (flags C.uint) {
	for flag, right := range rights {
		if a&right != 0 {
			flags |= flag
		}
	}
	return flags
}

func access(flags C.uint) (a verbs.Access, err error) {
	a = rightsIn(flags)
	switch flags &^= flagsOf(a) | C.IBV_ACCESS_OPTIONAL_RANGE | C.IBV_ACCESS_HUGETLB; {
	case flags&C.IBV_ACCESS_ON_DEMAND != 0:
		err = unsupported("IBV_ACCESS_ON_DEMAND")
	case flags != 0:
		err = check.Invalid("the access flags %#x", flags)
	}
	return a, err
}

// probe does to memory what pinning would: it faults the pages in, and fails if
// they are not mapped with the rights asked for.
func probe(addr, length uintptr, write bool) error {
	page := uintptr(os.Getpagesize())
	start := addr &^ (page - 1)
	advice, need := uintptr(unix.MADV_POPULATE_READ), "readable"
	if write {
		advice, need = unix.MADV_POPULATE_WRITE, "writable"
	}
	_, _, code := unix.Syscall(unix.SYS_MADVISE, start, addr+length-start, advice)
	if code == syscall.EINVAL {
		if _, _, known := unix.Syscall(unix.SYS_MADVISE, start, 0, advice); known != 0 {
			// Before Linux 5.14, only whether it is mapped can be learned.
			_, _, code = unix.Syscall(unix.SYS_MSYNC, start, addr+length-start, unix.MS_ASYNC)
		}
	}
	if code != 0 {
		return fmt.Errorf("%w: the %d bytes at %#x are not all %s", syscall.EFAULT, length, addr, need)
	}
	return nil
}

// An extent is the memory of a region to be, and its rights.
type extent struct {
	buf    []byte
	base   verbs.Addr
	flags  C.uint
	rights verbs.Access
}

// newExtent can be slow, as it touches every page.
func newExtent(addr unsafe.Pointer, length C.size_t, iova C.uint64_t, flags C.uint) (e extent, err error) {
	if flags&C.IBV_ACCESS_ZERO_BASED != 0 {
		iova = 0
	}
	e.base, e.flags = verbs.Addr(iova), flags
	e.rights, err = access(flags &^ C.IBV_ACCESS_ZERO_BASED)
	if err == nil && (length > math.MaxInt || uintptr(addr)+uintptr(length) < uintptr(addr)) {
		err = check.Invalid("a region of %d bytes", length)
	}
	if err == nil {
		err = check.Region(int(length), e.rights)
	}
	if err == nil {
		err = probe(uintptr(addr), uintptr(length), e.rights&verbs.LocalWrite != 0)
	}
	if err == nil {
		e.buf = unsafe.Slice((*byte)(addr), length)
	}
	return e, err
}

// describe makes c stand for a region that has just been registered.
func (e *extent) describe(c *C.struct_ibv_mr, d *domain, mr verbs.MR) {
	addr := unsafe.Pointer(&e.buf[0])
	r := &region{mr: mr, flags: e.flags, shift: uintptr(addr) - uintptr(e.base)}
	if r.shift != 0 {
		shifted.Store(mr.LKey(), r)
		anyShifted.Store(true)
	}
	objects.Store(unsafe.Pointer(c), r)
	*c = C.struct_ibv_mr{
		context: d.c.context, pd: d.c, addr: addr, length: C.size_t(len(e.buf)),
		lkey: C.uint32_t(mr.LKey()), rkey: C.uint32_t(mr.Remote().RKey),
	}
}

//export goRegMR
func goRegMR(c *C.struct_ibv_pd, addr unsafe.Pointer, length C.size_t, iova C.uint64_t, flags C.uint, out **C.struct_ibv_mr) C.int {
	e, err := newExtent(addr, length, iova, flags) // before taking the lock
	return with("ibv_reg_mr", c, func(d *domain) error {
		if err != nil {
			return err
		}
		mr, err := emul.RegisterAt(d.pd, e.buf, e.base, e.rights)
		if err == nil {
			*out = &array[C.struct_ibv_mr](1)[0]
			e.describe(*out, d, mr)
		}
		return err
	})
}

// goReregMR sets *lost if a failure has taken the old region too.
//
//export goReregMR
func goReregMR(c *C.struct_ibv_mr, changes C.int, pd *C.struct_ibv_pd, addr unsafe.Pointer, length C.size_t, flags C.uint, lost *C.int) C.int {
	return with("ibv_rereg_mr", c, func(r *region) error {
		if changes == 0 || changes&^C.IBV_REREG_MR_FLAGS_SUPPORTED != 0 {
			return check.Invalid("the flags %#x", changes)
		}
		iova := C.uint64_t(uintptr(addr))
		if changes&C.IBV_REREG_MR_CHANGE_TRANSLATION == 0 {
			addr, length, iova = c.addr, c.length, C.uint64_t(r.mr.Remote().Addr)
		}
		if changes&C.IBV_REREG_MR_CHANGE_PD == 0 {
			pd = c.pd
		}
		if changes&C.IBV_REREG_MR_CHANGE_ACCESS == 0 {
			flags = r.flags
		}
		d, err := find[domain](pd)
		if err == nil {
			err = d.context.owns("region", lookup[deviceContext](unsafe.Pointer(c.context)))
		}
		if err != nil {
			return err
		}
		e, err := newExtent(addr, length, iova, flags)
		if err != nil {
			return err
		}
		mr, err := emul.Reregister(r.mr, d.pd, e.buf, e.base, e.rights)
		if err == nil {
			shifted.CompareAndDelete(r.mr.LKey(), r)
			e.describe(c, d, mr)
		} else if mr == nil {
			*lost = 1
		}
		return err
	})
}

//export goDeregMR
func goDeregMR(c *C.struct_ibv_mr) C.int {
	return with("ibv_dereg_mr", c, func(r *region) error {
		err := r.mr.Close()
		if err == nil {
			shifted.CompareAndDelete(r.mr.LKey(), r)
		}
		return release(c, err)
	})
}
