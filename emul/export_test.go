package emul

import "github.com/goiwarp/iwarp/verbs"

// ReadTurn gives a QP on a raw socket one turn at reading, and returns the bytes that it took.
func ReadTurn(v verbs.QP) uint64 {
	q := v.(*qp)
	q.lock()
	defer q.unlock()
	before := q.counters.Received.WireBytes
	q.link.(*rawLink).read()
	return q.counters.Received.WireBytes - before
}

// ApplyAtomic is how every QP carries out a peer's atomic.
var ApplyAtomic = apply

// Events counts what has happened to a QP's socket.
type Events struct {
	Claims      uint64 // callers took it from the driver
	Takeovers   uint64 // the driver took it back, as they had stopped polling
	SetTurns    uint64 // it was served because a set of sockets found it ready
	SocketWaits uint64 // a packet woke a Wait that slept on it
	Writes      uint64
}

func EventsOf(v verbs.QP) Events {
	q := v.(*qp)
	q.lock()
	defer q.unlock()
	l := q.link.(*rawLink)
	return Events{l.claims, l.takeovers, l.setTurns, l.socketWaits.Load(), l.writes}
}
