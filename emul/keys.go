package emul

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/verbs"
)

// maxKeys keeps the 24-bit indexes sparse, so that a guess is likely to miss.
const maxKeys = 1 << 20

// A grant is what an STag stands for. That of a region never changes. That of a
// window changes under both the table's lock and the lock of the QP it is bound to.
type grant struct {
	stag    ddp.STag
	pd      *pd
	mr      *mr
	buf     []byte
	base    ddp.TO
	access  verbs.Access
	revoked atomic.Bool

	window *mw // nil for a region
	qp     *qp // of a bound window
}

// A keyTable holds a device's grants by index, the upper 24 bits of an STag.
type keyTable struct {
	mu     sync.RWMutex
	grants map[uint32]*grant
}

func index(stag ddp.STag) uint32 { return uint32(stag) >> 8 }

// insert gives g an STag that is hard to predict (RFC 5040 §8.1.1).
func (t *keyTable) insert(g *grant) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.grants) >= maxKeys {
		return fmt.Errorf("%w: the device allows %d regions and windows", syscall.ENOMEM, maxKeys)
	}
	if t.grants == nil {
		t.grants = map[uint32]*grant{}
	}
	for index(g.stag) == 0 || t.grants[index(g.stag)] != nil {
		g.stag = ddp.STag(rand.Uint32()) // ChaCha8, seeded by the system
	}
	t.grants[index(g.stag)] = g
	return nil
}

func (t *keyTable) remove(g *grant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g.revoked.Store(true)
	delete(t.grants, index(g.stag))
}

// lookup finds the grant of an STag that the QP may use in a domain. foreign tells
// of one that is valid for others only.
func (q *qp) lookup(stag ddp.STag, in *pd) (g *grant, foreign bool) {
	for _, g := range q.recentKeys {
		if g != nil && g.stag == stag && g.pd == in && !g.revoked.Load() {
			return g, false
		}
	}
	t := &q.dev.keys
	t.mu.RLock()
	defer t.mu.RUnlock()
	switch g = t.grants[index(stag)]; {
	case g == nil || g.stag != stag || g.revoked.Load():
		return nil, false
	case g.pd != in || g.window != nil && g.qp != q:
		return nil, true
	case g.window == nil:
		copy(q.recentKeys[1:], q.recentKeys[:])
		q.recentKeys[0] = g
	}
	return g, false
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// A list is a scatter/gather list, and what its regions must allow.
type list struct {
	sgl  []verbs.SGE
	in   *pd
	need verbs.Access
}

// local checks a non-empty SGE and returns the grant of its region.
func (q *qp) local(sge *verbs.SGE, in *pd, need verbs.Access) (*grant, error) {
	g, foreign := q.lookup(ddp.STag(sge.LKey), in)
	switch {
	case foreign:
		return nil, fmt.Errorf("key %#x belongs to another protection domain", sge.LKey)
	case g == nil || g.window != nil:
		return nil, errNoRegion(sge)
	case g.access&need != need:
		return nil, fmt.Errorf("the region of key %#x lacks %v", sge.LKey, need&^g.access)
	}
	if at := address(sge.Buf) - address(g.buf); at > uintptr(len(g.buf)) || len(sge.Buf) > len(g.buf)-int(at) {
		return nil, fmt.Errorf("a buffer of %d bytes is not within the region of key %#x", len(sge.Buf), sge.LKey)
	}
	return g, nil
}

func errNoRegion(sge *verbs.SGE) error {
	return fmt.Errorf("key %#x names no region, or one that was closed or invalidated", sge.LKey)
}

// checkList checks every element of a list.
func (q *qp) checkList(l list) error {
	for i := range l.sgl {
		if len(l.sgl[i].Buf) > 0 {
			if _, err := q.local(&l.sgl[i], l.in, l.need); err != nil {
				return err
			}
		}
	}
	return nil
}

// span appends the n bytes at offset in a list to parts, and pins their regions.
func (q *qp) span(parts [][]byte, held *pins, l list, offset uint64, n int) ([][]byte, error) {
	for i := 0; n > 0; i++ {
		sge := &l.sgl[i]
		if size := uint64(len(sge.Buf)); offset >= size {
			offset -= size
			continue
		}
		g, err := q.local(sge, l.in, l.need)
		if err != nil {
			return parts, err
		}
		if !held.add(g) {
			return parts, errNoRegion(sge)
		}
		part := sge.Buf[offset:]
		part = part[:min(n, len(part))]
		parts, offset, n = append(parts, part), 0, n-len(part)
	}
	return parts, nil
}

const remoteAccess = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic

// invalidate revokes a key, for the program or for the peer.
func (q *qp) invalidate(stag ddp.STag, byPeer bool) error {
	g, foreign := q.lookup(stag, q.pd)
	switch {
	case foreign:
		return errors.New("it belongs to another protection domain or QP")
	case g == nil:
		return errors.New("it is not valid")
	case g.window != nil:
		g.window.unbind()
		return nil
	case !q.dev.attr.Features.Has(verbs.FeatureInvalidateMR):
		return errors.New("the device cannot invalidate a region's own key")
	case g.mr.inUse():
		return errors.New("a window is bound to its region")
	case byPeer && g.access&remoteAccess == 0:
		return errors.New("its region has no remote rights")
	case byPeer && q.pd.qps.Load() > 1: // RFC 5040 §8.1.1
		return errors.New("its region is shared by several connections; grant a window instead")
	}
	g.revoked.Store(true)
	g.mr.users.settle() // another QP may be in mid-copy
	return nil
}
