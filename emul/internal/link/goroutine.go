package link

import (
	"errors"
	"os"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/internal/sock"
)

// brokenWait bounds the wait for a read to explain a failed write.
const brokenWait = time.Second

// A goroutineLink is any net.Conn. Its calls block, so one goroutine reads and
// serves the handler, and another writes.
type goroutineLink struct {
	*Transport
	mu       *progress.Mutex
	handler  Handler
	watchdog watchdog

	out        chan []byte   // to the writer; closed at the end
	resumed    chan struct{} // has a token when the reader should look again
	readerDone chan struct{}
	writerDone chan struct{}

	// Under mu.
	closed   bool
	want     sock.Events
	input    []byte // read, and not yet taken
	readErr  error  // which follows input
	busy     bool   // the writer has bytes
	finished bool   // it has written them, and Write has yet to tell
	written  int
	writeErr error
	writes   uint32

	quiet [2 << 10]byte // the buffer in which a quiet connection waits
}

func newGoroutineLink(t *Transport, mu *progress.Mutex, h Handler) *goroutineLink {
	l := &goroutineLink{
		Transport: t, mu: mu, handler: h,
		out: make(chan []byte, 1), resumed: make(chan struct{}, 1),
		readerDone: make(chan struct{}), writerDone: make(chan struct{}),
		watchdog: watchdog{limit: t.host.KeepAlive, mu: mu, handler: h, with: t.withSocket},
	}
	_ = t.Conn.SetDeadline(time.Time{}) // the first read will find any fault
	t.host.Go(l.reader)
	t.host.Go(l.writer)
	return l
}

func (l *goroutineLink) Join(*progress.Group)  {}
func (l *goroutineLink) Leave(*progress.Group) {}
func (l *goroutineLink) Peek()                 {}
func (l *goroutineLink) Hold(bool) bool        { return false }
func (l *goroutineLink) Direct() bool          { return false }
func (l *goroutineLink) Gathers() bool         { return false }
func (l *goroutineLink) MSS() int              { return 0 }
func (l *goroutineLink) Writing() bool         { return l.busy || l.finished }
func (l *goroutineLink) Stats() Stats          { return Stats{Writes: l.writes} }

// Unacked does not ask the socket, as a wrapper may hold bytes back or add its own.
func (l *goroutineLink) Unacked() (int, bool) { return 0, false }

func (l *goroutineLink) ReadParts(*sock.Vector, [][]byte) (int, error) {
	return 0, errors.ErrUnsupported
}

// Post needs no hold: the posts that come while the writer works share its next call.
func (l *goroutineLink) Post(bool) { l.Flush() }

func (l *goroutineLink) Flush() {
	l.handler.Flush()
	l.host.Engine.Notify()
}

func (l *goroutineLink) Want(events sock.Events) {
	if events&^l.want&sock.Readable != 0 {
		l.resume()
	}
	l.want = events
}

func (l *goroutineLink) resume() {
	select {
	case l.resumed <- struct{}{}:
	default:
	}
}

// hungUp reports whether all that remains to be read is an error.
func (l *goroutineLink) hungUp() bool { return len(l.input) == 0 && l.readErr != nil }

// Read keeps the end of the input back until a write has returned: the peer may
// have had all of it, and then its requests have succeeded.
func (l *goroutineLink) Read(b []byte) (int, error) {
	if l.hungUp() && !l.Writing() {
		return 0, l.readErr
	}
	n := copy(b, l.input)
	l.input = l.input[n:]
	return n, nil
}

func (l *goroutineLink) Write(_ *sock.Vector, parts [][]byte, _ []sock.Record, _ bool) (int, error) {
	switch {
	case l.finished:
		l.finished = false
		return l.written, l.writeErr
	case !l.busy && !l.hungUp():
		l.taps.sent(parts[0])
		l.busy = true
		l.writes++
		l.watchdog.wrote()
		l.out <- parts[0]
	}
	return 0, nil
}

func (l *goroutineLink) writer() {
	defer close(l.writerDone)
	for buf := range l.out {
		n, err := l.Conn.Write(buf)
		l.mu.Lock()
		if l.hungUp() && errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil // the reader cut it short
		} else if err != nil && !l.closed {
			_ = l.Conn.SetReadDeadline(time.Now().Add(brokenWait)) // a closed conn fails reads anyway
		}
		l.busy, l.finished, l.written, l.writeErr = false, true, n, sock.Errno(err)
		if !l.closed {
			l.Flush()
		}
		if l.hungUp() {
			l.resume()
		}
		l.mu.Unlock()
	}
}

func (l *goroutineLink) reader() {
	defer close(l.readerDone)
	var large *[64 << 10]byte
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed {
		switch {
		case len(l.input) == 0 && l.readErr == nil:
			// Between two FPDUs the peer may be silent for ever.
			if due := l.handler.MidFPDU(); due && large == nil {
				large = l.host.inputs.Get()
			} else if !due && large != nil {
				l.host.inputs.Put(large)
				large = nil
			}
			if large != nil {
				l.fill(large[:])
			} else {
				l.fill(l.quiet[:])
			}
		case l.want&sock.Readable == 0 || l.hungUp() && l.Writing():
			if l.hungUp() {
				_ = l.Conn.SetWriteDeadline(time.Unix(1, 0)) // a closed conn fails writes anyway
			}
			l.mu.Unlock()
			<-l.resumed
			l.mu.Lock()
		default:
			l.handler.Serve()
			l.host.Engine.Notify()
		}
	}
}

// fill lets go of the lock while it waits.
func (l *goroutineLink) fill(buf []byte) {
	l.mu.Unlock()
	n, err := l.Conn.Read(buf)
	if l.taps.received(buf[:n]); err != nil {
		l.taps.peerClosed(err)
	}
	l.mu.Lock()
	l.input, l.readErr = buf[:n], err
}

// stop has the reader and the writer return after the calls that they are in.
func (l *goroutineLink) stop() {
	l.closed = true
	l.watchdog.stop()
	close(l.out)
	l.resume()
	l.host.Engine.Notify()
}

func (l *goroutineLink) Abort(reset bool) {
	Interrupt(l.Conn)
	l.stop()
	l.host.Go(func() {
		<-l.writerDone
		l.Drop(reset)
	})
}

func (l *goroutineLink) Close(c *Closer) {
	writing := l.Writing()
	l.stop()
	c.awaitReader = func() ([]byte, error) {
		<-l.readerDone
		return l.input, l.readErr
	}
	c.awaitWriter = func() (int, error) {
		if <-l.writerDone; !writing {
			return 0, nil
		}
		return l.written, l.writeErr
	}
	l.Transport.Close(c)
}
