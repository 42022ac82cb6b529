package progress

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/internal/sock"
)

// A Handler reads and writes one socket. Its methods are called with its lock held,
// and must not block.
type Handler interface {
	// Serve reads what has come and writes what is due. It reports whether the peer
	// is busy with work that needs nothing of the program, so that more will follow.
	Serve() (busy bool)
	// Flush writes what has been posted.
	Flush()
	// Trim gives back buffers, as the socket may now be idle for long.
	Trim()
	// Fail ends the connection, because its socket cannot be watched.
	Fail(err error)
}

// An owner is who looks after a socket. The package's comment explains them.
type owner uint8

const (
	ownedByDriver owner = iota
	spunByDriver        // which reads it directly
	ownedDirectly
	ownedInPolledSet
	ownedByNobody // it is closed
)

const (
	// eagerPolls is how many empty polls show that a caller is spinning.
	eagerPolls = 4
	// quietTicks without traffic send a socket back if others share its callers.
	quietTicks = 16
	// holdWindow is how soon after a write a post must come to start a hold.
	holdWindow = 50 * time.Microsecond
	// longBurst posts in one hold show a program that streams, and waits for no answer.
	longBurst = 16
)

// A Socket is a descriptor that the engine looks after. Its methods need the
// handler's lock.
type Socket struct {
	e       *Engine
	fd      sock.FD
	mu      *Mutex
	handler Handler
	groups  []membership
	closed  bool

	owner   owner
	want    sock.Events // by the handler
	watched sock.Events // by set
	set     sock.Set

	scheduled bool  // on the engine's list for its ticks
	polled    bool  // by a caller, since the last tick
	quiet     uint8 // ticks since the last traffic
	peeks     uint8 // since the driver got it

	holding   bool          // posts wait for a Flush
	streaming bool          // the last hold was long or full, so more posts are likely
	gathered  uint8         // posts in this hold, up to longBurst
	polls     uint32        // calls of Peek
	seen      uint32        // all polls of it, as of the last post
	lastPost  time.Duration // when a post was last written at once, or a long burst was
	takenOver time.Duration // when the driver last took it from callers, until a Hold

	stats       Stats
	socketWaits atomic.Uint32
}

type membership struct {
	*Group
	joins  int32
	listed bool // the socket is on the group's list of those that hold posts
}

// Stats count what has happened to a socket.
type Stats struct {
	Claims      uint32 // callers took it from the driver
	Takeovers   uint32 // the driver took it back, as they had stopped polling
	SetTurns    uint32 // it was served because a set found it ready
	SocketWaits uint32 // a packet woke a Wait that slept on it
}

// Init gives the socket to the driver. It is watched for nothing until Want.
func (s *Socket) Init(e *Engine, fd sock.FD, mu *Mutex, h Handler) {
	s.e, s.fd, s.mu, s.handler, s.set = e, fd, mu, h, e.idleSet
	e.socketsMu.Lock()
	defer e.socketsMu.Unlock()
	e.sockets[fd] = s
}

// Stats returns the counts so far.
func (s *Socket) Stats() Stats {
	stats := s.stats
	stats.SocketWaits = s.socketWaits.Load()
	return stats
}

func (s *Socket) find(g *Group) int {
	return slices.IndexFunc(s.groups, func(m membership) bool { return m.Group == g })
}

// Join tells that the socket's traffic can bring results to g. Joins are counted.
func (s *Socket) Join(g *Group) {
	if i := s.find(g); i >= 0 {
		s.groups[i].joins++
		return
	}
	if s.handBack(); !s.closed {
		s.groups = append(s.groups, membership{Group: g, joins: 1})
		g.sockets.Add(1)
		g.latest.Store(s)
	}
}

// Leave undoes one Join.
func (s *Socket) Leave(g *Group) {
	if i := s.find(g); i >= 0 && s.groups[i].joins > 1 {
		s.groups[i].joins--
	} else if s.handBack(); i >= 0 && !s.closed {
		g.forget(s)
		s.groups = slices.Delete(s.groups, i, i+1)
	}
}

// Close ends the engine's use of the descriptor, and leaves every group.
func (s *Socket) Close() {
	s.disown()
	s.closed, s.owner, s.holding = true, ownedByNobody, false
	_ = s.watch(0) // there is nothing more to do about it
	for _, m := range s.groups {
		m.forget(s)
	}
	s.groups = nil
	s.e.socketsMu.Lock()
	defer s.e.socketsMu.Unlock()
	delete(s.e.sockets, s.fd)
}

// Want says what the handler waits for.
func (s *Socket) Want(events sock.Events) {
	if events != s.want {
		s.want = events
		s.update()
	}
}

// Direct reports whether someone reads the socket over and over, so that its
// handler should keep its buffers.
func (s *Socket) Direct() bool { return s.owner == ownedDirectly || s.owner == spunByDriver }

// Moved tells the callers who poll that there was traffic.
func (s *Socket) Moved() {
	s.quiet = 0
	for _, m := range s.groups {
		if m.moves.Add(1); !s.ownedByCallers() {
			m.latest.Store(s)
		}
	}
}

// Post has the handler write what the program has just posted: at once if this is
// the first post since a poll and follows no long burst, and otherwise perhaps later, so
// that a burst shares system calls. enough says that no more should gather. Nothing is held while
// someone sleeps on one of the groups, and a poll, a wait or a tick ends the hold.
func (s *Socket) Post(enough bool) {
	polls := s.polls + 1
	for _, m := range s.groups {
		polls += m.polls.Load()
	}
	burst := polls == s.seen || s.streaming
	s.seen, s.streaming = polls, false
	switch {
	case burst && s.want&sock.Writable != 0: // the socket is full, or more is due already
	case !burst || enough || s.awaited() || !s.holding && s.e.now()-s.lastPost >= holdWindow:
		s.streaming = enough && s.holding
		s.Flush()
		s.lastPost = s.e.now()
	default:
		s.gathered = min(s.gathered+1, longBurst)
		s.hold()
	}
}

// Hold has the handler flushed at the next empty poll, wait or tick, so that what it
// owes can leave with the program's next post. It does so only if that is likely to come
// soon: a sleeper is about to get a result, or callers poll the socket, or did until just
// now and may be watching memory. It reports whether it did.
func (s *Socket) Hold(result bool) bool {
	if s.closed || !s.ownedByCallers() && (!result || !s.awaited()) && (s.takenOver == 0 || s.e.now()-s.takenOver > tickPeriod) {
		return false
	}
	s.takenOver = 0
	s.hold()
	return true
}

func (s *Socket) hold() {
	if s.holding {
		return
	}
	s.holding = true
	for i := range s.groups {
		if m := &s.groups[i]; !m.listed {
			m.listed = true
			m.hold(s)
		}
	}
	s.e.scheduleTick(s)
}

// Flush ends any hold, and has the handler write.
func (s *Socket) Flush() {
	long := s.gathered == longBurst
	s.holding, s.gathered = false, 0
	if s.handler.Flush(); long {
		s.streaming, s.lastPost = true, s.e.now()
	}
}

// Peek serves the socket for a caller that polls memory, and not a group.
func (s *Socket) Peek() {
	if s.polls++; s.holding {
		s.Flush()
	}
	if s.closed {
		return
	}
	s.polled = true
	s.handler.Serve()
	if s.peeks < eagerPolls {
		if s.peeks++; s.peeks == eagerPolls {
			s.claim()
		}
	}
}
