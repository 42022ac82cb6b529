// Package iwarpconn is one iWARP stream: it turns a QP's requests into FPDUs, places
// what arrives, answers the peer's Reads and atomics, and ends the connection.
//
// Whoever holds the QP's lock does the work: a caller that posts or polls, or the
// background driver. Nothing blocks under it, so receiving never waits on sending.
// Every method of [Conn] needs that lock.
package iwarpconn

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
	"github.com/goiwarp/iwarp/verbs"
)

// A Stack is what the connections of one provider share. Its exported fields are
// those of emul.Config.
type Stack struct {
	HoldFirstSend    bool
	Unaligned        bool
	MSS              int
	HandshakeTimeout time.Duration
	RecvWait         time.Duration

	batches link.FreeList[batch]
	inboxes link.FreeList[link.InboxBuffer]
}

// A Conn is the stream of one QP.
type Conn struct {
	*workq.Pair
	stack *Stack
	mu    *progress.Mutex
	link  link.Link
	ended bool
	trace bool // log each message

	stream  rdmap.Stream
	tx      sender
	rx      receiver
	opening opening

	// Delivery is settled once the connection has ended.
	Delivery link.Delivery
}

// Setup is what a connection starts from.
type Setup struct {
	Transport *link.Transport
	Terms     mpa.Terms
	Groups    []*progress.Group // of the QP's CQs
	Trace     bool
}

// NewConn returns a connection that does nothing until Start.
func (s *Stack) NewConn(pair *workq.Pair, mu *progress.Mutex) *Conn {
	return &Conn{Pair: pair, stack: s, mu: mu}
}

// Start takes over a transport whose MPA setup has succeeded.
func (c *Conn) Start(s Setup) {
	terms := s.Terms
	c.trace = s.Trace
	c.Memory.Unbinding = c.withdraw
	c.stream.Init(terms, (*buffers)(c))
	c.tx.enc = mpa.Encoder{CRC: terms.CRC, Markers: terms.SendMarkers}
	c.rx.dec = mpa.Decoder{CRC: terms.CRC, Markers: terms.RecvMarkers}
	c.logStart(s.Transport.Local, s.Transport.Remote, terms)
	c.open(terms)

	c.link = s.Transport.Start(c.mu, (*handler)(c))
	for _, g := range s.Groups {
		c.link.Join(g)
	}
	c.tx.direct = c.link.Gathers() && !terms.SendMarkers
	c.rx.inPlace.allowed = c.link.Gathers() && !terms.CRC && !terms.RecvMarkers
	c.fitSegments()
	c.transmit()
}

func (c *Conn) logStart(local, remote netip.AddrPort, terms mpa.Terms) {
	c.Owner.Log(slog.LevelInfo, "connected", "local", local, "remote", remote, "initiator", terms.Initiator,
		"revision", terms.Revision, "crc", terms.CRC, "send_markers", terms.SendMarkers, "recv_markers", terms.RecvMarkers,
		"rtr", terms.RTR.String(), "ird", terms.IRD, "ord", terms.ORD)
}

// AllowsReads reports whether the ORD lets any Read or atomic start.
func (c *Conn) AllowsReads() bool { return c.opening.terms.ORD > 0 }

// Posted transmits requests that have just been posted with the given bytes of
// data: now, or in a burst soon.
func (c *Conn) Posted(bytes uint64) {
	c.checkSendFirst()
	if !c.ended {
		c.tx.unframed += bytes
		c.link.Post(c.Send.Posted-c.Send.Started >= holdRequests || c.tx.unframed >= batchBytes || c.Send.Full())
	}
}

// Flush transmits what has been posted, without holding any of it.
func (c *Conn) Flush() { c.link.Flush() }

// ReceivePosted lets a Send that waits for a receive go on.
func (c *Conn) ReceivePosted() {
	if c.rx.stalled != nil {
		c.resume()
	}
}

// Peek receives what has come, for a caller that polls memory.
func (c *Conn) Peek() { c.link.Peek() }

// Stats count the connection's system calls and changes of owner.
func (c *Conn) Stats() link.Stats { return c.link.Stats() }

// after calls f under the QP's lock when d has passed, unless the connection has ended.
func (c *Conn) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.ended {
			f()
		}
	})
}

// handler is a Conn as its link sees it.
type handler Conn

func (h *handler) Serve() bool   { return (*Conn)(h).serve() }
func (h *handler) Flush()        { (*Conn)(h).transmit() }
func (h *handler) Trim()         { (*Conn)(h).trim() }
func (h *handler) MidFPDU() bool { return h.rx.midFPDU() }

func (h *handler) Fail(err error) {
	(*Conn)(h).end(ending{cause: link.Lost(err), how: closeReset, event: verbs.EventQPFatal})
}
