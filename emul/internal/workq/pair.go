// Package workq holds the send and receive queues of a QP, and is what a transport
// sees of one. It knows no transport.
//
// All of it needs the QP's lock, except a [SharedQueue], whose own lock comes after.
package workq

import (
	"fmt"
	"log/slog"
	"math/bits"

	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// An Owner is the QP that a Pair belongs to. Its methods must not block.
type Owner interface {
	// CompleteSend finishes the oldest send request, which has succeeded.
	// CompleteReceive does so for the current receive. Either can end the QP.
	CompleteSend()
	CompleteReceive(wc verbs.Completion, solicited bool)
	// Ended flushes all work, because the transport has ended. The event may be 0.
	Ended(cause error, event verbs.EventType)

	// Placing is called, if Pair.Watched is set, before a peer changes b.
	Placing(b []byte)
	// NoReceive tells of a message that came before its receive was posted, and
	// SendsFirst of a responder that has work while the initiator stays silent.
	NoReceive()
	SendsFirst()
	Log(level slog.Level, msg string, args ...any)

	// The rest are for RoCE and InfiniBand.

	// Refuses reports whether a message is to find no receive, though one may be posted.
	Refuses() bool
	// Dropped tells of an unreliable message that is lost for lack of a receive.
	Dropped()
	// Raise gives the program an event that ends nothing.
	Raise(event verbs.EventType)
	// FailSends flushes the send queue alone.
	FailSends(cause error)
}

// A Pair is the queues of one QP, and the memory that they may use.
type Pair struct {
	Owner  Owner
	Memory memory.View
	Send   SendQueue
	Recv   RecvQueue    // unused with Shared
	Shared *SharedQueue // or nil

	// Current is the receive that a message is filling, if HasCurrent is set.
	Current    Receive
	HasCurrent bool
	// ReadSink is what the sink of a Read must allow.
	ReadSink verbs.Access
	Watched  bool

	Sent, Received Traffic
}

// Traffic has the fields of emul.Traffic.
type Traffic struct {
	Sends, Writes                   uint64
	ReadRequests, ReadResponses     uint64
	Immediates                      uint64
	AtomicRequests, AtomicResponses uint64
	Terminates                      uint64
	Acks, Naks, Dropped             uint64
	FPDUs, DataBytes, WireBytes     uint64
}

// TakeReceive makes sure that there is a Current receive, if one has been posted.
func (p *Pair) TakeReceive() bool {
	switch {
	case p.HasCurrent:
	case p.Shared != nil:
		p.HasCurrent = p.Shared.take(&p.Current)
	default:
		p.HasCurrent = p.Recv.Take(&p.Current)
	}
	return p.HasCurrent
}

// HasReceive reports whether TakeReceive would find one.
func (p *Pair) HasReceive() bool {
	if p.HasCurrent || p.Shared == nil {
		return p.HasCurrent || p.Recv.Len() > 0
	}
	p.Shared.Lock()
	defer p.Shared.Unlock()
	return p.Shared.Len() > 0
}

// Sink appends to parts, and pins, n bytes at offset of the list of a Read or atomic,
// or if r is nil of the Current receive.
func (p *Pair) Sink(parts [][]byte, held *memory.Pins, r *Request, offset uint64, n int) ([][]byte, error) {
	if r != nil {
		return p.Memory.Span(parts, held, p.Send.SGL(r), p.Memory.Domain, p.needOf(r), offset, n)
	}
	in := p.Memory.Domain
	if p.Shared != nil {
		in = p.Shared.Domain
	}
	return p.Memory.Span(parts, held, p.Current.SGL, in, verbs.LocalWrite, offset, n)
}

// needOf is what the regions of a request's list must allow.
func (p *Pair) needOf(r *Request) verbs.Access {
	switch r.Kind {
	case check.Read:
		return p.ReadSink
	case check.Atomic:
		return verbs.LocalWrite
	}
	return 0
}

// CheckList checks the memory of a request that is not inline.
func (p *Pair) CheckList(r *Request) error {
	return p.Memory.Check(p.Send.SGL(r), p.Memory.Domain, p.needOf(r))
}

// Prepare checks a request's memory, or runs a local request. A failure changes
// nothing, and comes with the status to give the request.
func (p *Pair) Prepare(r *Request) (verbs.Status, error) {
	switch {
	case r.Op == verbs.OpBindMW:
		b := &p.Send.binds[r.slot]
		return verbs.StatusBindError, p.Memory.Bind(b.window, b.Binding)
	case r.Op == verbs.OpLocalInvalidate:
		return verbs.StatusLocalProtection, p.Memory.Invalidate(r.Invalidate(), false)
	case r.Flags&verbs.Inline != 0:
		return verbs.StatusOK, nil
	}
	err := p.CheckList(r)
	if err != nil && p.Memory.Check(p.Send.SGL(r), p.Memory.Domain, p.needOf(r)&^verbs.RemoteWrite) == nil {
		err = fmt.Errorf("%w, which the sink of a Read needs on iWARP, but not with --fabric roce", err)
	}
	return verbs.StatusLocalProtection, err
}

// Gather appends n bytes at offset of a Send's or Write's data to parts, and pins
// their regions.
func (p *Pair) Gather(parts [][]byte, held *memory.Pins, r *Request, offset uint32, n int) ([][]byte, error) {
	if r.Flags&verbs.Inline != 0 {
		return append(parts, p.Send.SGL(r)[0].Buf[offset:][:n]), nil
	}
	return p.Memory.Span(parts, held, p.Send.SGL(r), p.Memory.Domain, 0, uint64(offset), n)
}

// ringSize is the least power of two that holds depth slots.
func ringSize(depth int) int { return 1 << bits.Len(uint(depth-1)) }
