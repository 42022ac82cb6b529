package ibconn

import (
	"fmt"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	// readBytesPerTurn bounds one call's work, as batchesPerTurn does.
	readBytesPerTurn = 2 * link.InboxBytes
	// ackAfter is how many bytes may wait for an acknowledgement to ride with a reply.
	// More than that is a stream, whose sender needs it now.
	ackAfter = 8 << 10
	// messageCost makes that a few messages, if they are small.
	messageCost = 1 << 10
	// pauseRetry is how often a paused stream looks for a receive that no post announces.
	pauseRetry = time.Millisecond
)

// A receiver is the receiving half of a stream.
type receiver struct {
	dec mpa.Decoder
	link.Inbox
	envelope  ib.Envelope
	packet    ib.Packet
	digesting bool // the packet in hand points into the buffer
	size      int  // of the packet's FPDU

	source  verbs.GID // the last that was found to be the peer's
	refused refusal   // the last, until a packet is taken
	unacked int       // bytes taken since the last write
	held    bool      // acknowledgements wait for the program, in this turn
	busy    bool      // in this turn, the peer did what needs nothing of the program

	paused bool // the packet waits for a receive
	retry  *time.Timer
}

type refusal struct {
	from, to ib.QPN
	attempt  uint8
}

// serve reads what has come and writes what is due. It reports whether more will follow.
func (s *stream) serve() (busy bool) {
	r, t := &s.rx, &s.tx
	r.held, r.busy = false, false
	got := !r.paused && s.read()
	if !s.link.Direct() || s.closed {
		s.trim()
	}
	switch {
	case s.closed || !got && !t.more:
		return false
	case !s.due() || !t.urgent && !t.more && r.unacked < ackAfter && (r.held || s.link.Hold(false)):
		s.watch()
	default:
		s.link.Flush()
	}
	return r.busy
}

// read reports whether anything had come.
func (s *stream) read() (got bool) {
	r := &s.rx
	for total := 0; total < readBytesPerTurn && !s.closed && !r.paused; {
		space := r.Space(&s.dev.inboxes)
		n, err := s.link.Read(space)
		if err != nil {
			s.hungUp(err)
			return true
		}
		if total += n; n > 0 {
			r.To += n
			s.digest()
		}
		if n < len(space) {
			return total > 0
		}
	}
	return true
}

// trim gives back the buffer if nothing in it is needed.
func (s *stream) trim() {
	if r := &s.rx; !r.digesting && (s.closed || r.From == r.To && !r.paused) {
		r.Release(&s.dev.inboxes)
	}
}

// digest handles the whole FPDUs in the buffer.
func (s *stream) digest() {
	r := &s.rx
	r.digesting = true
	for !s.closed && !r.paused {
		ulpdu, n, err := r.dec.Next(r.Unread())
		if n == 0 {
			r.busy = r.busy || r.From < r.To
			break
		}
		if r.From, r.size = r.From+n, n; err == nil {
			err = r.envelope.Parse(ulpdu, &r.packet)
		}
		if err != nil {
			s.dev.cfg.Logger.Warn("dropped a stream", "remote", s.remote, "err", err)
			s.lose(fmt.Errorf("the peer's stream is damaged: %w", err), true)
			break
		}
		s.dispatch()
	}
	r.digesting = false
}

// dispatch gives the packet to its QP.
func (s *stream) dispatch() {
	e, p := &s.rx.envelope, &s.rx.packet
	q := s.only
	if q == nil {
		if e.Source != s.rx.source && !s.vouchesFor(e.Source) {
			s.refuse(e, p, ib.RefusedForGood, fmt.Sprintf("the packets come from %v, and not from this side's GID", s.remote))
			return
		}
		q = s.dev.numbers.find(p.DestQP)
	} else if e.Refusal == ib.Disconnected {
		q.disconnected(p.Payload)
		return
	} else if e.Refusal == ib.Ready {
		s.manager.Ready()
		return
	}
	if why, reason := s.admits(q, e, p); why != 0 {
		s.refuse(e, p, why, reason)
		return
	}
	s.rx.refused = refusal{}
	s.serves(q)
	switch t := p.Opcode.Traits(); {
	case t.Has(ib.IsResponse):
		s.note("receive", &q.Received, p, len(p.Payload), s.rx.size)
		q.onResponse(e, p)
	case q.service != ib.RC && q.expectsReceive(t):
		s.pause()
	default:
		s.note("receive", &q.Received, p, len(p.Payload), s.rx.size)
		q.onRequest(s, e, p)
	}
}

// vouchesFor reports whether a GID can be that of the stream's peer.
func (s *stream) vouchesFor(gid verbs.GID) bool {
	host := hostOf(gid)
	if host != s.remote && (!host.IsLoopback() || !s.remote.IsLoopback()) {
		return false
	}
	s.rx.source = gid
	return true
}

// admits tells why q does not take a packet, if it does not. The words are for the sender.
func (s *stream) admits(q *QP, e *ib.Envelope, p *ib.Packet) (ib.Refusal, string) {
	// A QP of rdma_cm takes packets only from its own stream.
	named := q != nil && (q.dedicated == nil || q.dedicated == s) && q.service != ib.UD && q.state >= verbs.QPReadyToReceive && q.DestQP == e.SourceQP
	if named && q.state != verbs.QPError && q.service == p.Opcode.Service() &&
		(s.only != nil || e.Source == q.Path.Dest && e.Dest == q.Path.Source) {
		return 0, ""
	}
	const forGood = ib.RefusedForGood
	switch {
	case s.only == nil && !s.dev.has(e.Dest) && !e.Global:
		return forGood, fmt.Sprintf("LID %#x is not the peer's", lidOf(e.Dest))
	case s.only == nil && !s.dev.has(e.Dest):
		return forGood, fmt.Sprintf("GID %v is not the peer's", verbs.GID(e.Dest))
	case q == nil:
		return forGood, "there is no such QP: its number is wrong, or it has been destroyed"
	case q.service != p.Opcode.Service():
		return forGood, fmt.Sprintf("the peer's QP is of type %v", q.service)
	case q.state < verbs.QPReadyToReceive:
		if !p.Opcode.Traits().Has(ib.IsResponse) { // whose attempt is this side's
			q.responder.Refuse(e) // in case it gets ready in the middle of the attempt
		}
		return ib.RefusedForNow, fmt.Sprintf("the peer's QP is still in %v", q.state)
	case q.state == verbs.QPError:
		return forGood, "the peer's QP is in the error state"
	case q.service == ib.UD:
		return 0, ""
	case !named:
		return forGood, fmt.Sprintf("the peer's QP is connected to QP %v, and not to this one, %v", q.DestQP, e.SourceQP)
	case e.Global != q.Path.Global && hostOf(e.Source) == hostOf(q.Path.Dest): // one side goes by LID
		return 0, ""
	}
	return forGood, fmt.Sprintf("the peer's QP has GID %v and expects GID %v, but this side sends to %v from %v",
		verbs.GID(q.Path.Source), verbs.GID(q.Path.Dest), verbs.GID(e.Dest), verbs.GID(e.Source))
}

// pause keeps the packet in hand until resume.
func (s *stream) pause() {
	r := &s.rx
	if r.paused = true; r.retry == nil {
		r.retry = s.after(pauseRetry, s.resume)
	} else {
		r.retry.Reset(pauseRetry)
	}
}

func (s *stream) resume() {
	r := &s.rx
	if !r.paused || s.closed {
		return
	}
	r.paused, r.digesting = false, true
	s.dispatch()
	if s.digest(); !s.closed {
		s.link.Flush()
	}
	s.trim()
}
