//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"errors"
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
	shift uintptr // from the address that work requests use to the real one
}

// A window is an ibv_mw.
type window struct{ mw verbs.MW }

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

//export goRegMR
func goRegMR(c *C.struct_ibv_pd, addr unsafe.Pointer, length C.size_t, iova C.uint64_t, flags C.uint, out **C.struct_ibv_mr) C.int {
	if flags&C.IBV_ACCESS_ZERO_BASED != 0 {
		iova = 0
	}
	rights, err := access(flags &^ C.IBV_ACCESS_ZERO_BASED)
	if err == nil && (length > math.MaxInt || uintptr(addr)+uintptr(length) < uintptr(addr)) {
		err = check.Invalid("a region of %d bytes", length)
	}
	if err == nil {
		err = check.Region(int(length), rights)
	}
	if err == nil { // before taking the lock, since it can be slow
		err = probe(uintptr(addr), uintptr(length), rights&verbs.LocalWrite != 0)
	}
	return with("ibv_reg_mr", c, func(d *domain) error {
		if err != nil {
			return err
		}
		mr, err := emul.RegisterAt(d.pd, unsafe.Slice((*byte)(addr), length), verbs.Addr(iova), rights)
		if err != nil {
			return err
		}
		r := &region{mr: mr, shift: uintptr(addr) - uintptr(iova)}
		if r.shift != 0 {
			shifted.Store(mr.LKey(), r)
			anyShifted.Store(true)
		}
		*out = publish[C.struct_ibv_mr](r)
		**out = C.struct_ibv_mr{
			context: c.context, pd: c, addr: addr, length: length,
			lkey: C.uint32_t(mr.LKey()), rkey: C.uint32_t(mr.Remote().RKey),
		}
		return nil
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

//export goAllocMW
func goAllocMW(c *C.struct_ibv_pd, kind C.int, out **C.struct_ibv_mw) C.int {
	return with("ibv_alloc_mw", c, func(d *domain) error {
		if kind != C.IBV_MW_TYPE_2 {
			return unsupported("a window that is not of type 2")
		}
		mw, err := d.pd.AllocMW()
		if err != nil {
			return err
		}
		*out = publish[C.struct_ibv_mw](&window{mw})
		**out = C.struct_ibv_mw{context: c.context, pd: c, rkey: C.uint32_t(mw.Remote().RKey), _type: C.IBV_MW_TYPE_2}
		return nil
	})
}

//export goDeallocMW
func goDeallocMW(c *C.struct_ibv_mw) C.int {
	return with("ibv_dealloc_mw", c, func(w *window) error { return release(c, w.mw.Close()) })
}

// bind translates the operands of IBV_WR_BIND_MW.
func bind(mw *C.struct_ibv_mw, key C.uint32_t, info *C.struct_ibv_mw_bind_info) (verbs.Bind, error) {
	w, errWindow := find[window](mw)
	r, errRegion := find[region](info.mr)
	if err := errors.Join(errWindow, errRegion); err != nil {
		return verbs.Bind{}, err
	}
	if last := C.uint32_t(w.mw.Remote().RKey); key != last&^0xff|(last+1)&0xff {
		return verbs.Bind{}, unsupported("binding a window to a key other than ibv_inc_rkey of its last")
	}
	if info.mw_access_flags&C.IBV_ACCESS_ZERO_BASED != 0 {
		return verbs.Bind{}, unsupported("a zero-based window")
	}
	rights, err := access(info.mw_access_flags)
	offset := uint64(info.addr) - uint64(r.mr.Remote().Addr)
	return verbs.Bind{
		MW: w.mw, MR: r.mr, Access: rights,
		Offset: int(min(offset, math.MaxInt)), Length: int(min(info.length, math.MaxInt)),
	}, err
}
