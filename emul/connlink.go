package emul

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
)

const (
	// idleReadBytes is the buffer in which a quiet connection waits.
	idleReadBytes = 2 << 10
	// ethernetMSS stands in where a system does not tell its own.
	ethernetMSS = 1460
	// brokenWait bounds the wait for a read to explain a failed write.
	brokenWait = time.Second
)

// A connLink is any net.Conn. Its calls block, so a goroutine reads and handles
// what arrives, and another writes what cannot be written at once.
type connLink struct {
	q    *qp
	t    *transport
	try  func([]byte) (int, error) // a write that never blocks, or nil
	idle [idleReadBytes]byte

	out     chan []byte   // to the writer; closed at the end
	resumed chan struct{} // has a token when a stalled reader should look
	read    chan struct{} // closed when the reader has finished
	written chan struct{} // and the writer

	// Under the QP's lock.
	busy    bool // the writer has the batch
	inBurst bool
	readErr error // how the peer hung up while the writer was busy

	// What the calls gave that were in progress when the QP ended.
	lastInput   []byte
	lastReadErr error
	lastWritten int
	lastErr     error
}

func newConnLink(q *qp, t *transport) *connLink {
	return &connLink{
		q: q, t: t, try: sock.TryWriter(t.conn),
		out: make(chan []byte, 1), resumed: make(chan struct{}, 1),
		read: make(chan struct{}), written: make(chan struct{}),
	}
}

func (l *connLink) start() {
	l.q.p.workers.Go(l.reader)
	l.q.p.workers.Go(l.writer)
}

func (l *connLink) mss() int {
	if l.q.p.cfg.Network != nil {
		return 0
	}
	if mss := sock.MSS(l.t.conn); mss > 0 || l.t.remote.Addr().IsLoopback() {
		return mss
	}
	return ethernetMSS
}

func (l *connLink) writing() bool { return l.busy }
func (l *connLink) peek()         {}

func (l *connLink) write(b *batch) bool {
	q := l.q
	// In a burst, the posts that come while the writer works share its next call.
	if l.try != nil && !l.inBurst {
		n, err := l.try(b.parts[0])
		if l.wrote(n, err, l.t.taps); q.tx.batch == nil || q.ended || err != nil {
			return true
		}
	}
	l.t.taps.sent(b.parts[0])
	l.busy, b.lent = true, true
	l.out <- b.parts[0] // all is staged, and the writer has taken the last
	return false
}

func (l *connLink) wrote(n int, err error, taps *taps) {
	if err != nil {
		_ = l.t.conn.SetReadDeadline(time.Now().Add(brokenWait)) // a closed conn fails reads anyway
	}
	l.q.wrote(n, sock.Errno(err), taps)
}

func (l *connLink) posted(burst bool) {
	l.inBurst = burst
	l.q.transmit()
	l.inBurst = false
	l.q.p.naps.stir()
}

// update has the writer go on where a caller's turn has ended.
func (l *connLink) update() {
	if l.q.tx.more && !l.busy {
		l.busy = true
		l.out <- nil
	}
}

func (l *connLink) resume() { signal(l.resumed) }

func (l *connLink) writer() {
	defer close(l.written)
	q := l.q
	for buf := range l.out {
		var n int
		var err error
		if buf != nil {
			n, err = l.t.conn.Write(buf)
		}
		q.lock()
		if l.busy = false; !q.ended {
			l.settle(buf != nil, n, err)
		} else {
			l.lastWritten, l.lastErr = n, sock.Errno(err)
		}
		q.unlock()
		q.p.naps.stir()
	}
}

// settle accounts for the writer's turn, and starts what follows it.
func (l *connLink) settle(wrote bool, n int, err error) {
	if l.readErr != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil // hungUp cut it short
	}
	if wrote {
		l.q.tx.batch.lent = false
		l.wrote(n, err, nil)
	}
	if l.readErr == nil {
		l.q.transmit()
	} else if !l.q.ended {
		l.q.hungUp(l.readErr, l.t.taps)
	}
}

// hungUp ends the QP, but lets a write return first: the peer may have had all
// of it, and then its requests have succeeded.
func (l *connLink) hungUp(err error) {
	q := l.q
	if !l.busy {
		q.hungUp(err, l.t.taps)
		return
	}
	l.readErr = err
	_ = l.t.conn.SetWriteDeadline(time.Unix(1, 0)) // a closed conn fails writes anyway
	for !q.ended {
		q.unlock()
		<-l.resumed
		q.lock()
	}
}

func (l *connLink) reader() {
	defer close(l.read)
	q := l.q
	q.lock()
	for !q.ended {
		if q.rx.stalled != nil {
			q.unlock()
			<-l.resumed
			q.lock()
			q.digest()
		} else {
			l.readOnce()
		}
		if !q.ended && q.due() {
			q.transmit()
		}
		q.p.naps.stir()
	}
	if r := &q.rx; r.from < r.to {
		l.lastInput = slices.Clone(r.buf[r.from:r.to])
	}
	q.trim()
	q.unlock()
}

// readOnce lets go of the QP's lock while it waits. It borrows a large buffer only
// within an FPDU, since between two the peer may be silent for ever.
func (l *connLink) readOnce() {
	q := l.q
	space := l.idle[:]
	if r := &q.rx; r.from < r.to {
		space = q.space()
	} else {
		q.trim()
		r.buf, r.from, r.to = space, 0, 0
	}
	q.unlock()
	n, err := l.t.conn.Read(space)
	q.lock()
	if q.ended {
		l.t.taps.received(space[:n])
		q.rx.to += n
		l.lastReadErr = err
		return
	}
	if n > 0 {
		q.ingest(n, l.t.taps)
	}
	// A stalled segment gets its time; the error will come again.
	if err != nil && !q.ended && q.rx.stalled == nil {
		l.hungUp(err)
	}
}

func (l *connLink) unacked() (int, bool) { return l.t.unacked() }

func (l *connLink) unanswered() (d time.Duration) {
	sock.With(l.t.conn, func(fd sock.FD) { d = fd.Unanswered() })
	return d
}

// stop has the reader and the writer return after the calls that they are in.
func (l *connLink) stop() {
	close(l.out)
	signal(l.resumed)
	l.q.p.naps.stir()
}

func (l *connLink) abort(reset bool) {
	interrupt(l.t.conn)
	l.stop()
	l.q.p.workers.Go(func() {
		<-l.written
		l.t.close(reset)
	})
}

func (l *connLink) linger(c *closer) {
	l.stop()
	c.awaitReader = func() ([]byte, error) {
		<-l.read
		return l.lastInput, l.lastReadErr
	}
	c.awaitWriter = func() (int, error) {
		<-l.written
		return l.lastWritten, l.lastErr
	}
	l.q.p.linger(l.t.closeOn(c))
}

// interrupt fails a conn's blocked and future calls.
func interrupt(c closingConn) { _ = c.SetDeadline(time.Unix(1, 0)) } // a closed conn fails them anyway
