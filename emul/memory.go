package emul

import (
	"fmt"
	"math"
	"math/rand/v2"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

type pd struct {
	member
	domain memory.Domain
}

func (d *device) AllocPD() (verbs.PD, error) {
	p := &pd{member: member{dev: d}}
	p.domain.Table = &d.keys
	if err := d.adopt(&p.object, "PD", p); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *pd) Device() verbs.Device { return p.dev }
func (p *pd) release(bool)         {}

func (p *pd) Alloc(size int, access verbs.Access) (verbs.MR, error) {
	if err := check.Region(size, access); err != nil {
		return nil, fmt.Errorf("create MR: %w", err)
	}
	// Go cannot survive a failed allocation, so ask the system about a large one first.
	const large, absurd = 64 << 20, min(math.MaxInt-1<<20, 1<<44)
	if size > absurd || size > large && !canAllocate(size) {
		return nil, fmt.Errorf("create MR of %d bytes: %w", size, syscall.ENOMEM)
	}
	words := make([]uint64, (size+7)/8)
	buf := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), size)
	return p.register(buf, disguise(buf), access, 0, true)
}

func (p *pd) Register(buf []byte, access verbs.Access) (verbs.MR, error) {
	return p.register(buf, disguise(buf), access, 0, false)
}

// disguise gives peers an address that has the real one's alignment and reveals no more.
func disguise(buf []byte) verbs.Addr {
	const page = 4096
	return verbs.Addr(1<<46 | rand.Uint64N(1<<45)&^(page-1) | uint64(memory.Address(buf)%page))
}

// RegisterAt is PD.Register with the address by which peers know the first byte
// chosen by the caller. It must be aligned as that byte is, modulo 8.
func RegisterAt(domain verbs.PD, buf []byte, addr verbs.Addr, access verbs.Access) (verbs.MR, error) {
	p, err := checkRegion(nil, domain, buf, addr, access)
	if err != nil {
		return nil, fmt.Errorf("create MR: %w", err)
	}
	return p.register(buf, addr, access, 0, false)
}

// Reregister is ibv_rereg_mr: it closes a region, and gives its keys to one that it makes
// as [RegisterAt] does. With an error it returns the old region if that is still open.
func Reregister(old verbs.MR, domain verbs.PD, buf []byte, addr verbs.Addr, access verbs.Access) (verbs.MR, error) {
	m, err := own[*mr](nil, "the MR", old)
	var p *pd
	if err == nil {
		p, err = checkRegion(m.dev, domain, buf, addr, access)
	}
	if err == nil && (m.closed.Load() || p.closed.Load()) {
		err = fmt.Errorf("the MR or the PD is %w", verbs.ErrClosed)
	}
	if err == nil {
		err = m.Close()
	}
	if err != nil {
		return old, fmt.Errorf("change MR: %w", err)
	}
	return p.register(buf, addr, access, m.region.Key, false)
}

func checkRegion(d *device, domain verbs.PD, buf []byte, addr verbs.Addr, access verbs.Access) (*pd, error) {
	p, err := own[*pd](d, "the PD", domain)
	switch {
	case err != nil:
		return nil, err
	case (uint64(addr)-uint64(memory.Address(buf)))%rdmap.AtomicWordLen != 0:
		return nil, check.Invalid("address %#x is not aligned as the memory is", addr)
	case len(buf) > 0 && addr+verbs.Addr(len(buf)-1) < addr:
		return nil, check.Invalid("%d bytes at address %#x wrap around", len(buf), addr)
	}
	return p, check.Region(len(buf), access)
}

// register gives the region a new key if key is 0.
func (p *pd) register(buf []byte, base verbs.Addr, access verbs.Access, key verbs.RKey, allocated bool) (verbs.MR, error) {
	m := &mr{member: member{dev: p.dev}, allocated: allocated}
	m.region.Key = key
	m.p = p.p // a peer can find it once it has a key
	err := check.Region(len(buf), access)
	if err == nil {
		err = m.region.Register(&p.domain, buf, base, access, (*windowCount)(&m.object))
	}
	if err != nil {
		return nil, fmt.Errorf("create MR: %w", err)
	}
	if err := p.dev.adopt(&m.object, "MR", m, &p.object); err != nil {
		return nil, err
	}
	return m, nil
}

type mr struct {
	member
	region    memory.Region
	allocated bool
}

// Allocated tells strict mode that the memory came from Alloc, and ends with the region.
func (m *mr) Allocated() bool { return m.allocated }

func (m *mr) Bytes() []byte    { return m.region.Buf }
func (m *mr) LKey() verbs.LKey { return verbs.LKey(m.region.Key) }
func (m *mr) SGE() verbs.SGE   { return verbs.SGE{Buf: m.region.Buf, LKey: m.LKey()} }

func (m *mr) Remote() verbs.Remote {
	return verbs.Remote{Addr: m.region.Base, RKey: m.region.Key}
}

func (m *mr) release(bool) { m.region.Close() }
