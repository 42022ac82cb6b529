package emul

import (
	"github.com/goiwarp/iwarp/internal/check"
)

// Counters tell what a QP has done, or all the QPs that a device has had.
type Counters struct {
	Sent, Received Traffic
	// Work requests, signaled or not, by how they ended.
	Succeeded, Failed, Flushed uint64
}

// Traffic is one direction after MPA setup. It includes the messages that the
// program does not see, such as an RTR.
type Traffic struct {
	// Whole messages, by kind.
	Sends, Writes                   uint64
	ReadRequests, ReadResponses     uint64
	Immediates                      uint64
	AtomicRequests, AtomicResponses uint64
	Terminates                      uint64
	// These are of RoCE and InfiniBand. Naks includes those for a missing receive, and
	// Dropped is the UC and UD messages that were lost. Retries count as messages.
	Acks, Naks, Dropped uint64

	FPDUs     uint64
	DataBytes uint64 // in Sends, Writes and Read Responses
	WireBytes uint64 // in the TCP stream
}

// CountersOf returns the counters of a [verbs.QP] or [verbs.Device] of the
// emulator. They last beyond Close.
func CountersOf(object any) (Counters, error) {
	switch o := object.(type) {
	case *qp:
		o.mu.Lock()
		defer o.mu.Unlock()
		return *o.counters(), nil
	case *device:
		o.mu.Lock()
		sum, live := o.past, make([]*qp, 0, len(o.qps))
		for q := range o.qps {
			live = append(live, q)
		}
		o.mu.Unlock()
		for _, q := range live {
			q.mu.Lock()
			sum.add(q.counters())
			q.mu.Unlock()
		}
		return sum, nil
	}
	return Counters{}, check.Invalid("a %T has no counters: it is not a QP or device of the emulator", object)
}

// counters needs the QP's lock.
func (q *qp) counters() *Counters {
	return &Counters{Traffic(q.queues.Sent), Traffic(q.queues.Received), q.succeeded, q.failed, q.flushed}
}

func (c *Counters) add(o *Counters) {
	c.Sent.add(&o.Sent)
	c.Received.add(&o.Received)
	c.Succeeded += o.Succeeded
	c.Failed += o.Failed
	c.Flushed += o.Flushed
}

func (t *Traffic) add(o *Traffic) {
	t.Sends += o.Sends
	t.Writes += o.Writes
	t.ReadRequests += o.ReadRequests
	t.ReadResponses += o.ReadResponses
	t.Immediates += o.Immediates
	t.AtomicRequests += o.AtomicRequests
	t.AtomicResponses += o.AtomicResponses
	t.Terminates += o.Terminates
	t.Acks += o.Acks
	t.Naks += o.Naks
	t.Dropped += o.Dropped
	t.FPDUs += o.FPDUs
	t.DataBytes += o.DataBytes
	t.WireBytes += o.WireBytes
}
