package ibconn

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/internal/sock"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

// A stream is one TCP connection, which carries the packets of any number of QPs.
type stream struct {
	dev    *Device
	mu     *progress.Mutex
	link   link.Link
	remote netip.Addr
	closed bool

	only    *QP // that of the rdma_cm connection, or nil for a shared stream
	manager Manager
	key     peerKey
	routes  []routeKey
	used    bool // a QP of ours sends on it, or has taken a packet from it

	// groups are those of the QPs that were lately active. The engine goes through
	// all of a socket's groups for each message, and serves the others too, only later.
	groups     []*progress.Group
	generation uint32 // changes when one leaves

	tx sender
	rx receiver
}

const maxGroups = 16

func (d *Device) newStream(t *link.Transport, mu *progress.Mutex, crc bool) *stream {
	s := &stream{dev: d, mu: mu, remote: t.Remote.Addr()}
	s.tx.enc, s.rx.dec = mpa.Encoder{CRC: crc}, mpa.Decoder{CRC: crc}
	s.link = t.Start(mu, (*handler)(s))
	return s
}

// watch is called when sender.more or receiver.paused may have changed.
func (s *stream) watch() {
	var want sock.Events
	if !s.rx.paused {
		want |= sock.Readable
	}
	if s.tx.more {
		want |= sock.Writable
	}
	if !s.closed {
		s.link.Want(want)
	}
}

// serves notes that the stream has traffic of q, so that those who poll its CQs read it.
func (s *stream) serves(q *QP) {
	if q.joined != s || q.joinedAt != s.generation {
		s.join(q)
	}
}

func (s *stream) join(q *QP) {
	for _, g := range q.groups {
		if slices.Contains(s.groups, g) {
			continue
		}
		if len(s.groups) == maxGroups {
			s.leave(s.groups[0])
		}
		s.groups = append(s.groups, g)
		s.link.Join(g)
	}
	q.joined, q.joinedAt, s.used = s, s.generation, true
}

func (s *stream) leave(g *progress.Group) {
	if i := slices.Index(s.groups, g); i >= 0 {
		s.groups = slices.Delete(s.groups, i, i+1)
		s.generation++
		s.link.Leave(g)
	}
}

// after calls f under the lock when d has passed, unless the stream has closed.
func (s *stream) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.closed {
			f()
		}
	})
}

// close ends the stream in good order, after what has been framed.
func (s *stream) close() {
	t := &s.tx
	if s.closed {
		return
	}
	if t.running {
		t.closeNext = true
		return
	}
	closer := &link.Closer{Broken: t.broken, Written: t.sent}
	if t.unsent != nil && !s.link.Writing() {
		closer.Tail = append(closer.Tail, t.rest...)
	}
	if t.box != nil {
		closer.Tail = append(closer.Tail, t.box.stage...)
	}
	// Reliable work that has completed has arrived, but the peer may still need ours.
	unacked, known := s.link.Unacked()
	closer.Patient = t.unreliable && (len(closer.Tail) > 0 || unacked > 0 || !known)
	s.forget()
	s.link.Close(closer)
}

// lose ends a stream that has failed, or that the peer has closed.
func (s *stream) lose(cause error, reset bool) {
	if s.closed {
		return
	}
	waiting := s.tx.waiting
	s.forget()
	s.link.Abort(reset)
	if s.only != nil {
		s.only.peerLeft(s, fmt.Errorf("%w: %w", verbs.ErrConnectionLost, cause), verbs.EventQPFatal)
		return
	}
	s.dev.cfg.Logger.Info("stream closed", "remote", s.remote, "cause", cause)
	for _, block := range s.dev.numbers.blocks {
		for _, q := range block {
			if q != nil {
				q.lost(s, cause)
			}
		}
	}
	for _, q := range waiting {
		q.resume()
	}
}

// forget takes the stream out of its device, and drops its timers.
func (s *stream) forget() {
	s.closed, s.groups, s.tx.waiting = true, nil, nil
	for _, t := range [...]*time.Timer{s.tx.stallTimer, s.rx.retry} {
		if t != nil {
			t.Stop()
		}
	}
	if d := s.dev; s.only == nil {
		d.streams = slices.DeleteFunc(d.streams, func(other *stream) bool { return other == s })
		for _, key := range s.routes {
			delete(d.routes, key)
		}
		if d.peers[s.key] == s {
			delete(d.peers, s.key)
		}
	}
}

// hungUp ends the stream because reading gave err.
func (s *stream) hungUp(err error) {
	if err = link.EndOfInput(err, s.tx.broken); errors.Is(err, io.EOF) {
		s.lose(errors.New("the peer has gone"), false)
		return
	}
	s.lose(fmt.Errorf("the peer has gone: %w", sock.Errno(err)), false)
}

// handler is a stream as its link sees it.
type handler stream

func (h *handler) Serve() bool    { return (*stream)(h).serve() }
func (h *handler) Flush()         { (*stream)(h).transmit() }
func (h *handler) Trim()          { (*stream)(h).trim() }
func (h *handler) MidFPDU() bool  { return h.rx.From < h.rx.To }
func (h *handler) Fail(err error) { (*stream)(h).lose(sock.Errno(err), true) }
