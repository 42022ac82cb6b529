package emultest

import (
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A link is a connection whose outgoing bytes wait in a queue until they are
// due, as they would in a socket's buffer and on a long or slow wire.
type link struct {
	net.Conn
	delay  time.Duration
	rate   int64
	limit  int // bytes in the queue at which writes block
	wasCut atomic.Bool
	done   chan struct{} // the pump has returned

	mu      sync.Mutex
	room    *gate // for writers, with their deadline
	work    *gate // for the pump, until the next parcel is due
	queue   []parcel
	queued  int
	idleAt  time.Time // when the wire is next free
	stalled bool      // for good
	shut    bool      // nothing more will be queued
	closed  bool
	abort   bool // Close resets
	stopped bool // the pump is to give up
	err     error
}

type parcel struct {
	b   []byte
	due time.Time
}

// linger is how long past its delay a closing link tries to deliver.
const linger = time.Second

func newLink(c net.Conn, delay time.Duration, rate int64) *link {
	l := &link{Conn: c, delay: delay, rate: rate, limit: 256 << 10, done: make(chan struct{})}
	if rate != 0 {
		// Enough to keep the wire busy, and little enough to drain within linger.
		l.limit = int(min(float64(rate)*(delay+linger/20).Seconds(), 64<<20)) + 1
	} else if delay != 0 {
		l.limit = 4 << 20
	}
	l.room, l.work = newGate(&l.mu), newGate(&l.mu)
	go l.pump()
	return l
}

func (l *link) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: l.RemoteAddr().Network(), Addr: l.RemoteAddr(), Err: err}
}

func (l *link) awaitRoom() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		switch {
		case l.closed:
			return l.opError("write", net.ErrClosed)
		case l.err != nil:
			return l.err
		case l.wasCut.Load():
			return l.opError("write", syscall.ECONNRESET)
		case l.shut:
			return l.opError("write", syscall.EPIPE)
		case l.room.expired():
			return l.opError("write", os.ErrDeadlineExceeded)
		case l.queued < l.limit:
			return nil
		}
		l.room.Wait()
	}
}

// occupy keeps the wire busy for d more.
func (l *link) occupy(d time.Duration) {
	if now := time.Now(); l.idleAt.Before(now) {
		l.idleAt = now
	}
	l.idleAt = l.idleAt.Add(d)
}

// send queues b, and keeps it.
func (l *link) send(b []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued += len(b)
	if l.stalled || len(b) == 0 {
		return
	}
	var d time.Duration
	if l.rate != 0 {
		d = time.Duration(len(b)) * time.Second / time.Duration(l.rate)
	}
	l.occupy(d)
	l.queue = append(l.queue, parcel{b, l.idleAt.Add(l.delay)})
	l.work.Broadcast()
}

// stall holds up what is sent from now on, for d or, if that is zero, for good.
func (l *link) stall(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stalled = l.stalled || d == 0
	l.occupy(d)
}

func (l *link) pump() {
	defer close(l.done)
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.work.setDeadline(time.Time{})
	defer l.room.Broadcast()
	for l.err == nil && !l.stopped {
		var due net.Buffers
		for now := time.Now(); len(l.queue) > 0 && !l.queue[0].due.After(now); l.queue = l.queue[1:] {
			due, l.queue[0] = append(due, l.queue[0].b), parcel{}
		}
		switch {
		case due != nil:
			l.mu.Unlock()
			n, err := due.WriteTo(l.Conn)
			l.mu.Lock()
			l.queued, l.err = l.queued-int(n), err
			l.room.Broadcast()
		case len(l.queue) > 0:
			if l.work.setDeadline(l.queue[0].due); !l.work.expired() {
				l.work.Wait()
			}
		case l.shut:
			if half, ok := l.Conn.(interface{ CloseWrite() error }); ok && !l.closed && !l.stalled && !l.wasCut.Load() {
				l.err = half.CloseWrite()
			}
			return
		default:
			l.work.Wait()
		}
	}
}

func (l *link) update(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	l.room.Broadcast()
	l.work.Broadcast()
}

// finish lets the queue drain for at most patience, and reports whether it did.
func (l *link) finish(patience time.Duration) (drained bool) {
	l.update(func() { l.shut = true })
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-l.done:
	case <-timer.C:
		l.update(func() { l.stopped = true })
		_ = l.Conn.SetWriteDeadline(time.Unix(1, 0))
		<-l.done
	}
	l.update(func() { drained = l.queued == 0 && !l.stalled })
	return drained
}

// cut resets the connection behind what has been sent.
func (l *link) cut() {
	l.wasCut.Store(true)
	var backlog time.Duration
	l.update(func() { backlog = max(time.Until(l.idleAt), 0) })
	l.finish(backlog + l.delay + linger)
	reset(l.Conn)
}

func (l *link) Close() error {
	var again, abort bool
	l.update(func() { again, abort, l.closed = l.closed, l.abort, true })
	_ = l.SetWriteDeadline(time.Time{}) // stops its timer
	if again {
		return l.opError("close", net.ErrClosed)
	}
	_ = l.SetReadDeadline(time.Unix(1, 0)) // readers need not wait for the queue
	if drained := l.finish(l.delay + linger); !drained || abort || l.wasCut.Load() {
		reset(l.Conn)
		return nil
	}
	return l.Conn.Close()
}

func (l *link) CloseWrite() error {
	l.update(func() { l.shut = true })
	return nil
}

func (l *link) SetLinger(sec int) error {
	l.update(func() { l.abort = sec == 0 })
	return nil
}

func (l *link) SetWriteDeadline(t time.Time) error {
	l.update(func() { l.room.setDeadline(t) })
	return nil
}

func (l *link) SetDeadline(t time.Time) error {
	_ = l.SetWriteDeadline(t)
	return l.SetReadDeadline(t)
}
