package link

import (
	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/internal/sock"
)

// A Handler is the stream on a link.
type Handler interface {
	progress.Handler
	// MidFPDU reports whether part of an FPDU has come, so that more is due.
	MidFPDU() bool
}

// A Link is a connection whose setup is over. Its methods need the handler's lock,
// and none blocks.
type Link interface {
	// Join and Leave are those of progress.Socket.
	Join(g *progress.Group)
	Leave(g *progress.Group)
	// Want says what the handler waits for. Nothing is read until the first call.
	Want(events sock.Events)

	// Read returns 0 and no error if nothing has come.
	Read(b []byte) (int, error)
	// ReadParts is Read into several buffers, for a link that Gathers.
	ReadParts(v *sock.Vector, parts [][]byte) (int, error)
	// Write is sock.Socket.WriteRecords. If it leaves the link Writing, call it again
	// with the same bytes at the next Flush, and keep them until then.
	Write(v *sock.Vector, parts [][]byte, records []sock.Record, sealed bool) (int, error)
	// Writing reports whether a Write has begun and has yet to tell its result.
	Writing() bool
	// Gathers reports whether reads and writes can use the program's own memory.
	Gathers() bool
	// MSS is the size of TCP's segments now, or 0 if it has none.
	MSS() int

	// Post, Hold, Flush, Peek and Direct are those of progress.Socket.
	Post(enough bool)
	Hold(result bool) bool
	Flush()
	Peek()
	Direct() bool
	Stats() Stats

	// Unacked is how many of the bytes written the peer's TCP has yet to
	// acknowledge, if that is known.
	Unacked() (n int, known bool)
	// Abort lets go of the connection at once, and Close does so in good order.
	Abort(reset bool)
	Close(c *Closer)
}

// Stats count what a link has done.
type Stats struct {
	progress.Stats
	Writes uint32 // system calls that wrote
}

// Start ends setup, and returns the link for a stream that has the given lock.
func (t *Transport) Start(mu *progress.Mutex, h Handler) Link {
	if t.socket == nil {
		return newGoroutineLink(t, mu, h)
	}
	return newSocketLink(t, mu, h)
}
