package emul

import (
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	// readBytesPerTurn bounds one call's work, as batchesPerTurn does.
	readBytesPerTurn = 2 * len(inboxBuffer{})
	// A post is held only this soon after a write, and until holdRequests or a
	// batch's worth of bytes have gathered.
	holdWindow   = 50 * time.Microsecond
	holdRequests = 32
)

// A rawLink is a socket outside Go's poller, which callers and the driver read
// and write themselves.
type rawLink struct {
	q      *qp
	d      *driver
	fd     sock.FD
	taps   *taps
	vector sock.Vector

	ownership
	lastPost time.Duration // when a post was last written at once
	held     int           // posts since then
}

func newRawLink(q *qp, t *transport) *rawLink {
	terms := &q.opening.terms
	q.tx.aligned = !q.p.cfg.Unaligned
	q.tx.direct = !terms.SendMarkers && t.taps == nil
	q.rx.inPlace.allowed = !terms.CRC && !terms.RecvMarkers && t.taps == nil
	return &rawLink{q: q, d: q.p.driver, fd: t.fd, taps: t.taps}
}

func (l *rawLink) start() {
	l.d.register(l)
	l.update()
}

func (l *rawLink) mss() int      { return l.fd.MSS() }
func (l *rawLink) writing() bool { return false }

func (l *rawLink) write(b *batch) bool {
	l.writes++
	n, err := l.fd.SendRecords(&b.vector, b.parts, b.records, l.q.tx.aligned)
	if n > 0 {
		l.moved()
	}
	l.q.wrote(n, err, l.taps)
	return true
}

// posted lets a burst share system calls. Nothing is held while someone sleeps
// on a completion, and a poll, a wait or the driver's tick ends the hold.
func (l *rawLink) posted(burst bool) {
	q := l.q
	if burst && q.tx.more {
		return // the socket is full, or more is due already
	}
	if burst && q.sq.posted-q.sq.framed < holdRequests && q.tx.unframed < batchBytes && !l.awaited() &&
		(l.held > 0 || l.d.now()-l.lastPost < holdWindow) {
		if l.held++; l.held == 1 {
			l.hold()
		}
		return
	}
	l.flush()
	l.lastPost = l.d.now()
}

func (l *rawLink) flush() {
	l.held = 0
	l.q.transmit()
}

// serve reads what has come and writes what is due. It reports whether the peer
// asked for anything.
func (l *rawLink) serve() (asked bool) {
	q := l.q
	got := q.rx.stalled == nil && l.read()
	if got {
		l.moved()
	}
	if q.ended {
		return false
	}
	if l.owner != ownedDirectly {
		q.trim()
	}
	asked = q.stream.Owed() != nil
	if (got || q.tx.more) && q.due() {
		l.flush()
	} else if got && q.rx.stalled != nil {
		l.update()
	}
	return asked
}

func (l *rawLink) resume() {
	if q := l.q; q.rx.stalled != nil {
		if q.digest(); !q.ended {
			q.trim()
			l.flush()
		}
	}
}

// read reports whether anything had come.
func (l *rawLink) read() (got bool) {
	q := l.q
	for total := 0; total < readBytesPerTurn && !q.ended && q.rx.stalled == nil; {
		n, room, err := l.readOnce()
		if err != nil {
			q.hungUp(err, l.taps)
			return true
		}
		if total += n; n < room {
			return total > 0
		}
	}
	return true
}

func (l *rawLink) readOnce() (n, room int, err error) {
	q := l.q
	r := &q.rx
	space := q.space()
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
		if n, err = l.fd.Recv(space); n > 0 {
			q.ingest(n, l.taps)
		}
		return n, len(space), err
	}
	if !q.recheck() || !q.destination(r.inPlace.placed, direct) {
		return 0, 0, nil
	}
	r.parts = append(r.parts, space)
	n, err = l.fd.RecvParts(&l.vector, r.parts)
	r.held.dropFrom(0)
	placed := min(n, direct)
	r.inPlace.placed += placed
	q.counters.Received.WireBytes += uint64(placed)
	if n > placed {
		q.ingest(n-placed, nil)
	}
	return n, direct + len(space), err
}

// update has the socket watched for what the QP needs, by whoever owns it.
func (l *rawLink) update() {
	var want sock.Events
	if l.owner != ownedDirectly {
		if l.q.rx.stalled == nil {
			want |= sock.Readable
		}
		if l.q.tx.more {
			want |= sock.Writable
		}
	}
	if err := l.watch(want); err != nil {
		l.q.end(ending{cause: fmt.Errorf("%w: %w", verbs.ErrConnectionLost, err), how: closeReset, event: verbs.EventQPFatal})
	}
}

func (l *rawLink) watch(want sock.Events) error {
	set := l.d.idle
	if l.owner == ownedInCrowd {
		set = l.d.crowd
	}
	if set != l.set && l.events != 0 {
		if err := l.set.Watch(l.fd, l.events, 0); err != nil {
			return err
		}
		l.events = 0
	}
	err := set.Watch(l.fd, l.events, want)
	if l.set = set; err == nil {
		l.events = want
	}
	return err
}

func (l *rawLink) unacked() (int, bool)      { return l.fd.Unacked() }
func (l *rawLink) unanswered() time.Duration { return l.fd.Unanswered() }

func (l *rawLink) detach() {
	l.disown()
	_ = l.watch(0) // closing the socket does it too
	l.d.unregister(l)
	l.q.trim()
}

func (l *rawLink) abort(reset bool) {
	l.detach()
	l.fd.Close(reset)
	l.taps.closed(reset)
}

func (l *rawLink) linger(c *closer) {
	if r := &l.q.rx; r.from < r.to {
		c.input.scan(r.buf[r.from:r.to])
	}
	l.detach()
	// Now, in case the program is about to exit.
	if len(c.tail) > 0 {
		n, err := l.fd.Send(c.tail)
		l.taps.sent(c.tail[:n])
		c.written.Add(uint64(n))
		c.tail, c.broken = c.tail[n:], err
	}
	c.conn, c.closeWrite, c.unacked, c.exact, c.taps = l.fd.File(), l.fd.CloseWrite, l.fd.Unacked, true, l.taps
	l.q.p.linger(c)
}
