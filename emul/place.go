package emul

import (
	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// memory is a QP as its stream sees it.
type memory qp

func (m *memory) Tagged(stag ddp.STag) (ddp.Buffer, rdmap.Rights, bool) {
	q := (*qp)(m)
	g, foreign := q.lookup(stag, q.pd)
	if q.rx.found = g; g == nil {
		return ddp.Buffer{Foreign: foreign}, 0, foreign
	}
	var rights rdmap.Rights
	if g.access&verbs.RemoteWrite != 0 {
		rights |= rdmap.RightWrite
	}
	if g.access&verbs.RemoteRead != 0 {
		rights |= rdmap.RightRead
	}
	if g.access&verbs.RemoteAtomic != 0 {
		rights |= rdmap.RightAtomic
	}
	return ddp.Buffer{Base: g.base, Len: uint64(len(g.buf))}, rights, true
}

func (m *memory) Receive() (uint32, bool) {
	r := &m.rx
	switch {
	case r.hasRecv:
	case m.srq != nil:
		r.hasRecv = m.srq.take(&r.recv)
	default:
		r.hasRecv = m.rq.take(&r.recv)
	}
	return r.recv.size, r.hasRecv
}

func (m *memory) Invalidate(stag ddp.STag) error { return (*qp)(m).invalidate(stag, true) }

// destination pins the memory for n bytes of the checked segment's payload,
// from skip on, and leaves it in rx.parts. If it cannot, the QP ends.
func (q *qp) destination(skip, n int) bool {
	r := &q.rx
	offset := r.seg.Offset + uint64(skip)
	r.parts = r.parts[:0]
	var err error
	switch r.seg.Place {
	case rdmap.PlaceTagged:
		if !r.held.add(r.found) {
			q.refuse(r.seg.Refuse(ddp.ErrInvalidSTag))
			return false
		}
		r.parts = append(r.parts, r.found.buf[offset:][:n])
	case rdmap.PlaceReceive:
		l := list{r.recv.sgl, q.pd, verbs.LocalWrite}
		if q.srq != nil {
			l.in = q.srq.pd
		}
		if r.parts, err = q.span(r.parts, &r.held, l, offset, n); err != nil {
			r.held.dropFrom(0)
			q.failReceive(err)
		}
	default:
		req := q.awaited()
		if r.parts, err = q.span(r.parts, &r.held, q.listOf(req), offset, n); err != nil {
			r.held.dropFrom(0)
			q.failRequest(req, verbs.StatusLocalProtection, err)
		}
	}
	if err == nil && len(q.p.cfg.Hooks) > 0 {
		for _, part := range r.parts {
			q.placing(part)
		}
	}
	return err == nil
}

func (q *qp) placing(b []byte) {
	for i := range q.p.cfg.Hooks {
		if placing := q.p.cfg.Hooks[i].Placing; placing != nil {
			placing(b)
		}
	}
}

// put places data, which is the checked segment's payload from skip on. If it
// cannot, the QP ends.
func (q *qp) put(skip int, data []byte, last bool) bool {
	r := &q.rx
	if !q.destination(skip, len(data)) {
		return false
	}
	if last && r.seg.Place == rdmap.PlaceTagged {
		// Programs watch a Write's last byte, so no other may be seen later.
		dst, end := r.parts[0], len(data)-1
		place(dst[:end], data)
		r.barrier.Add(1)
		place(dst[end:], data[end:])
	} else {
		for _, part := range r.parts {
			data = data[place(part, data):]
		}
	}
	r.held.dropFrom(0)
	return true
}
