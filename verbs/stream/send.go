package stream

import (
	"strings"

	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/internal/credit"
)

// The IDs of send requests. Those below are of receives.
const (
	idPost = receives + iota // the last request of a post
	idRead                   // the Read behind the close
	idOther
)

// progress is how far something has got that is sent once.
type progress uint8

const (
	unwanted progress = iota
	wanted
	sent
)

// A sender is this side's direction.
type sender struct {
	peer      terms
	bytes     credit.Sender
	credits   credit.Sender
	announced uint64 // bytes that the peer has been told of

	hello, fin, close progress
	reading           bool // the Read behind the close is in progress
	confirmed         bool // it has succeeded

	// The program's bytes are not registered, so Writes leave from staging. It is
	// used as a ring, and freed in order.
	staging          []byte
	stageAt, staged  int
	messages         []byte     // a buffer for each slot
	stagedBy         [slots]int // the bytes of staging that each slot's post holds
	posts, completed uint64

	wrs  [2]verbs.SendWR
	sges [2]verbs.SGE
}

func (s *sender) init(messages, staging []byte) {
	s.messages, s.staging, s.credits.Window = messages, staging, dataCredits
}

func (s *sender) connect(peer terms) { s.peer, s.bytes.Window = peer, uint64(peer.window) }

// pending is how many slots are in use.
func (s *sender) pending() uint64 { return s.posts - s.completed }

// put sends as much of p as there is room for in one post.
func (c *Conn) put(p []byte) int {
	s := &c.out
	room := int(s.bytes.Room())
	if s.pending() == slots || room == 0 {
		return 0
	}
	hasCredit := s.credits.Room() > 0
	if hasCredit && len(p) <= min(room, maxPayload) {
		s.bytes.Sent += uint64(len(p))
		return c.post(append(s.wrs[:0], c.message(kindData, p)), 0, len(p))
	}

	if s.staged == 0 {
		s.stageAt = 0
	}
	offset := int(s.bytes.Sent % s.bytes.Window)
	n := min(len(p), room, int(s.bytes.Window)-offset, len(s.staging)-max(s.staged, s.stageAt))
	if n == 0 {
		return 0
	}
	s.sges[0] = verbs.SGE{Buf: s.staging[s.stageAt:][:n], LKey: c.private.LKey()}
	copy(s.sges[0].Buf, p)
	s.stageAt, s.staged = (s.stageAt+n)%len(s.staging), s.staged+n
	s.bytes.Sent += uint64(n)
	// It is signaled even in front of a Send. siw lends TCP the pages of unsignaled
	// work, and would then send whatever staging holds after the completion.
	wrs := append(s.wrs[:0], verbs.SendWR{ID: idOther, Op: verbs.OpWrite, SGL: s.sges[:1], Remote: s.peer.ring.Add(offset)})
	// Without credit the bytes still fill the peer's ring, and are announced later.
	if hasCredit {
		wrs = append(wrs, c.message(kindData, nil))
	}
	return c.post(wrs, n, n)
}

// message makes the Send of the next post. Every message tells all the counts.
func (c *Conn) message(k kind, payload []byte) verbs.SendWR {
	s := &c.out
	if k == kindData {
		s.credits.Sent++
	}
	s.announced = s.bytes.Sent
	m := message{kind: k, polled: c.in.credits.Tell(), written: s.announced, read: c.in.bytes.Tell(), payload: payload}
	s.sges[1] = verbs.SGE{Buf: m.encode(s.messages[s.posts%slots*messageLen:][:messageLen]), LKey: c.private.LKey()}
	return verbs.SendWR{SGL: s.sges[1:]}
}

// post takes a slot for wrs, which hold staged bytes of staging and carry n of
// the stream. It returns n, or 0 if the connection has failed.
func (c *Conn) post(wrs []verbs.SendWR, staged, n int) int {
	s := &c.out
	wrs[len(wrs)-1].ID = idPost
	if _, err := c.qp.PostSend(wrs); err != nil {
		c.fail(err)
		return 0
	}
	s.stagedBy[s.posts%slots] = staged
	s.posts++
	return n
}

// owed returns the kind of message that should be sent next, or 0.
func (c *Conn) owed() kind {
	r, s := &c.in, &c.out
	switch {
	case c.broken != nil || s.close == sent:
	case s.hello == wanted:
		return kindHello
	case s.close == wanted:
		return kindClose
	case r.closed:
	case s.fin == wanted:
		return kindFin
	case !r.fin && (r.bytes.Owes(windowParts) || r.credits.Owes(creditParts)):
		return kindAck
	case s.announced < s.bytes.Sent:
		return kindData
	}
	return 0
}

// transmit sends what is owed, as far as it can, and reports whether it sent any.
func (c *Conn) transmit() bool {
	s := &c.out
	before := s.posts
	for k := c.owed(); k != 0 && s.pending() < slots && (k != kindData || s.credits.Room() > 0); k = c.owed() {
		c.post(append(s.wrs[:0], c.message(k, nil)), 0, 0)
		switch k {
		case kindHello:
			s.hello = sent
		case kindFin:
			s.fin = sent
		case kindClose:
			s.close = sent
			c.postRead()
		}
	}
	return s.posts != before
}

// postRead asks for proof that the close has arrived, and so all before it. It
// reads a byte because siw can refuse an empty Read.
func (c *Conn) postRead() {
	if c.broken != nil || c.in.closed || c.ep.Info().ORD == 0 {
		return
	}
	sink := verbs.SGE{Buf: c.shared.Bytes()[len(c.in.ring):][:1], LKey: c.shared.LKey()}
	_, err := c.qp.PostSend([]verbs.SendWR{{ID: idRead, Op: verbs.OpRead, SGL: []verbs.SGE{sink}, Remote: c.out.peer.ring}})
	if c.out.reading = err == nil; err != nil {
		c.fail(err)
	}
}

func (c *Conn) onSent(wc *verbs.Completion) {
	s := &c.out
	switch wc.ID {
	case idPost:
		s.staged -= s.stagedBy[s.completed%slots]
		s.completed++
	case idRead:
		s.reading, s.confirmed = false, wc.Status == verbs.StatusOK
	}
	if err := wc.Err(); err != nil {
		c.fail(err)
	}
}

// abort ends the connection of a peer that broke the protocol, and tries to tell it how.
func (c *Conn) abort(err error) {
	if s := &c.out; c.broken == nil && s.close != sent && s.pending() < slots {
		reason := strings.TrimPrefix(err.Error(), ErrProtocol.Error()+": ")
		c.post(append(s.wrs[:0], c.message(kindAbort, []byte(reason))), 0, 0)
	}
	c.fail(err)
	c.in.ended = true
}
