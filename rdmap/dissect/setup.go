package dissect

import (
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// setup checks and delivers a Request or Reply.
func (c *conn) setup(from tcpflow.Side, at tcpflow.Stamp, m *Message) {
	f := m.Frame
	kept := *f // the caller may change its own
	slot, field := &c.summary.Request, len(f.PrivateData)
	if m.Type = TypeMPARequest; f.Reply {
		m.Type, slot = TypeMPAReply, &c.summary.Reply
	}
	if f.Enhanced {
		field += wordLen
	}
	request := c.summary.Request
	c.note(m, NoteMarkers, f.Markers)
	c.note(m, NoteLongPrivateData, field >= 256)
	if !f.Reply {
		c.note(m, NoteNoRTR, f.Revision >= 2 && f.RTR&(mpa.RTRRead|mpa.RTRWrite) == 0)
	} else if request != nil && request.PeerToPeer && f.Enhanced && !f.Reject {
		c.note(m, NoteRTRMismatch, f.RTR&request.RTR == 0)
	}
	defer c.deliver(from, at, m)

	if initiatorOf(f, from) != c.initiator {
		c.violation(m, "both sides act as initiator, or both as responder")
		return
	}
	*slot = &kept
	switch {
	case f.Revision < 1 || f.Revision > 2:
		c.violation(m, "MPA revision %d is neither 1 nor 2", f.Revision)
	case !f.Reply:
	case request == nil && c.streams[c.initiator].lossy:
		c.missingHandshake(from, at, "Request")
	case request == nil:
		c.violation(m, "a Reply comes before any Request")
	case f.Revision > request.Revision:
		c.violation(m, "a Reply of revision %d answers a Request of revision %d", f.Revision, request.Revision)
	case f.Revision >= 2 && f.Enhanced != request.Enhanced:
		c.violation(m, "only one of the Request and the Reply has IRD and ORD")
	case f.PeerToPeer && !request.PeerToPeer:
		c.violation(m, "the Reply wants an RTR, but the Request is not for the peer-to-peer model")
	}
}

// requireSetup reports, once, an FPDU whose setup was not captured.
func (c *conn) requireSetup(from tcpflow.Side, at tcpflow.Stamp) {
	request, reply := c.summary.Request, c.summary.Reply
	switch {
	case c.toldHandshake:
	case request == nil && reply == nil:
		c.missingHandshake(from, at, "Request and Reply")
	case request == nil:
		c.missingHandshake(from, at, "Request")
	case reply == nil && (from != c.initiator || c.streams[from.Peer()].lossy):
		c.missingHandshake(from, at, "Reply")
	}
}

func (c *conn) missingHandshake(from tcpflow.Side, at tcpflow.Stamp, what string) {
	c.toldHandshake, c.blind = true, true
	c.report(from, at, KindMissingHandshake,
		"missing handshake: without the MPA %s of %v > %v, markers are taken to be off, and CRCs to be on once one is right",
		what, c.summary.Initiator, c.summary.Responder)
}

// usesCRC reports whether CRCs are known to be on.
func (c *conn) usesCRC() bool {
	if c.session == nil {
		return false
	}
	request, reply := c.summary.Request, c.summary.Reply
	return c.crcSeen || request != nil && request.CRC || reply != nil && reply.CRC
}

// mayUseCRC reports whether CRCs are not known to be off.
func (c *conn) mayUseCRC() bool {
	return c.session == nil || c.usesCRC() || c.summary.Request == nil || c.summary.Reply == nil
}

// frameOf returns the Request or Reply that a side sent, or nil.
func (c *conn) frameOf(side tcpflow.Side) *mpa.Frame {
	if side == c.initiator {
		return c.summary.Request
	}
	return c.summary.Reply
}

func (c *conn) sendsMarkers(side tcpflow.Side) bool {
	f := c.frameOf(side.Peer())
	return f != nil && f.Markers
}

// ird is how many Reads and atomics a side said that it can hold, if it did.
func (c *conn) ird(side tcpflow.Side) (depth int, ok bool) {
	request, reply := c.summary.Request, c.summary.Reply
	if request == nil || reply == nil || !request.Enhanced || !reply.Enhanced {
		return 0, false
	}
	d := reply.IRD
	if side == c.initiator {
		d = max(request.IRD, reply.ORD) // it raises its IRD to fit (RFC 6581 §9.1)
	}
	return int(d), d != mpa.NotNegotiated
}
