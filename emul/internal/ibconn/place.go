package ibconn

import (
	"fmt"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// scratch is what placing data needs for a moment.
type scratch struct {
	parts   [][]byte
	held    memory.Pins
	word    [8]byte
	header  [ib.GRHLen]byte
	barrier atomic.Uint32
}

// scatter places data at offset in the list of a request, or if r is nil of the current receive.
func (q *QP) scatter(r *workq.Request, offset uint32, data []byte) (err error) {
	x := &q.scratch
	if x.parts, err = q.Sink(x.parts[:0], &x.held, r, uint64(offset), len(data)); err == nil {
		for _, part := range x.parts {
			if q.Watched {
				q.Owner.Placing(part)
			}
			data = data[memory.Place(part, data):]
		}
	}
	x.held.DropFrom(0)
	return err
}

// A target is what is left of the memory that a peer's request names.
type target struct {
	addr uint64
	key  verbs.RKey
	left uint32
}

func (t *target) advance(n int) { t.addr, t.left = t.addr+uint64(n), t.left-uint32(n) }

// pin returns the memory of a target that is not empty, which stays usable until unpin.
func (q *QP) pin(t *target, need verbs.Access) ([]byte, error) {
	g, foreign := q.Memory.Lookup(t.key, q.Memory.Domain)
	switch {
	case foreign:
		return nil, fmt.Errorf("key %#x belongs to another protection domain or QP", t.key)
	case g == nil:
	case g.Access&need == 0:
		return nil, fmt.Errorf("key %#x does not grant %v", t.key, need)
	case t.addr-uint64(g.Base) > uint64(len(g.Buf)) || uint64(t.left) > uint64(len(g.Buf))-(t.addr-uint64(g.Base)):
		return nil, fmt.Errorf("%d bytes at address %#x are outside what key %#x grants", t.left, t.addr, t.key)
	case q.scratch.held.Add(g):
		return g.Buf[t.addr-uint64(g.Base):][:t.left], nil
	}
	return nil, fmt.Errorf("key %#x names no region or window, or one that was closed or invalidated", t.key)
}

func (q *QP) unpin() { q.scratch.held.DropFrom(0) }

// placeWrite puts the next part of the Write in progress in its place.
func (q *QP) placeWrite(data []byte) error {
	if q.write.left == 0 { // an empty Write needs no key (§9.3.3.2)
		return nil
	}
	dst, err := q.pin(&q.write, verbs.RemoteWrite)
	if err != nil {
		return err
	}
	if dst = dst[:len(data)]; q.Watched {
		q.Owner.Placing(dst)
	}
	// Programs watch a Write's last byte, so no other may be seen later.
	end := max(len(data)-1, 0)
	memory.Place(dst[:end], data)
	q.scratch.barrier.Add(1)
	memory.Place(dst[end:], data[end:])
	q.unpin()
	q.write.advance(len(data))
	return nil
}
