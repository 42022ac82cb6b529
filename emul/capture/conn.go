package capture

import (
	"bytes"
	"net/netip"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/cutter"
)

// A side is one end of a connection, and the direction in which it sends.
type side int

const (
	initiatorSide side = iota
	responderSide
)

func (s side) peer() side { return 1 - s }

// ends are a connection's addresses, by side.
type ends [2]netip.AddrPort

// A conn merges what the taps at one or both ends of a connection see.
type conn struct {
	w      *Writer
	ends   ends
	tapped [2]bool
	open   [2]bool // tapped, and not yet closed by that side
	flows  [2]flow
	reset  bool

	serial uint32
	start  time.Time
	known  bool          // its first frame has shown what it is
	fabric *fabricStream // set if that is not iWARP
}

// A flow is one direction of a conn.
type flow struct {
	sent, received int64 // bytes that the tap at each end has seen
	taken          int64 // bytes given to the cutter

	// What the sender did and a tapped receiver has yet to see. TCP's buffers bound it.
	inFlight    bytes.Buffer
	finInFlight bool

	cutter  cutter.Cutter
	next    uint32 // sequence number
	unacked int
	fin     bool
}

func newConn(w *Writer, e ends, serial uint32) *conn {
	c := &conn{w: w, ends: e, serial: serial, start: time.Now()}
	// Readers tell a reused pair of ports from a retransmission by its first
	// sequence numbers.
	c.flows[initiatorSide].next = serial * 0x9E3779B1
	c.flows[responderSide].next = serial * 0x85EBCA6B
	w.unopened = append(w.unopened, c)
	return c
}

// unit records a setup frame or an FPDU.
func (c *conn) unit(from side, b []byte) {
	if !c.known && startsFabric(b) {
		c.fabric = &fabricStream{w: c.w, ends: c.ends, manager: manager{serial: c.serial}}
		c.w.unopened = slices.DeleteFunc(c.w.unopened, func(other *conn) bool { return other == c })
	}
	if c.known = true; c.fabric != nil {
		c.fabric.unit(from, b)
	} else {
		c.data(from, b)
	}
}

// unseen advances a tap's count over b, and returns what of b lies beyond known.
func unseen(count *int64, b []byte, known int64) []byte {
	skip := min(max(known-*count, 0), int64(len(b)))
	*count += int64(len(b))
	return b[skip:]
}

func (c *conn) take(from side, b []byte) {
	f := &c.flows[from]
	f.taken += int64(len(b))
	f.cutter.Write(b, c.flows[from.peer()].cutter.WantsMarkers(), func(unit []byte) { c.unit(from, unit) })
}

// land records what is in flight from a side, as its sender saw it.
func (c *conn) land(from side) {
	f := &c.flows[from]
	c.take(from, f.inFlight.Bytes())
	f.inFlight = bytes.Buffer{}
	if f.finInFlight {
		c.finish(from)
	}
}

// flushPartial records an FPDU that will not be completed.
func (c *conn) flushPartial(from side) {
	c.flows[from].cutter.Flush(func(unit []byte) { c.unit(from, unit) })
}

func (c *conn) drain() {
	for s := range side(2) {
		c.land(s)
		c.flushPartial(s)
	}
}

func (c *conn) finish(from side) {
	c.flushPartial(from)
	if f := &c.flows[from]; !f.fin {
		if c.fabric != nil {
			// The kernel of a program that has gone disconnects for it.
			c.fabric.disconnect(from, "")
		}
		c.segment(from, fin|ack, nil)
		f.fin = true
	}
}

// A tap is the emul.Tap for one end of a conn.
type tap struct {
	*conn
	side side
}

func (t *tap) Sent(b []byte) {
	t.w.record(func() {
		f := &t.flows[t.side]
		b = unseen(&f.sent, b, f.taken)
		if t.open[t.side.peer()] {
			f.inFlight.Write(b)
		} else {
			t.take(t.side, b)
		}
	})
}

func (t *tap) Received(b []byte) {
	t.w.record(func() {
		f := &t.flows[t.side.peer()]
		b = unseen(&f.received, b, f.taken)
		f.inFlight.Next(len(b))
		t.take(t.side.peer(), b)
	})
}

func (t *tap) Closed(byPeer, reset bool) {
	t.w.record(func() {
		closer := t.side
		if byPeer {
			closer = t.side.peer()
		}
		switch {
		case reset:
			t.drain()
			t.segment(closer, rst|ack, nil)
			t.reset = true
		case byPeer:
			// What the peer sent and never arrived was lost on the way.
			t.flows[closer].inFlight.Reset()
			t.finish(closer)
		default:
			// This side may read no more, so stop waiting for it.
			t.land(closer.peer())
			t.flows[closer].finInFlight = true
			if !t.open[closer.peer()] {
				t.land(closer)
			}
		}
		if !byPeer {
			t.open[t.side] = false
			if !t.open[t.side.peer()] {
				t.drain()
				t.w.forget(t.conn)
			}
		}
	})
}
