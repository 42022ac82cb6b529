// Package memory holds a device's keys, regions and windows, and the pins that
// keep a region from closing in the middle of a copy. It knows no transport.
//
// A region is pinned only for one copy or one call that cannot block, and its key
// is looked up again each time. So closing a region never waits for a peer, and
// nothing touches its memory afterwards.
//
// Locks are taken in this order: a [View]'s, the [Table]'s, and then whatever a
// region's [Holder] uses.
package memory

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/emul/internal/usecount"
	"github.com/goiwarp/iwarp/verbs"
)

// maxKeys keeps the 24-bit indexes sparse, so that a guess is likely to miss.
const maxKeys = 1 << 20

// A Domain is a protection domain.
type Domain struct {
	Table *Table
	views atomic.Int32
}

// A Grant is what a key stands for. That of a region never changes. That of a type 2
// window changes under both the table's lock and that of the View it is bound to.
type Grant struct {
	Key    verbs.RKey
	Access verbs.Access
	Base   verbs.Addr // by which peers know Buf[0]
	Buf    []byte

	domain  *Domain
	region  *Region
	window  *Window // of type 2, or nil
	under   *Region // what a window of type 1 is bound to, or nil
	revoked atomic.Bool
}

// A Table holds a device's grants by index, the upper 24 bits of a key.
type Table struct {
	// InvalidateRegions lets a region's own key be invalidated, not only a window's.
	InvalidateRegions bool

	mu     sync.RWMutex
	grants map[uint32]*Grant
}

func index(key verbs.RKey) uint32 { return uint32(key) >> 8 }

// insert gives g a key that is hard to predict (RFC 5040 §8.1.1), unless it has a free one.
func (t *Table) insert(g *Grant) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.grants) >= maxKeys {
		return fmt.Errorf("%w: the device allows %d regions and windows", syscall.ENOMEM, maxKeys)
	}
	if t.grants == nil {
		t.grants = map[uint32]*Grant{}
	}
	for index(g.Key) == 0 || t.grants[index(g.Key)] != nil {
		g.Key = verbs.RKey(rand.Uint32()) // ChaCha8, seeded by the system
	}
	t.grants[index(g.Key)] = g
	return nil
}

func (t *Table) remove(g *Grant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g.revoked.Store(true)
	delete(t.grants, index(g.Key))
}

// A Holder keeps a region open while windows are bound to it.
type Holder interface {
	// Use changes the count of windows. It fails if the region has been closed.
	Use(delta int) bool
	InUse() bool
}

// A Region is registered memory.
type Region struct {
	Grant
	holder Holder
	users  usecount.Count
}

// Register gives the region its key, by which a peer can find it at once.
func (r *Region) Register(d *Domain, buf []byte, base verbs.Addr, access verbs.Access, h Holder) error {
	r.Buf, r.Base, r.Access = buf[:len(buf):len(buf)], base, access
	r.domain, r.region, r.holder = d, r, h
	return d.Table.insert(&r.Grant)
}

// Close revokes the key, and returns when nothing is using the memory.
func (r *Region) Close() {
	r.domain.Table.remove(&r.Grant)
	r.users.Close()
}

// Peek copies bytes that a peer may be writing, unless the region is closed.
func (r *Region) Peek(dst []byte, offset int) bool {
	if !r.users.Enter() {
		return false
	}
	CopyRacing(dst, r.Buf[offset:])
	r.users.Leave()
	return true
}

// Address is where b starts.
func Address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Update changes the aligned word that b starts with by f, and returns its old
// value. It is atomic across all QPs (RFC 7306 §5.3), and even against the processor.
func Update(b []byte, f func(old uint64) uint64) uint64 {
	for word := (*uint64)(unsafe.Pointer(&b[0])); ; {
		if old := atomic.LoadUint64(word); atomic.CompareAndSwapUint64(word, old, f(old)) {
			return old
		}
	}
}
