package emul

import (
	"github.com/goiwarp/iwarp/emul/internal/iwarpconn"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/verbs"
)

// ReadTurn gives a QP one turn at reading, and returns the bytes that it took.
func ReadTurn(v verbs.QP) uint64 {
	q := v.(*qp)
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.queues.Received.WireBytes
	q.transport.Peek()
	return q.queues.Received.WireBytes - before
}

// EventsOf counts what has happened to a QP's socket.
func EventsOf(v verbs.QP) link.Stats {
	q := v.(*qp)
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.transport.(*iwarpconn.Conn).Stats()
}
