package iwarpconn

import (
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
)

// An inbox holds four of the largest FPDUs that a sender may make.
type inbox struct {
	buf    [256 << 10]byte
	vector sock.Vector
}

const (
	// readBytesPerTurn bounds one call's work, as batchesPerTurn does.
	readBytesPerTurn = 2 * len(inbox{}.buf)
	// busyBytes of a peer's Writes in one turn promise more.
	busyBytes = 4 << 10
)

// serve reads what has come and writes what is due. It reports whether the peer
// asked for a response, or is writing in bulk.
func (c *Conn) serve() (busy bool) {
	r := &c.rx
	r.written = 0
	got := r.stalled == nil && c.read()
	if c.ended {
		return false
	}
	if !c.link.Direct() {
		c.trim()
	}
	if !got && !c.tx.more {
		return false
	}
	busy = got && (c.stream.Owed() != nil || r.written >= busyBytes || r.midFPDU() && r.seg.Header.Tagged)
	if sent := c.tx.sent; c.due() {
		answering := c.stream.Owed() != nil
		c.link.Flush()
		busy = busy || answering && c.tx.sent != sent
	} else {
		c.updateWant()
	}
	return busy
}

// resume tries a stalled segment again.
func (c *Conn) resume() {
	if c.rx.stalled != nil {
		if c.digest(); !c.ended {
			c.trim()
			c.link.Flush()
		}
	}
}

// updateWant is called when sender.more or receiver.stalled may have changed.
func (c *Conn) updateWant() {
	var want sock.Events
	if c.rx.stalled == nil {
		want |= sock.Readable
	}
	if c.tx.more {
		want |= sock.Writable
	}
	c.link.Want(want)
}

// read reports whether anything had come.
func (c *Conn) read() (got bool) {
	for total := 0; total < readBytesPerTurn && !c.ended && c.rx.stalled == nil; {
		n, room, err := c.readOnce()
		if err != nil {
			c.hungUp(err)
			return true
		}
		if total += n; n < room {
			return total > 0
		}
	}
	return true
}

func (c *Conn) readOnce() (n, room int, err error) {
	r := &c.rx
	space := c.space()
	if r.inPlace.bulk > 0 {
		// Read little beyond the FPDU in hand, so that the next can go in place.
		fpdu, _ := r.dec.Peek(r.buf[r.from:r.to])
		if r.inPlace.open {
			fpdu = 0
		}
		space = space[:min(len(space), max(fpdu-(r.to-r.from), 0)+bulkAhead)]
	}
	direct := 0
	if r.inPlace.open {
		direct = r.unplaced()
	}
	if direct == 0 {
		if n, err = c.link.Read(space); n > 0 {
			c.ingest(n)
		}
		return n, len(space), err
	}
	if !c.recheck() || !c.destination(r.inPlace.placed, direct) {
		return 0, 0, nil
	}
	r.parts = append(r.parts, space)
	n, err = c.link.ReadParts(&r.inbox.vector, r.parts)
	r.held.DropFrom(0)
	placed := min(n, direct)
	r.inPlace.placed += placed
	r.written += placed
	c.Received.WireBytes += uint64(placed)
	if n > placed {
		c.ingest(n - placed)
	}
	return n, direct + len(space), err
}

// space returns where to read to, in a buffer that any FPDU fits in.
func (c *Conn) space() []byte {
	r := &c.rx
	if r.inbox == nil {
		r.inbox = c.stack.inboxes.Get()
		r.buf = r.inbox.buf[:]
	}
	if r.from == r.to {
		r.from, r.to = 0, 0
	} else if len(r.buf)-r.from < mpa.MaxFPDU {
		r.from, r.to = 0, copy(r.buf, r.buf[r.from:r.to])
	}
	return r.buf[r.to:]
}

// trim gives back the buffer if nothing in it is needed.
func (c *Conn) trim() {
	if r := &c.rx; r.inbox != nil && (c.ended || r.from == r.to && r.stalled == nil) {
		c.stack.inboxes.Put(r.inbox)
		r.inbox, r.buf, r.from, r.to, r.stalled = nil, nil, 0, 0, nil
	}
}

// ingest handles n bytes that were read into the buffer.
func (c *Conn) ingest(n int) {
	c.rx.to += n
	c.Received.WireBytes += uint64(n)
	c.digest()
}
