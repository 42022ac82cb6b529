package iwarpconn

import (
	"errors"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	// batchesPerTurn, or as many bytes as one batch can have, bound one call's work, so
	// that a bulk transfer starves no other QP.
	batchesPerTurn = 2
	// holdRequests is how many posts of a burst may gather for one system call.
	holdRequests = 128
)

// A sender is the sending half of a connection.
type sender struct {
	enc mpa.Encoder
	segments
	direct bool // the link can write from regions

	// The message that is being framed, if source is set.
	source  source
	msg     ddp.Message
	control []byte // its payload, if that is not the program's data
	scratch [rdmap.MaxControlLen]byte
	// For a Read Response, the request as it came and where the response starts in the stream.
	read      rdmap.ReadRequest
	readStart uint64

	immediate    bool // the current request's Write is framed, and its Immediate Data is next
	nudge        bool // an empty Write is due
	responseLast bool // so that requests and responses take turns

	batch        *batch // not wholly written yet
	framed, sent uint64 // stream offsets
	more         bool   // transmit has work that needs only a turn or room in the socket
	broken       error  // a write failed; reading will tell why

	// completed is where the last completed Send or Write ends in the stream, or 0
	// once a later Read or atomic has shown that the peer has it.
	completed uint64
	abandoned bool   // the batch that the link is writing
	tail      []byte // framed for a connection that is ending

	unframed uint64 // bytes posted since the last transmit
}

// due reports whether there may be anything to frame or write.
func (c *Conn) due() bool {
	t := &c.tx
	return c.Send.Started < c.Send.Posted || t.batch != nil || t.source != fromNowhere || c.stream.Owed() != nil ||
		t.nudge || t.framed == 0 && c.opening.terms.RTR != 0
}

// transmit frames and writes until it runs out of work, room or its turn.
func (c *Conn) transmit() {
	t := &c.tx
	t.more, t.unframed = false, 0
	for turn, start := 0, t.sent; !c.ended && !c.opening.gated && t.broken == nil && c.due(); turn++ {
		if turn == batchesPerTurn || t.sent-start >= batchBytes {
			t.more = true
			break
		}
		if t.batch == nil && !c.fill() {
			break
		}
		if !t.batch.renew() {
			c.failWithdrawn()
		} else if c.write(); t.batch != nil && !c.ended {
			t.batch.lift()
			t.more = t.broken == nil
			break
		}
	}
	if !c.ended {
		c.updateWant()
	}
}

// fill frames a new batch, and reports whether there is one.
func (c *Conn) fill() bool {
	t := &c.tx
	b := c.stack.batches.Get()
	b.reset()
	t.batch = b
	first := t.framed == 0
	for !b.full() && (t.source != fromNowhere || c.begin(b)) {
		if c.frame(b); c.ended {
			return false
		}
	}
	if c.ended {
		return false
	}
	if b.size == 0 {
		c.dropBatch()
		c.retireSends()
		return false
	}
	if first {
		c.sentFirst()
	}
	b.seal()
	return true
}

// write gives the link what it will take of the batch.
func (c *Conn) write() {
	t := &c.tx
	b := t.batch
	n, err := c.link.Write(&b.vector, b.parts, b.records, !c.stack.Unaligned)
	t.sent += uint64(n)
	t.broken = err
	if b.consume(n, t.single); b.size == 0 {
		c.dropBatch()
	}
	c.retireSends()
}

// retireSends finishes, in order, the requests that have nothing left to wait
// for (RFC 5040 §5.5).
func (c *Conn) retireSends() {
	for s := &c.Send; s.Retired < s.Started && !c.ended; {
		r := s.At(s.Retired)
		switch {
		case r.End > c.tx.sent || r.Awaiting:
			return
		case r.Kind.HasResponse():
			c.tx.completed = 0
		case r.Kind == check.Data:
			c.tx.completed = r.End
		}
		c.Owner.CompleteSend()
	}
}

func (c *Conn) dropBatch() {
	b := c.tx.batch
	if !b.lifted {
		b.held.Lift()
	}
	clear(b.held)
	clear(b.allParts)
	b.held, c.tx.batch = b.held[:0], nil
	c.stack.batches.Put(b)
}

// withdraw keeps a waiting batch from sending the memory of a window that is being unbound.
func (c *Conn) withdraw(g *memory.Grant) {
	if b := c.tx.batch; b != nil {
		b.stale = b.stale || b.held.Has(g)
	}
}

// failWithdrawn ends a QP whose half-sent batch points into memory that it may
// no longer touch.
func (c *Conn) failWithdrawn() {
	t := &c.tx
	stop := t.batch.nextBound()
	stopsAt := t.sent + uint64(stop.offset-t.batch.written)
	for _, r := range t.batch.reads {
		if r.end <= t.sent {
			continue
		}
		// The Terminate echoes what is left of the Read (RFC 5040 §4.8).
		if stopsAt > r.start {
			r.request.Read.Advance(r.request.Read.Size - stop.left)
		}
		if _, err := c.stream.Locate(&r.request); err != nil {
			c.refuse(err)
			return
		}
	}
	for seq := c.Send.Retired; seq < c.Send.Posted && seq <= c.Send.Started; seq++ {
		if r := c.Send.At(seq); r.Kind == check.Data && r.Flags&verbs.Inline == 0 && (seq == c.Send.Started || r.End > c.tx.sent) {
			if err := c.CheckList(r); err != nil {
				c.failRequest(r, verbs.StatusLocalProtection, err)
				return
			}
		}
	}
	c.Fail(errors.New("a region or window was closed or invalidated while the peer was reading it"))
}

// saveUnsent gives up the batch of a QP that is ending. If wanted, it adds to the
// tail what was not written, as far as that may still be read.
func (c *Conn) saveUnsent(wanted bool) {
	t := &c.tx
	b := t.batch
	switch {
	case b == nil:
		return
	case c.link.Writing() && !t.abandoned:
		t.abandoned = true
		t.batch = nil // the link has it, and it holds no region
		return
	case !wanted || t.broken != nil:
	case !b.renew():
		t.tail = append(t.tail, b.rescue...)
	default:
		if !b.sealed {
			b.seal()
		}
		t.tail = b.appendUnwritten(t.tail, b.size)
	}
	c.dropBatch()
}

// frameRest frames the work that waits only for the link's writer, as much of it
// as a socket's buffer would have taken.
func (c *Conn) frameRest() {
	const largestSendBuffer = 4 << 20
	for c.saveUnsent(true); len(c.tx.tail) < largestSendBuffer && c.due() && c.fill(); {
		c.saveUnsent(true)
	}
}
