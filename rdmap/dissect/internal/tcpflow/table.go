package tcpflow

import (
	"container/list"
	"net/netip"
	"time"
)

// A Side is one end of a connection, and the direction in which it sends. Side 0
// sent the first packet seen, or the SYN that it answers.
type Side int

// Peer returns the other side.
func (s Side) Peer() Side { return 1 - s }

// A Handler is told what happens on one connection. Each direction is in order,
// and comes after whatever of the other direction it acknowledges.
type Handler interface {
	// Data gives the new bytes of one packet. They are valid during the call.
	Data(from Side, b []byte, at Stamp)
	// Gap stands for n bytes that the capture lacks, because they were cut off a
	// packet by the snap length or because whole packets are missing.
	Gap(from Side, n int64, snapped bool, at Stamp)
	// Skew says that the directions are no longer in step: what follows may answer
	// bytes that have not been given.
	Skew()
	// Close reports a FIN or a reset.
	Close(from Side, reset bool, at Stamp)
	// End is the last call. If evicted, the connection may go on in the capture.
	End(evicted bool)
	// Wanted reports whether the connection has proved to be of interest, so that
	// other traffic cannot push it out of the table.
	Wanted() bool
}

// Limits bound a Table's memory.
type Limits struct {
	Conns  int // wanted connections, and as many others
	Queued int // bytes that wait for an earlier packet
}

// linger is how long, in the capture's time, packets may trail a reset or the
// acknowledgement of their bytes.
const linger = time.Second

// A Table follows the connections of a capture.
type Table struct {
	limits Limits
	open   func(ends [2]netip.AddrPort, syn bool) Handler
	conns  map[[2]netip.AddrPort]*conn

	// Least recently used first. Ended connections stay among the others, to
	// absorb late retransmissions.
	wanted, others list.List
	reset          list.List // in the order of their resets
	waiting        list.List // those with queued packets, longest first
	all            list.List // those not ended, oldest first
	queued         int
}

// NewTable returns a Table that calls open for each new connection, with
// whether the capture has its beginning.
func NewTable(limits Limits, open func(ends [2]netip.AddrPort, syn bool) Handler) *Table {
	return &Table{limits: limits, open: open, conns: make(map[[2]netip.AddrPort]*conn)}
}

// Add takes the capture's next segment.
func (t *Table) Add(s *Segment) {
	for c := front(&t.reset); c != nil && s.Time.Sub(c.resetAt.Time) > linger; c = front(&t.reset) {
		t.end(c, false)
	}
	c := t.conns[key(s.Src, s.Dst)]
	if c != nil && c.supersededBy(s) {
		t.remove(c, false)
		c = nil
	}
	if c == nil {
		c = &conn{ends: [2]netip.AddrPort{s.Src, s.Dst}}
		if s.SYN && s.ACK {
			c.ends = [2]netip.AddrPort{s.Dst, s.Src}
		}
		c.handler = t.open(c.ends, s.SYN)
		t.conns[key(s.Src, s.Dst)] = c
		c.inAll.join(&t.all, c)
	}
	if c.handler == nil {
		return
	}
	t.update(c, func() { c.add(s) })
	for t.queued > t.limits.Queued {
		c := front(&t.waiting)
		t.update(c, c.force)
	}
	for _, l := range [...]*list.List{&t.wanted, &t.others} {
		if l.Len() > t.limits.Conns {
			t.remove(front(l), true)
		}
	}
}

// Flush ends every connection, for the end of the capture.
func (t *Table) Flush() {
	for t.all.Len() > 0 {
		t.end(front(&t.all), false)
	}
}

// update runs a step of c and files c according to its new state.
func (t *Table) update(c *conn, step func()) {
	t.queued -= c.queued
	step()
	t.queued += c.queued

	use := &t.others
	if c.handler.Wanted() {
		use = &t.wanted
	}
	c.inUse.join(use, c)
	use.MoveToBack(c.inUse.element)
	if c.queued > 0 {
		c.inWaiting.join(&t.waiting, c)
	} else {
		c.inWaiting.leave()
	}
	if c.resetAt.Packet != 0 {
		c.inReset.join(&t.reset, c)
	}
	if c.halves[0].fin && c.halves[1].fin {
		t.end(c, false)
	}
}

func (t *Table) end(c *conn, evicted bool) {
	if c.handler == nil {
		return
	}
	t.queued -= c.queued
	c.flush()
	c.handler.End(evicted)
	c.handler = nil
	c.inAll.leave()
	c.inReset.leave()
	c.inWaiting.leave()
	c.inUse.join(&t.others, c)
	if t.others.Len() > t.limits.Conns {
		t.remove(front(&t.others), true)
	}
}

func (t *Table) remove(c *conn, evicted bool) {
	t.end(c, evicted)
	c.inUse.leave()
	delete(t.conns, key(c.ends[0], c.ends[1]))
}

func key(a, b netip.AddrPort) [2]netip.AddrPort {
	if a.Compare(b) > 0 {
		a, b = b, a
	}
	return [2]netip.AddrPort{a, b}
}

func front(l *list.List) *conn {
	if l.Len() == 0 {
		return nil
	}
	return l.Front().Value.(*conn)
}

// A membership is a conn's place in at most one list.
type membership struct {
	list    *list.List
	element *list.Element
}

// join puts c at the back of l, unless it is in l already.
func (m *membership) join(l *list.List, c *conn) {
	if m.list != l {
		m.leave()
		m.list, m.element = l, l.PushBack(c)
	}
}

func (m *membership) leave() {
	if m.list != nil {
		m.list.Remove(m.element)
		*m = membership{}
	}
}
