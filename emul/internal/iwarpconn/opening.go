package iwarpconn

import (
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

// open starts the wait for the peer's first FPDU.
func (c *Conn) open(terms mpa.Terms) {
	c.opening = opening{terms: terms, gated: !terms.Initiator}
	switch {
	case terms.Initiator:
	case terms.RTR == 0:
		c.opening.timer = c.after(firstSendWait, c.waitedForInitiator)
	default:
		c.opening.timer = c.after(c.stack.HandshakeTimeout, c.waitedForRTR)
	}
}

func (c *Conn) stopTimers() {
	for _, t := range [...]*time.Timer{c.opening.timer, c.rx.retry} {
		if t != nil {
			t.Stop()
		}
	}
}

// hear notes the first FPDU from the peer.
func (c *Conn) hear() {
	o := &c.opening
	o.heard, o.gated, o.late = true, false, false
	if o.timer != nil {
		o.timer.Stop()
		o.timer = nil
	}
}

func (c *Conn) waitedForInitiator() {
	if o := &c.opening; !o.heard {
		o.late, o.gated = true, c.stack.HoldFirstSend
		c.checkSendFirst()
		c.transmit()
	}
}

func (c *Conn) checkSendFirst() {
	if o := &c.opening; o.late && c.Send.Posted > 0 {
		o.late = false
		c.Owner.SendsFirst()
		if o.gated {
			c.Owner.Log(slog.LevelWarn, "holding sends: no RTR was agreed, so the responder may not send until the initiator has")
		}
	}
}

func (c *Conn) waitedForRTR() {
	if !c.opening.heard {
		c.end(ending{
			cause: fmt.Errorf("%w: the peer did not send its RTR within %v", verbs.ErrConnectionLost, c.stack.HandshakeTimeout),
			how:   closeReset, event: verbs.EventQPFatal,
		})
	}
}

// sentFirst notes an initiator's first FPDU.
func (c *Conn) sentFirst() {
	if o := &c.opening; o.terms.Initiator && !o.heard {
		o.timer = c.after(nudgeWait, c.nudge)
	}
}

// nudge sends an empty Write to a responder that has been silent. Only an
// unanswered Read RTR shows that one was not enough.
func (c *Conn) nudge() {
	o := &c.opening
	if o.heard {
		return
	}
	c.tx.nudge = true
	if o.nudges++; c.stream.AwaitsRTR() && o.nudges < maxNudges {
		o.timer.Reset(nudgeWait << o.nudges)
	}
	c.transmit()
}
