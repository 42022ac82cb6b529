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
