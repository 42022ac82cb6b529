package link

import (
	"fmt"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/internal/sock"
)

// keepAliveChecks is how many times within Config.KeepAlive a peer is checked.
const keepAliveChecks = 6

// A watchdog finds a peer that has vanished while data waits for it, a case that
// TCP's keep-alive probes leave out. TCP_USER_TIMEOUT would too, but it also ends
// a connection whose peer is only stopped, and whose kernel still answers.
type watchdog struct {
	limit   time.Duration
	mu      *progress.Mutex
	handler Handler
	with    func(func(sock.FD)) // lends the socket, if there is one

	armed   bool
	stopped bool
	suspect bool // the last check found the peer silent
	timer   *time.Timer
}

// wrote is called after each write.
func (w *watchdog) wrote() {
	if !w.armed {
		w.arm()
	}
}

func (w *watchdog) arm() {
	w.armed = true
	if w.timer != nil {
		w.timer.Reset(w.limit / keepAliveChecks)
	} else if _, known := unacked(w.with); known && w.limit > 0 {
		w.timer = time.AfterFunc(w.limit/keepAliveChecks, w.check)
	}
}

func (w *watchdog) stop() {
	if w.stopped = true; w.timer != nil {
		w.timer.Stop()
	}
}

func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	if n, _ := unacked(w.with); n == 0 {
		w.armed, w.suspect = false, false
		return
	}
	var silent bool
	w.with(func(fd sock.FD) { silent = fd.Unanswered() >= w.limit-w.limit/keepAliveChecks })
	// One look could fall between a segment and its acknowledgement.
	if silent && w.suspect {
		w.handler.Fail(fmt.Errorf("the peer's host has not answered for %v: %w", w.limit, syscall.ETIMEDOUT))
		return
	}
	w.suspect = silent
	w.arm()
}

func unacked(with func(func(sock.FD))) (n int, known bool) {
	with(func(fd sock.FD) { n, known = fd.Unacked() })
	return n, known
}
