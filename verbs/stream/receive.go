package stream

import (
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/internal/credit"
)

// A receiver is the peer's direction. Byte n of it lies at ring[n%len(ring)].
type receiver struct {
	ring    []byte
	written uint64 // as far as the peer has announced
	bytes   credit.Receiver
	credits credit.Receiver

	hello, fin, closed bool // what the peer has said
	ended              bool // no more messages will be taken

	buffers          []byte
	posted, recycled int
	wrs              [16]verbs.RecvWR
	sges             [16]verbs.SGE
}

func (r *receiver) init(ring, buffers []byte) {
	r.ring, r.buffers = ring, buffers
	r.bytes.Window, r.credits.Window = uint64(len(ring)), dataCredits
}

func (r *receiver) unread() uint64          { return r.written - r.bytes.Freed }
func (r *receiver) offset(n uint64) uint64  { return n % uint64(len(r.ring)) }
func (r *receiver) buffer(id uint64) []byte { return r.buffers[id*messageLen:][:messageLen] }

// take moves bytes from the ring to p.
func (r *receiver) take(p []byte) int {
	p = p[:min(uint64(len(p)), r.unread())]
	n := copy(p, r.ring[r.offset(r.bytes.Freed):])
	copy(p[n:], r.ring)
	r.bytes.Freed += uint64(len(p))
	return len(p)
}

func (c *Conn) onReceive(wc *verbs.Completion) {
	r := &c.in
	if r.ended {
		return
	}
	r.posted--
	var err error
	switch {
	case wc.Status == verbs.StatusLocalLength:
		err = protocolError("a message of more than %d bytes", messageLen)
	case wc.Status != verbs.StatusOK:
		c.fail(wc.Err())
		r.ended = true
		return
	case wc.Op != verbs.OpRecv || wc.Invalidated:
		err = protocolError("a message that is not a plain Send")
	default:
		err = c.onMessage(r.buffer(wc.ID)[:wc.Length])
	}
	if err != nil {
		c.abort(err)
		return
	}
	c.recycle(wc.ID)
}

// onMessage acts on a message, unless the peer had no right to send it.
func (c *Conn) onMessage(b []byte) error {
	m, err := parseMessage(b)
	if err != nil {
		return err
	}
	r, s := &c.in, &c.out
	switch {
	case m.kind == kindAbort:
		c.fail(protocolError("the peer gave up on us, saying %+q", m.payload))
		r.ended = true
		return nil
	case r.hello == (m.kind == kindHello):
		return protocolError("a hello must be the first message, and only that")
	case r.closed:
		return protocolError("a message after the close")
	case r.fin && (m.kind == kindData || m.kind == kindFin || m.written != r.written):
		return protocolError("more data after the end of the stream")
	case m.written < r.written || m.written-r.written < uint64(len(m.payload)):
		return protocolError("the count of bytes written goes from %d to %d, with a payload of %d", r.written, m.written, len(m.payload))
	case !r.bytes.Allows(m.written):
		return protocolError("%d bytes written, which is beyond the window", m.written)
	case !s.bytes.Return(m.read):
		return protocolError("%d bytes read, after %d and out of %d", m.read, s.bytes.Returned(), s.bytes.Sent)
	case !s.credits.Return(m.polled):
		return protocolError("%d data messages polled, after %d and out of %d", m.polled, s.credits.Returned(), s.credits.Sent)
	}
	n := copy(r.ring[r.offset(m.written-uint64(len(m.payload))):], m.payload)
	copy(r.ring, m.payload[n:])
	r.written, r.hello = m.written, true
	switch m.kind {
	case kindData:
		r.credits.Freed++
	case kindFin:
		r.fin = true
	case kindClose:
		r.fin, r.closed = true, true
	}
	return nil
}

// recycle notes a receive for repost.
func (c *Conn) recycle(id uint64) {
	r, i := &c.in, c.in.recycled
	r.sges[i] = verbs.SGE{Buf: r.buffer(id), LKey: c.private.LKey()}
	r.wrs[i] = verbs.RecvWR{ID: id, SGL: r.sges[i : i+1]}
	r.recycled++
}

func (c *Conn) repost() {
	r := &c.in
	wrs := r.wrs[:r.recycled]
	if r.recycled = 0; len(wrs) == 0 || r.ended {
		return
	}
	n, err := c.qp.PostRecv(wrs)
	if r.posted += n; err != nil {
		// The receives that are still posted may hold messages, and one will be flushed.
		c.fail(err)
		r.ended = r.posted == 0
	}
}
