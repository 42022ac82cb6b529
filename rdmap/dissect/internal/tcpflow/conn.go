package tcpflow

import (
	"bytes"
	"container/heap"
	"net/netip"
)

const (
	// patience is how many packets of a connection may pass between the
	// acknowledgement of some bytes and the bytes. A capture from several queues
	// or interfaces is that far out of order; beyond it, they were not captured.
	patience = 256
	// pieceCost is what a queued packet counts for, beside its payload.
	pieceCost = 128
)

// A conn puts the packets of one connection in order.
type conn struct {
	ends    [2]netip.AddrPort
	handler Handler // nil once ended
	halves  [2]half
	queued  int
	last    Stamp

	overdue      int // packets since acknowledged bytes were first missed
	overdueSince Stamp

	resetAt   Stamp
	resetBy   Side
	resetTold bool

	inUse, inAll, inReset, inWaiting membership
}

// A half is one direction. Offsets count from its first byte, and do not wrap.
type half struct {
	started bool
	base    uint32 // the sequence number at offset 0
	next    int64  // everything before it has been given to the handler
	acked   int64
	waived  int64 // the other direction no longer waits for bytes before it
	fin     bool
	queue   queue
}

// A piece is the part of a packet that takes up sequence numbers.
type piece struct {
	start, end int64 // end is beyond the data if the packet was snapped
	after      int64 // the offset that it acknowledges
	data       []byte
	fin        bool
	at         Stamp
}

func (h *half) start(seq uint32) {
	if !h.started {
		h.started, h.base = true, seq
	}
}

func (h *half) offset(seq uint32) int64 {
	return h.next + int64(int32(seq-h.base-uint32(h.next)))
}

func (c *conn) side(s *Segment) Side {
	if s.Src == c.ends[0] {
		return 0
	}
	return 1
}

// supersededBy reports whether s opens a new connection on the same ports.
func (c *conn) supersededBy(s *Segment) bool {
	if !s.SYN {
		return false
	}
	if h := &c.halves[c.side(s)]; h.started && h.base != s.Seq+1 {
		return true
	}
	return c.handler == nil && !s.ACK
}

func (c *conn) add(s *Segment) {
	from := c.side(s)
	h, back := &c.halves[from], &c.halves[from.Peer()]
	c.last = s.Stamp
	if s.RST {
		if c.resetAt.Packet == 0 {
			c.resetAt, c.resetBy = s.Stamp, from
		}
		c.release()
		return
	}
	seq := s.Seq
	if s.SYN {
		seq++
		h.start(seq)
		if s.ACK {
			back.start(s.Ack)
		}
	}
	p := piece{data: s.Payload, fin: s.FIN, at: s.Stamp}
	if s.ACK && back.started {
		p.after = back.offset(s.Ack)
		back.acked = max(back.acked, p.after)
	}
	if s.Length > 0 || s.FIN {
		h.start(seq)
		p.start = h.offset(seq)
		p.end = p.start + int64(s.Length)
		switch {
		case h.fin || p.end <= h.next && !p.fin: // a retransmission
		case c.ready(from, &p):
			c.give(from, &p)
		default:
			held := p
			held.data = bytes.Clone(p.data)
			heap.Push(&h.queue, &held)
			c.queued += len(p.data) + pieceCost
		}
	}
	c.release()

	// Bytes that were acknowledged will not be sent again.
	switch {
	case !c.missesAcked():
		c.overdue = 0
	case c.overdue == 0:
		c.overdue, c.overdueSince = 1, s.Stamp
	case c.overdue < patience && s.Time.Sub(c.overdueSince.Time) <= linger:
		c.overdue++
	default:
		for c.missesAcked() && c.head(c.oldest()).at.Packet <= c.overdueSince.Packet {
			c.force()
		}
		c.overdue = 0
	}
}

func (c *conn) missesAcked() bool {
	return c.queued > 0 && (c.halves[0].acked > c.halves[0].next || c.halves[1].acked > c.halves[1].next)
}

func (c *conn) ready(from Side, p *piece) bool {
	h, back := &c.halves[from], &c.halves[from.Peer()]
	return h.fin || p.start <= h.next && (back.fin || p.after <= max(back.next, back.waived))
}

func (c *conn) give(from Side, p *piece) {
	h := &c.halves[from]
	if h.fin {
		return
	}
	if seen := h.next - p.start; seen < int64(len(p.data)) {
		c.handler.Data(from, p.data[seen:], p.at)
		h.next = p.start + int64(len(p.data))
	}
	if p.end > h.next {
		c.handler.Gap(from, p.end-h.next, true, p.at)
		h.next = p.end
	}
	if p.fin && p.end == h.next {
		h.fin = true
		h.next++
		c.handler.Close(from, false, p.at)
	}
}

func (c *conn) head(s Side) *piece {
	if q := c.halves[s].queue; len(q) > 0 {
		return q[0]
	}
	return nil
}

// oldest returns the side whose next queued packet was captured first.
func (c *conn) oldest() Side {
	if a, b := c.head(0), c.head(1); a == nil || b != nil && b.at.Packet < a.at.Packet {
		return 1
	}
	return 0
}

// findReady returns the index of a ready piece in the heap below i, or -1. The
// root is not enough: it may be a retransmission, which acknowledges more than
// the original did.
func (c *conn) findReady(from Side, i int) int {
	h := &c.halves[from]
	switch {
	case i >= len(h.queue):
		return -1
	case c.ready(from, h.queue[i]):
		return i
	case h.queue[i].start > h.next:
		return -1
	}
	if found := c.findReady(from, 2*i+1); found >= 0 {
		return found
	}
	return c.findReady(from, 2*i+2)
}

// release gives the handler every queued packet that waits for nothing.
func (c *conn) release() {
	for c.queued > 0 {
		from := c.oldest()
		i := c.findReady(from, 0)
		if i < 0 {
			from = from.Peer()
			if i = c.findReady(from, 0); i < 0 {
				return
			}
		}
		p := heap.Remove(&c.halves[from].queue, i).(*piece)
		c.queued -= len(p.data) + pieceCost
		c.give(from, p)
	}
	if c.resetAt.Packet != 0 && !c.resetTold {
		c.resetTold = true
		c.handler.Close(c.resetBy, true, c.resetAt)
	}
}

// force gives up on one thing that the oldest queued packet waits for.
func (c *conn) force() {
	from := c.oldest()
	p, back := c.head(from), &c.halves[from.Peer()]
	switch q := c.head(from.Peer()); {
	case p.start > c.halves[from].next:
		c.skip(from, p.start, p.at)
	case q != nil && q.start > back.next:
		c.skip(from.Peer(), q.start, q.at)
	default:
		// Only an acknowledgement speaks of the bytes, and it may be damaged. The
		// gap is reported when something follows it.
		back.waived = p.after
		c.handler.Skew()
	}
	c.release()
}

func (c *conn) skip(from Side, to int64, at Stamp) {
	h := &c.halves[from]
	c.handler.Gap(from, to-h.next, false, at)
	h.next = to
}

func (c *conn) flush() {
	for c.queued > 0 {
		c.force()
	}
	for s := range Side(2) {
		// A single number may be a FIN, and so no byte.
		if h := &c.halves[s]; !h.fin && h.acked > h.next+1 {
			c.skip(s, h.acked, c.last)
		}
	}
}

// A queue is a heap of pieces by offset, and then by arrival.
type queue []*piece

func (q queue) Len() int { return len(q) }
func (q queue) Less(i, j int) bool {
	return q[i].start < q[j].start || q[i].start == q[j].start && q[i].at.Packet < q[j].at.Packet
}
func (q queue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *queue) Push(p any)   { *q = append(*q, p.(*piece)) }
func (q *queue) Pop() any {
	last := len(*q) - 1
	p := (*q)[last]
	(*q)[last] = nil
	if *q = (*q)[:last]; last == 0 {
		*q = nil
	}
	return p
}
