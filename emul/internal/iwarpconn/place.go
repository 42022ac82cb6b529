package iwarpconn

import (
	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// buffers is a Conn as its RDMAP stream sees it.
type buffers Conn

func (m *buffers) Tagged(stag ddp.STag) (ddp.Buffer, rdmap.Rights, bool) {
	g, foreign := m.Memory.Lookup(verbs.RKey(stag), m.Memory.Domain)
	if m.rx.found = g; g == nil {
		return ddp.Buffer{Foreign: foreign}, 0, foreign
	}
	var rights rdmap.Rights
	if g.Access&verbs.RemoteWrite != 0 {
		rights |= rdmap.RightWrite
	}
	if g.Access&verbs.RemoteRead != 0 {
		rights |= rdmap.RightRead
	}
	if g.Access&verbs.RemoteAtomic != 0 {
		rights |= rdmap.RightAtomic
	}
	return ddp.Buffer{Base: ddp.TO(g.Base), Len: uint64(len(g.Buf))}, rights, true
}

func (m *buffers) Receive() (uint32, bool) {
	ok := m.TakeReceive()
	return m.Current.Size, ok
}

func (m *buffers) Invalidate(stag ddp.STag) error { return m.Memory.Invalidate(verbs.RKey(stag), true) }

// destination pins the memory for n bytes of the checked segment's payload,
// from skip on, and leaves it in rx.parts. If it cannot, the QP ends.
func (c *Conn) destination(skip, n int) bool {
	r := &c.rx
	offset := r.seg.Offset + uint64(skip)
	r.parts = r.parts[:0]
	var err error
	switch r.seg.Place {
	case rdmap.PlaceTagged:
		if !r.held.Add(r.found) {
			c.refuse(r.seg.Refuse(ddp.ErrInvalidSTag))
			return false
		}
		r.parts = append(r.parts, r.found.Buf[offset:][:n])
	case rdmap.PlaceReceive:
		if r.parts, err = c.Sink(r.parts, &r.held, nil, offset, n); err != nil {
			r.held.DropFrom(0)
			c.failReceive(err)
		}
	default:
		req := c.Send.Awaited()
		if r.parts, err = c.Sink(r.parts, &r.held, req, offset, n); err != nil {
			r.held.DropFrom(0)
			c.failRequest(req, verbs.StatusLocalProtection, err)
		}
	}
	if err == nil && c.Watched {
		for _, part := range r.parts {
			c.Owner.Placing(part)
		}
	}
	return err == nil
}

// put places data, which is the checked segment's payload from skip on. If it
// cannot, the QP ends.
func (c *Conn) put(skip int, data []byte, last bool) bool {
	r := &c.rx
	if !c.destination(skip, len(data)) {
		return false
	}
	if r.seg.Place == rdmap.PlaceTagged {
		r.written += len(data)
	}
	if last && r.seg.Place == rdmap.PlaceTagged {
		// Programs watch a Write's last byte, so no other may be seen later.
		dst, end := r.parts[0], len(data)-1
		memory.Place(dst[:end], data)
		r.barrier.Add(1)
		memory.Place(dst[end:], data[end:])
	} else {
		for _, part := range r.parts {
			data = data[memory.Place(part, data):]
		}
	}
	r.held.DropFrom(0)
	return true
}
