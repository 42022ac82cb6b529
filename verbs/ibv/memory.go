//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// A resource is an object that belongs to a device.
type resource struct {
	object
	dev *device
}

func (r *resource) device() *device { return r.dev }

type pd struct {
	resource
	c       *C.struct_ibv_pd
	windows sync.Map     // the keys are its open *mw
	handles sync.RWMutex // guards its address handles
}

func (d *device) AllocPD() (verbs.PD, error) {
	p := &pd{resource: resource{dev: d}}
	return result[verbs.PD]("allocate PD", p, d.p.create(&p.object, p, func() (err error) {
		if p.c, err = C.ibv_alloc_pd(d.adapter.c); p.c == nil {
			return failure("ibv_alloc_pd", err)
		}
		return nil
	}))
}

func (p *pd) Device() verbs.Device { return p.dev }

func (p *pd) Close() error {
	return p.release("PD", func() error {
		rc, errno := C.ibv_dealloc_pd(p.c)
		return p.dev.unlessRemoved(code("ibv_dealloc_pd", rc, errno))
	})
}

type mr struct {
	resource
	buf    []byte
	lkey   verbs.LKey
	remote verbs.Remote
	access verbs.Access
	mapped bool
	pinner runtime.Pinner
	fence  atomic.Uint32

	mu sync.RWMutex
	c  *C.struct_ibv_mr // nil once closed
}

func (p *pd) Alloc(size int, access verbs.Access) (verbs.MR, error) {
	const op = "allocate region"
	if err := check.Region(size, access); err != nil {
		return result[verbs.MR](op, nil, err)
	}
	buf, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("%s of %d bytes: %w", op, size, os.NewSyscallError("mmap", err))
	}
	return p.register(op, &mr{buf: buf, access: access, mapped: true})
}

func (p *pd) Register(buf []byte, access verbs.Access) (verbs.MR, error) {
	const op = "register region"
	if err := check.Region(len(buf), access); err != nil {
		return result[verbs.MR](op, nil, err)
	}
	m := &mr{buf: buf[:len(buf):len(buf)], access: access}
	m.pinner.Pin(&buf[0])
	return p.register(op, m)
}

func (p *pd) register(op string, m *mr) (verbs.MR, error) {
	m.dev = p.dev
	err := p.p.create(&m.object, m, func() (err error) {
		addr := address(&m.buf[0])
		if m.c, err = C.reg_mr(p.c, addr, C.size_t(len(m.buf)), accessFlags(m.access)); m.c == nil {
			return diagnoseMemory(failure("ibv_reg_mr", err))
		}
		m.lkey = verbs.LKey(m.c.lkey)
		m.remote = verbs.Remote{Addr: verbs.Addr(addr), RKey: verbs.RKey(m.c.rkey)}
		return nil
	}, &p.object)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s of %d bytes: %w", op, len(m.buf), err), m.free())
	}
	return m, nil
}

func accessFlags(access verbs.Access) C.uint {
	var flags C.uint
	for i, flag := range [...]C.uint{C.IBV_ACCESS_LOCAL_WRITE, C.IBV_ACCESS_REMOTE_WRITE, C.IBV_ACCESS_REMOTE_READ,
		C.IBV_ACCESS_REMOTE_ATOMIC, C.IBV_ACCESS_MW_BIND} {
		if access&(1<<i) != 0 {
			flags |= flag
		}
	}
	return flags
}

func (m *mr) Bytes() []byte        { return m.buf }
func (m *mr) LKey() verbs.LKey     { return m.lkey }
func (m *mr) SGE() verbs.SGE       { return verbs.SGE{Buf: m.buf, LKey: m.lkey} }
func (m *mr) Remote() verbs.Remote { return m.remote }

// peek copies memory that the device may be writing.
func (m *mr) peek(offset int, dst []byte) error {
	if err := check.Range(offset, len(dst), len(m.buf)); err != nil {
		return err
	}
	m.mu.RLock()
	defer m.mu.RUnlock() // which also keeps the caller's later loads behind these
	if m.c == nil {
		return verbs.ErrClosed
	}
	// The last byte is written last, so it is read first.
	if last := len(dst) - 1; last >= 0 {
		dst[last] = m.buf[offset+last]
		if last > 0 {
			m.fence.Add(1)
			copy(dst[:last], m.buf[offset:])
		}
	}
	return nil
}

func (m *mr) Close() error {
	return m.release("MR", func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		rc, errno := C.ibv_dereg_mr(m.c)
		err := m.dev.unlessRemoved(code("ibv_dereg_mr", rc, errno))
		if m.access&verbs.WindowBind != 0 && (errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EBUSY)) {
			return fmt.Errorf("%w: a window is bound to it", verbs.ErrBusy)
		}
		if err != nil {
			return err
		}
		m.c = nil
		_ = m.free() // the region is gone, so this Close must not be repeated
		return nil
	})
}

func (m *mr) free() error {
	m.pinner.Unpin()
	if m.mapped {
		return os.NewSyscallError("munmap", unix.Munmap(m.buf))
	}
	return nil
}

type mw struct {
	resource
	pd *pd

	mu     sync.Mutex
	c      *C.struct_ibv_mw // nil once closed
	qp     *qp              // where it was last bound
	remote verbs.Remote
}

func (p *pd) AllocMW() (verbs.MW, error) {
	w := &mw{resource: resource{dev: p.dev}, pd: p}
	return result[verbs.MW]("allocate window", w, p.p.create(&w.object, w, func() (err error) {
		if err := check.Feature(&p.dev.attr, verbs.FeatureMW); err != nil {
			return err
		}
		if w.c, err = C.ibv_alloc_mw(p.c, C.IBV_MW_TYPE_2); w.c == nil {
			return failure("ibv_alloc_mw", err)
		}
		w.remote.RKey = verbs.RKey(w.c.rkey)
		p.windows.Store(w, nil)
		return nil
	}, &p.object))
}

func (w *mw) Remote() verbs.Remote {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.remote
}

// unbind frees a window from a QP that is closing, which some devices would
// refuse. A stopped QP cannot invalidate, so a new window takes its place.
func (w *mw) unbind(q *qp) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.qp != q || w.c == nil || C.ibv_dealloc_mw(w.c) != 0 {
		return
	}
	w.c, w.qp = C.ibv_alloc_mw(w.pd.c, C.IBV_MW_TYPE_2), nil
}

func (w *mw) Close() error {
	return w.release("window", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.c != nil {
			rc, errno := C.ibv_dealloc_mw(w.c)
			if err := w.dev.unlessRemoved(code("ibv_dealloc_mw", rc, errno)); err != nil {
				return err
			}
		}
		w.c = nil
		w.pd.windows.Delete(w)
		return nil
	})
}
