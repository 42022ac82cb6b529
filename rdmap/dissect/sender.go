package dissect

import (
	"fmt"
	"math"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/internal/ring"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// Each untagged queue has one message in progress at most, and so has each of
// the two kinds of tagged message.
const (
	slotWrite = int(rdmap.QueueAtomicResponse) + 1 + iota
	slotReadResponse
	numSlots
)

// A sender joins the segments of one direction into messages, and holds them to
// the rules of DDP and RDMAP that show on the wire.
type sender struct {
	conn *conn
	side tcpflow.Side

	open       [numSlots]*Message
	doubt      [numSlots]bool // a segment may have been missed since the slot's last
	queues     [slotWrite]ddp.Queue
	awaited    ring.Queue[request] // its unanswered Reads and atomics
	adrift     bool                // no message has ended since segments were missed
	spoke      bool
	terminated bool
}

// miss records that segments may have gone by unseen.
func (s *sender) miss() {
	s.conn.blind, s.adrift, s.spoke = true, true, true
	for i := range s.doubt {
		s.doubt[i] = true
	}
}

// abandon reports the message in a slot, if any, as having no end.
func (s *sender) abandon(slot int, at tcpflow.Stamp, why string) {
	if m := s.open[slot]; m != nil {
		s.open[slot] = nil
		s.conn.report(s.side, at, KindIncomplete, "%s before the last segment of %v", why, m)
	}
}

func (s *sender) segment(f *fpdu) {
	c, h := s.conn, &f.header
	if f.crc == CRCBad {
		// Any field may be wrong, so hold neither it nor its successor to the sequence.
		s.miss()
		defer s.miss()
	}
	slot := int(h.QN)
	switch f.op {
	case rdmap.OpWrite:
		slot = slotWrite
	case rdmap.OpReadResponse:
		slot = slotReadResponse
	}
	doubt := s.doubt[slot]
	s.doubt[slot] = false
	if m := s.open[slot]; m != nil && !continues(m, f, doubt) {
		s.abandon(slot, f.at, "another message begins")
	}
	m := s.open[slot]
	if m == nil {
		m = &Message{Type: opcodeTypes[f.op], Opcode: f.op, Header: *h}
		s.open[slot] = m
		if s.terminated {
			c.violation(m, "it follows its sender's Terminate")
		}
	}
	if !h.Tagged {
		s.sequence(m, f, doubt)
	}
	offset := uint64(h.MO)
	if h.Tagged {
		if offset = m.Length; f.length > 0 {
			offset = uint64(h.TO - m.Header.TO)
		}
	}
	if uint64(len(m.Data)) == offset {
		m.Data = append(m.Data, f.payload[:min(len(f.payload), MaxData-len(m.Data))]...)
	}
	// Nothing marks the first segment of a tagged message.
	unsure := offset != m.Length || h.Tagged && s.adrift && m.FPDUs == 0 && f.length > 0
	c.note(m, NotePartial, len(f.payload) < f.length || doubt && unsure && f.crc != CRCBad)
	c.note(m, NoteCutInCRC, f.cutInCRC)
	for other, o := range s.open {
		c.note(m, NoteInterleaved, o != nil && other != slot && !s.doubt[other] && o.Header.Tagged == h.Tagged && f.op != rdmap.OpTerminate)
	}
	m.Length, m.CRC = offset+uint64(f.length), max(m.CRC, f.crc)
	m.FPDUs++
	if !s.spoke {
		s.spoke = true
		s.first(m, f)
	}
	if h.Last {
		s.open[slot], s.adrift = nil, false
		s.complete(m, f.at)
	}
}

// continues reports whether f is a later segment of m.
func continues(m *Message, f *fpdu, doubt bool) bool {
	h := &f.header
	if !h.Tagged {
		return h.MSN == m.Header.MSN && f.op == m.Opcode
	}
	offset := uint64(h.TO - m.Header.TO)
	// An empty segment's STag and TO mean nothing (RFC 5041 §5.2).
	return f.length == 0 || h.STag == m.Header.STag && (offset == m.Length || doubt && offset > m.Length && offset <= math.MaxUint32)
}

// sequence checks an untagged segment's MSN and MO, and goes on from them
// whether or not they were right.
func (s *sender) sequence(m *Message, f *fpdu, doubt bool) {
	h, n := &f.header, uint32(f.length)
	q := &s.queues[h.QN]
	switch {
	case doubt:
	case q.CheckMSN(h) != nil:
		s.conn.violation(m, "MSN %d is due", q.MSN())
	case q.CheckFit(h, n, math.MaxUint32) != nil:
		s.conn.violation(m, "its segment at offset %d leaves a gap, overlaps or ends beyond 4 GiB", h.MO)
	}
	q.Advance(&ddp.Header{Last: true, MSN: h.MSN - 1}, 0)
	q.Advance(h, uint32(h.MO)+n)
}

// first checks the first segment of the direction (RFC 5044 §7.1.2, RFC 6581 §9.2).
func (s *sender) first(m *Message, f *fpdu) {
	c := s.conn
	reply := c.summary.Reply
	if reply == nil && !c.toldHandshake {
		c.violation(m, "it comes before the Reply")
	} else if reply != nil && reply.Reject {
		c.violation(m, "it follows a rejection")
	}
	if s.side != c.initiator {
		c.note(m, NoteResponderFirst, !c.blind && !c.senders[c.initiator].spoke)
		return
	}
	if reply == nil || !reply.PeerToPeer || f.op == rdmap.OpTerminate {
		return
	}
	var kind mpa.RTR
	switch {
	case f.op == rdmap.OpReadRequest:
		// If the size was not captured, assume the best.
		if r, err := rdmap.ParseReadRequest(f.payload); err != nil || r.Size == 0 {
			kind = mpa.RTRRead
		}
	case f.length > 0 || !f.header.Last:
	case f.op == rdmap.OpWrite:
		kind = mpa.RTRWrite
	case f.op == rdmap.OpSend:
		kind = mpa.RTRSend
	}
	if m.RTR = kind&reply.RTR != 0; !m.RTR {
		c.note(m, NoteRTRMismatch, true)
		c.violation(m, "the first message must be the RTR that the Reply wants, an empty %v", reply.RTR)
	}
}

func (s *sender) complete(m *Message, at tcpflow.Stamp) {
	c := s.conn
	var malformed error
	switch {
	case carriesData(m.Opcode):
		c.summary.Bytes += m.Length
	case uint64(len(m.Data)) == m.Length:
		m.Body, malformed = parseBody(m.Opcode, m.Data)
	case m.Opcode == rdmap.OpTerminate:
		m.Body, _ = parseBody(m.Opcode, m.Data) // its first word is enough
	case m.Length > MaxData:
		malformed = fmt.Errorf("%v of %d bytes", m.Opcode, m.Length)
	}
	if m.Opcode == rdmap.OpTerminate {
		s.terminated = true
	}
	if t := m.Terminate; t != nil {
		c.note(m, NoteSIWTerminate, t.SIW)
		if len(c.closes) < 4 { // more than a Terminate and a FIN each way says nothing new
			c.closes = append(c.closes, closing{Ending{Packet: at.Packet, Terminate: new(*t)}, s.side})
		}
	}
	s.pair(m)
	c.deliver(s.side, at, m)
	if malformed != nil {
		c.report(s.side, at, KindMalformed, "%v", malformed)
	}
}
