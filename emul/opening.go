package emul

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	// firstSendWait is how long a responder with no RTR keeps silent. Stock siw
	// clients send no RTR, yet fail on any byte that comes soon after the Reply.
	firstSendWait = 100 * time.Millisecond
	// siw can leave a quick first FPDU unread until more arrives. An empty Write
	// after nudgeWait frees it; the wait doubles each time.
	nudgeWait = 100 * time.Millisecond
	maxNudges = 5
)

// opening is the state of a connection until both sides have been heard.
type opening struct {
	terms  mpa.Terms
	gated  bool // a responder that may not send yet (RFC 5044 §7.1.2)
	heard  bool // an FPDU has arrived
	late   bool // a responder's firstSendWait has passed in silence, and no hazard was reported yet
	nudges int
	timer  *time.Timer
}

// start gives the QP its connection. If the QP has ended it returns why, and
// closes the transport.
func (q *qp) start(t *transport, terms mpa.Terms) error {
	q.lock()
	defer q.unlock()
	if q.ended {
		t.close(false)
		return q.Err()
	}
	cfg := &q.p.cfg
	q.opening = opening{terms: terms, gated: !terms.Initiator}
	q.stream.Init(terms, (*memory)(q))
	q.tx.enc = mpa.Encoder{CRC: terms.CRC, Markers: terms.SendMarkers}
	q.rx.dec = mpa.Decoder{CRC: terms.CRC, Markers: terms.RecvMarkers}
	q.trace = cfg.Logger.Enabled(context.Background(), slog.LevelDebug)
	q.log(slog.LevelInfo, "connected", "local", t.local, "remote", t.remote, "initiator", terms.Initiator,
		"revision", terms.Revision, "crc", terms.CRC, "send_markers", terms.SendMarkers, "recv_markers", terms.RecvMarkers,
		"rtr", terms.RTR.String(), "ird", terms.IRD, "ord", terms.ORD)
	switch {
	case terms.Initiator:
	case terms.RTR == 0:
		q.opening.timer = q.after(firstSendWait, q.waitedForInitiator)
	default:
		q.opening.timer = q.after(cfg.HandshakeTimeout, q.waitedForRTR)
	}
	if cfg.Portable {
		q.link = newConnLink(q, t)
	} else {
		q.link = newRawLink(q, t)
	}
	q.fitSegments()
	if q.link.start(); !q.ended {
		q.transmit()
	}
	return nil
}

// after calls f under the QP's lock when d has passed, unless the QP has ended.
func (q *qp) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		q.lock()
		defer q.unlock()
		if !q.ended {
			f()
		}
	})
}

func (q *qp) stopTimers() {
	for _, t := range [...]*time.Timer{q.opening.timer, q.rx.retry, q.tx.watchdog.timer} {
		if t != nil {
			t.Stop()
		}
	}
}

// hear notes the first FPDU from the peer.
func (q *qp) hear() {
	o := &q.opening
	o.heard, o.gated, o.late = true, false, false
	if o.timer != nil {
		o.timer.Stop()
	}
}

func (q *qp) waitedForInitiator() {
	if o := &q.opening; !o.heard {
		o.late, o.gated = true, q.p.cfg.HoldFirstSend
		q.checkSendFirst()
		q.transmit()
	}
}

func (q *qp) checkSendFirst() {
	if o := &q.opening; o.late && q.sq.posted > 0 {
		o.late = false
		q.hazard(HazardSendFirst)
		if o.gated {
			q.log(slog.LevelWarn, "holding sends: no RTR was agreed, so the responder may not send until the initiator has")
		}
	}
}

func (q *qp) waitedForRTR() {
	if !q.opening.heard {
		q.end(ending{
			cause: fmt.Errorf("%w: the peer did not send its RTR within %v", verbs.ErrConnectionLost, q.p.cfg.HandshakeTimeout),
			how:   closeReset, event: verbs.EventQPFatal,
		})
	}
}

// spoke notes an initiator's first FPDU.
func (q *qp) spoke() {
	if o := &q.opening; o.terms.Initiator && !o.heard {
		o.timer = q.after(nudgeWait, q.nudge)
	}
}

// nudge sends an empty Write to a responder that has been silent. Only an
// unanswered Read RTR shows that one was not enough.
func (q *qp) nudge() {
	o := &q.opening
	if o.heard {
		return
	}
	q.tx.nudge = true
	if o.nudges++; q.stream.AwaitsRTR() && o.nudges < maxNudges {
		o.timer.Reset(nudgeWait << o.nudges)
	}
	q.transmit()
}
