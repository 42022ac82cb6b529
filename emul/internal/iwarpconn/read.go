package iwarpconn

import (
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/sock"
)

const (
	// readBytesPerTurn bounds one call's work, as batchesPerTurn does.
	readBytesPerTurn = 2 * link.InboxBytes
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
	space := r.Space(&c.stack.inboxes)
	if r.inPlace.bulk > 0 {
		// Read little beyond the FPDU in hand, so that the next can go in place.
		fpdu, _ := r.dec.Peek(r.Unread())
		if r.inPlace.open {
			fpdu = 0
		}
		space = space[:min(len(space), max(fpdu-(r.To-r.From), 0)+bulkAhead)]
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
	n, err = c.link.ReadParts(&r.Borrowed.Vector, r.parts)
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

// trim gives back the buffer if nothing in it is needed.
func (c *Conn) trim() {
	if r := &c.rx; c.ended || r.From == r.To && r.stalled == nil {
		r.Release(&c.stack.inboxes)
		r.stalled = nil
	}
}

// ingest handles n bytes that were read into the buffer.
func (c *Conn) ingest(n int) {
	c.rx.To += n
	c.Received.WireBytes += uint64(n)
	c.digest()
}
