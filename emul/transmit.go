package emul

import (
	"errors"
	"time"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// batchesPerTurn bounds one call's work, so that a bulk transfer starves no other QP.
const batchesPerTurn = 2

// sackBytes is the most that SACK blocks take from a segment. TCP's MSS does not
// allow for them, so after a loss in the other direction it would cut the last
// bytes off a full one, which siw takes for a bad CRC.
const sackBytes = 36

// A sender is the sending half of a connection.
type sender struct {
	enc     mpa.Encoder
	mss     int  // what FPDUs are fitted to
	mulpdu  int  // the longest ULPDU
	aligned bool // TCP segments hold whole FPDUs
	direct  bool // the link can write from regions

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
	tail      []byte // framed for a connection that is ending
	watchdog  watchdog

	unframed     uint64 // bytes posted since the last transmit
	polls, peeks uint32 // see inBurst
}

// A link carries a QP's bytes. All its methods run under the QP's lock, and none blocks.
type link interface {
	// start begins to read.
	start()
	// mss is the size of TCP's segments now, or 0 if it has none.
	mss() int
	// write takes what it can of a batch, and calls wrote, now or later. It
	// reports whether the batch is still the caller's to write.
	write(b *batch) bool
	// posted transmits new work, now or, in a burst, soon.
	posted(burst bool)
	// update is called when sender.more or receiver.stalled may have changed.
	update()
	// peek receives what has come, for a caller that polls memory.
	peek()
	// resume tries a stalled segment again.
	resume()
	// writing reports whether the link is still using the batch that it was given.
	writing() bool
	// unacked and unanswered are those of sock.FD.
	unacked() (n int, known bool)
	unanswered() time.Duration
	// abort lets go of the connection at once.
	abort(reset bool)
	// linger hands the connection to c.
	linger(c *closer)
}

// fitSegments sizes FPDUs to the path (RFC 5044 §4.5).
func (q *qp) fitSegments() {
	t, cfg := &q.tx, &q.p.cfg
	t.mss = mpa.MaxFPDU
	if !cfg.Unaligned {
		if mss := q.link.mss(); mss > 0 {
			t.mss = mss
			if t.aligned && t.enc.CRC {
				t.mss -= sackBytes
			}
		}
	}
	if cfg.MSS > 0 {
		t.mss = min(t.mss, cfg.MSS)
	}
	t.mulpdu = mpa.MULPDU(t.mss, t.enc.Markers)
}

// due reports whether there may be anything to frame or write.
func (q *qp) due() bool {
	t := &q.tx
	return q.sq.framed < q.sq.posted || t.batch != nil || t.source != fromNowhere || q.stream.Owed() != nil ||
		t.nudge || t.framed == 0 && q.opening.terms.RTR != 0
}

// transmit frames and writes until it runs out of work, room or its turn.
func (q *qp) transmit() {
	t := &q.tx
	t.more, t.unframed = false, 0
	if !q.live() || q.opening.gated {
		return
	}
	for turn := 0; t.broken == nil && !q.link.writing() && q.due(); turn++ {
		if turn == batchesPerTurn {
			t.more = true
			break
		}
		if t.batch == nil && !q.fill() {
			break
		}
		b := t.batch
		if !b.renew() {
			q.failWithdrawn()
			return
		}
		if mine := q.link.write(b); mine && t.batch != nil && !q.ended {
			b.lift()
			t.more = t.broken == nil
			break
		}
		if q.ended {
			return
		}
	}
	if !q.ended {
		q.link.update()
	}
}

// fill frames a new batch, and reports whether there is one.
func (q *qp) fill() bool {
	t := &q.tx
	b := q.p.batches.get()
	b.reset()
	t.batch = b
	first := t.framed == 0
	for !b.full() && (t.source != fromNowhere || q.begin(b)) {
		if q.frame(b); q.ended {
			return false
		}
	}
	if q.ended {
		return false
	}
	if b.size == 0 {
		q.dropBatch()
		q.retireSends()
		return false
	}
	if first {
		q.spoke()
	}
	// The MSS grows with the peer's window, and can shrink with the path.
	if b.seal(); len(b.records) > 1 {
		q.fitSegments()
	}
	return true
}

// wrote records that the link took n bytes of the batch, or failed.
func (q *qp) wrote(n int, err error, taps *taps) {
	t := &q.tx
	t.sent += uint64(n)
	t.broken = err
	if !t.watchdog.armed {
		q.watchPeer()
	}
	q.counters.Sent.WireBytes += uint64(n)
	if t.batch.consume(n, taps); t.batch.size == 0 {
		q.dropBatch()
	}
	q.retireSends()
}

func (q *qp) dropBatch() {
	b := q.tx.batch
	if !b.lifted {
		b.held.lift()
	}
	clear(b.held)
	clear(b.allParts)
	b.held, q.tx.batch = b.held[:0], nil
	q.p.batches.put(b)
}

// withdraw keeps a waiting batch from sending the memory of a window that is being unbound.
func (q *qp) withdraw(g *grant) {
	if b := q.tx.batch; b != nil {
		for _, p := range b.held {
			b.stale = b.stale || p.grant == g
		}
	}
}

// failWithdrawn ends a QP whose half-sent batch points into memory that it may
// no longer touch.
func (q *qp) failWithdrawn() {
	t := &q.tx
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
		if _, err := q.stream.Locate(&r.request); err != nil {
			q.refuse(err)
			return
		}
	}
	for seq := q.sq.retired; seq < q.sq.posted && seq <= q.sq.framed; seq++ {
		if r := q.sq.slot(seq); r.Op <= verbs.OpWriteImm && r.Flags&verbs.Inline == 0 && (seq == q.sq.framed || r.end > q.tx.sent) {
			if err := q.checkList(q.listOf(r)); err != nil {
				q.failRequest(r, verbs.StatusLocalProtection, err)
				return
			}
		}
	}
	q.failLocally(errors.New("a region or window was closed or invalidated while the peer was reading it"))
}

// saveUnsent gives up the batch of a QP that is ending. If wanted, it adds to the
// tail what was not written, as far as that may still be read.
func (q *qp) saveUnsent(wanted bool) {
	t := &q.tx
	b := t.batch
	switch {
	case b == nil:
		return
	case b.lent:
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
	q.dropBatch()
}

// frameRest frames the work that waits only for the link's writer, as much of it
// as a socket's buffer would have taken.
func (q *qp) frameRest() {
	const largestSendBuffer = 4 << 20
	for q.saveUnsent(true); len(q.tx.tail) < largestSendBuffer && q.due() && q.fill(); {
		q.saveUnsent(true)
	}
}
