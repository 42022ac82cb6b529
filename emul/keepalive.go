package emul

import (
	"fmt"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// keepAliveChecks is how many times within Config.KeepAlive a peer is checked.
const keepAliveChecks = 6

// A watchdog finds a peer that has vanished while data waits for it, a case that
// TCP's keep-alive probes leave out. TCP_USER_TIMEOUT would too, but it also ends
// a connection whose peer is only stopped, and whose kernel still answers.
type watchdog struct {
	armed   bool
	suspect bool // the last check found the peer silent
	timer   *time.Timer
}

// watchPeer is called after a write.
func (q *qp) watchPeer() {
	w, limit := &q.tx.watchdog, q.p.cfg.KeepAlive
	w.armed = true
	if _, known := q.link.unacked(); limit < 0 || !known {
		return // for good
	}
	if w.timer == nil {
		w.timer = q.after(limit/keepAliveChecks, q.checkPeer)
	} else {
		w.timer.Reset(limit / keepAliveChecks)
	}
}

func (q *qp) checkPeer() {
	w, limit := &q.tx.watchdog, q.p.cfg.KeepAlive
	if n, _ := q.link.unacked(); n == 0 {
		w.armed, w.suspect = false, false
		return
	}
	// One look could fall between a segment and its acknowledgement.
	silent := q.link.unanswered() >= limit-limit/keepAliveChecks
	if silent && w.suspect {
		q.end(ending{
			cause: fmt.Errorf("%w: the peer's host has not answered for %v: %w", verbs.ErrConnectionLost, limit, syscall.ETIMEDOUT),
			how:   closeReset, event: verbs.EventQPFatal,
		})
		return
	}
	w.suspect = silent
	w.timer.Reset(limit / keepAliveChecks)
}
