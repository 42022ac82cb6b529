package dissect

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/goiwarp/iwarp/rdmap/dissect/internal/tcpflow"
)

// A conn is a TCP connection that may turn out to be iWARP.
type conn struct {
	*decoder
	ends    [2]netip.AddrPort
	streams [2]stream
	closes  []closing
	last    tcpflow.Stamp
	fabric  bool // it is the emulator's RoCE or InfiniBand, which only starts as iWARP does

	*session // nil until a frame or FPDU is found
}

// A session is the state of a connection that is known to be iWARP.
type session struct {
	summary   Summary
	initiator tcpflow.Side
	senders   [2]sender

	crcSeen bool // a right CRC has shown that CRCs are on
	// blind is set once a message may have been missed. Rules that relate the two
	// directions are no longer checked.
	blind                   bool
	toldSnap, toldHandshake bool
}

// A closing is an Ending, before it is known which side is the initiator.
type closing struct {
	Ending
	by tcpflow.Side
}

func newConn(d *decoder, ends [2]netip.AddrPort, syn bool) *conn {
	c := &conn{decoder: d, ends: ends}
	for side := range tcpflow.Side(2) {
		c.streams[side] = stream{conn: c, side: side, lossy: !syn}
	}
	return c
}

// identify records that the connection is iWARP.
func (c *conn) identify(initiator tcpflow.Side) {
	if c.session != nil {
		return
	}
	c.totals.Conns++
	c.session = &session{initiator: initiator, summary: Summary{
		Conn: c.lastNumber(), Initiator: c.ends[initiator], Responder: c.ends[initiator.Peer()],
		Messages: map[Type]int64{}, FPDUs: map[CRC]int64{}, Notes: map[Note]int64{}, Problems: map[Kind]int64{},
	}}
	for side := range tcpflow.Side(2) {
		c.senders[side] = sender{conn: c, side: side}
	}
}

func (c *conn) Wanted() bool { return c.session != nil }

func (c *conn) Data(from tcpflow.Side, b []byte, at tcpflow.Stamp) {
	if c.last = at; !c.fabric {
		c.streams[from].write(b, at)
	}
}

func (c *conn) Gap(from tcpflow.Side, n int64, snapped bool, at tcpflow.Stamp) {
	if c.last = at; c.fabric {
		return
	}
	if !snapped && c.session != nil {
		c.report(from, at, KindGap, "the capture lacks %s of this direction: packets were dropped", count(n, "byte"))
	}
	c.streams[from].hole(n, at)
	if snapped && c.session != nil && !c.toldSnap {
		c.toldSnap = true
		c.report(from, at, KindSnapLength,
			"the snap length cuts %s off this packet, and maybe off later ones; capture again with -s 0", count(n, "byte"))
	}
}

func (c *conn) Skew() {
	c.streams[0].lossy, c.streams[1].lossy = true, true
	if c.session != nil {
		c.blind = true
	}
}

func (c *conn) Close(from tcpflow.Side, reset bool, at tcpflow.Stamp) {
	c.last = at
	c.closes = append(c.closes, closing{Ending{Packet: at.Packet, Reset: reset}, from})
	if !reset { // data can trail a reset
		c.finish(from, "the connection is closed")
	}
}

func (c *conn) End(evicted bool) {
	why := "the capture ends"
	if slices.ContainsFunc(c.closes, func(e closing) bool { return e.Reset }) {
		why = "the connection is reset"
	} else if evicted && c.session != nil {
		why = "decoding stops"
		c.report(c.initiator, c.now, KindLimit, "too many connections are open, so this one, the longest idle, is dropped")
	}
	c.finish(0, why)
	c.finish(1, why)
	if c.session == nil {
		return
	}
	s := c.summary // a copy, so that keeping it does not keep the connection
	s.Missing = c.streams[0].missing + c.streams[1].missing
	s.Skipped = c.streams[0].skipped + c.streams[1].skipped
	for _, e := range c.closes {
		e.ByInitiator = e.by == c.initiator
		s.Endings = append(s.Endings, e.Ending)
	}
	c.emit(&s)
}

// finish reports what one direction leaves unfinished.
func (c *conn) finish(from tcpflow.Side, why string) {
	c.streams[from].finish(why)
	if c.session != nil {
		for i := range c.senders[from].open {
			c.senders[from].abandon(i, c.last, why)
		}
	}
}

func (c *conn) at(from tcpflow.Side, at tcpflow.Stamp) Origin {
	o := c.origin(at)
	o.Conn, o.Src, o.Dst = c.summary.Conn, c.ends[from], c.ends[from.Peer()]
	return o
}

func (c *conn) report(from tcpflow.Side, at tcpflow.Stamp, kind Kind, format string, args ...any) {
	c.summary.Problems[kind]++
	c.problem(c.at(from, at), kind, format, args...)
}

// note marks m, and counts that even if m is never completed.
func (c *conn) note(m *Message, n Note, applies bool) {
	if applies && !slices.Contains(m.Notes, n) {
		m.Notes = append(m.Notes, n)
		c.summary.Notes[n]++
	}
}

// violation marks m as breaking a rule. A long message may break one in every
// segment, so only the first few are kept.
func (c *conn) violation(m *Message, format string, args ...any) {
	if len(m.Violations) < 4 {
		m.Violations = append(m.Violations, fmt.Sprintf(format, args...))
		c.summary.Violations++
		c.totals.Violations++
	}
}

func (c *conn) deliver(from tcpflow.Side, at tcpflow.Stamp, m *Message) {
	m.Origin = c.at(from, at)
	c.totals.Messages++
	c.summary.Messages[m.Type]++
	c.emit(m)
}
