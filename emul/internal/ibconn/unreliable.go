package ibconn

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// repostLimit is how long after its last receive a UC or UD QP is expected to post
// another. One read from TCP can bring thousands of messages that a fabric would have
// spread over time, and stock programs assume that none is lost.
const repostLimit = 500 * time.Millisecond

// A dest is where one request of a UD QP goes.
type dest struct {
	path *Path
	qp   ib.QPN
	qkey uint32
}

// SetDest addresses the request that has just been posted to a UD QP.
func (q *QP) SetDest(path *Path, n ib.QPN, qkey uint32) {
	// The top bit asks for the QP's own key (§10.2.5).
	if qkey>>31 != 0 {
		qkey = q.QKey
	}
	q.dests[(q.Send.Posted-1)%uint64(len(q.dests))] = dest{path, n, qkey}
}

// destOf tells where the next request goes.
func (q *QP) destOf(seq uint64) dest {
	if q.service == ib.UD {
		return q.dests[seq%uint64(len(q.dests))]
	}
	return dest{path: &q.Path, qp: q.DestQP}
}

// sendUnreliable is advance for UC and UD. A message completes once it has been
// copied, or dropped for a peer that is absent or has stalled.
func (q *QP) sendUnreliable() (last *stream) {
	if q.state == verbs.QPSendError {
		q.Owner.FailSends(nil)
	}
	for r := q.next(); r != nil && q.awaited == nil; r = q.next() {
		if q.offset == 0 && !q.prepare(r) {
			continue
		}
		to := q.destOf(q.Send.Started)
		if q.service == ib.UD && r.Length > uint32(PortMTU.Bytes()) {
			q.failRequest(r, verbs.StatusLocalLength, fmt.Errorf("a datagram of %d bytes is longer than the MTU of %d", r.Length, PortMTU.Bytes()))
			break
		}
		if q.service == ib.UD && IsMulticast(to.path.Dest) {
			q.sendMulticast(r, to)
			continue
		}
		s, err := q.streamTo(to)
		switch {
		case err != nil:
			q.dropRequest(r, err)
		case s == nil:
			return last
		case last != nil && last != s:
			previous := last
			if last = nil; !previous.closed {
				previous.link.Flush() // which can change anything
			}
		case !s.hasRoom(q):
			return s
		default:
			last = s
			q.stage(s, r, to)
		}
	}
	return last
}

// copyWaiting makes the datagrams that wait for a dial inline. An adapter would have read
// them at once, and UCX reuses a buffer as soon as its peer's own request shows that the
// datagram is not needed.
func (q *QP) copyWaiting() {
	x := &q.scratch
	for q.copiedTo = max(q.copiedTo, q.Send.Started); q.copiedTo < q.Send.Posted; q.copiedTo++ {
		r := q.Send.At(q.copiedTo)
		if r.Length > uint32(PortMTU.Bytes()) {
			continue
		}
		_, err := q.Prepare(r)
		if err == nil {
			x.parts, err = q.Gather(x.parts[:0], &x.held, r, 0, int(r.Length))
		}
		if err == nil { // or else it fails in its turn
			q.Send.SetInline(r, slices.Concat(x.parts...))
		}
		q.unpin()
	}
}

var errStalled = errors.New("the peer has taken nothing for " + stallLimit.String())

// streamTo returns nothing if the QP must wait for a dial.
func (q *QP) streamTo(to dest) (*stream, error) {
	s := q.out
	if s == nil {
		switch r, err := q.dev.routeTo(to.path, to.qp); {
		case err != nil:
			return nil, err
		case r.stream != nil:
			s = r.stream
		case r.slow:
			return nil, errStalled
		default:
			r.await(q)
			q.dialedAt = q.Send.Posted
			return nil, nil
		}
	}
	if q.service == ib.UC {
		q.out = s
	}
	if s.tx.stalled {
		return nil, errStalled
	}
	return s, nil
}

// unreliablePacket is nextPacket with the envelope, and for UD the address.
func (q *QP) unreliablePacket(p *ib.Packet, r *workq.Request, to dest) (n int) {
	if n = q.nextPacket(p, r); q.service == ib.UD {
		e := q.envelopeFor(to.path)
		q.envelope, p.DestQP, p.QKey, p.SourceQP = e.Encode(), to.qp, to.qkey, q.num
	}
	return n
}

// stage copies the next packet of a request into the stream.
func (q *QP) stage(s *stream, r *workq.Request, to dest) {
	var p ib.Packet
	n := q.unreliablePacket(&p, r, to)
	s.serves(q)
	s.tx.unreliable, s.tx.urgent, q.unframed = true, true, 0
	if err := s.putData(q, &q.envelope, &p, r, n, false); err != nil {
		q.failRequest(r, verbs.StatusLocalProtection, err)
	} else if q.framed(r, n) {
		q.complete()
	}
}

// dropRequest completes a request whose message, or the rest of it, is lost.
func (q *QP) dropRequest(r *workq.Request, why error) {
	q.Owner.Log(slog.LevelWarn, "a message is lost", "err", why)
	q.Sent.Dropped++
	q.framed(r, int(r.Length-q.offset))
	q.complete()
}

// dropUnreachable drops the requests in a row that waited for a dial which has failed.
func (q *QP) dropUnreachable(why error) {
	first := q.destOf(q.Send.Started)
	for r := q.next(); r != nil && q.Send.Started < q.dialedAt; r = q.next() {
		if to := q.destOf(q.Send.Started); to.path.GRH != first.path.GRH || portOf(to.qp) != portOf(first.qp) {
			break
		}
		if q.offset > 0 || q.prepare(r) {
			q.dropRequest(r, why)
		}
	}
	q.resume()
}

// expectsReceive reports whether a packet should wait for a receive that is likely to come.
func (q *QP) expectsReceive(t ib.Traits) bool {
	needs := t.Has(ib.IsSend) && t.Has(ib.First) || t.Has(ib.IsWrite) && t.Has(ib.HasImm)
	return needs && q.lastReceive != 0 && !q.HasReceive() && q.dev.now()-q.lastReceive < repostLimit
}

// dropMessage notes that a message has come in vain.
func (q *QP) dropMessage(f *fault) {
	if q.Received.Dropped++; f.receive != 0 {
		n := q.fatal(0, f)
		q.end(n.cause, 0)
		return
	}
	if q.Owner.Log(slog.LevelWarn, "dropped a message", "err", f.err); f == noReceive && !q.HasReceive() {
		q.Owner.Dropped()
	}
}

// onUnreliable is onRequest for UC, where each message starts afresh (§9.8.2.2).
func (q *QP) onUnreliable(s *stream, e *ib.Envelope, p *ib.Packet) {
	r := &q.responder
	if p.Opcode.Traits().Has(ib.First) {
		r.Expect(p.PSN)
	} else if !r.InMessage() || p.PSN != r.Expected {
		r.Expect(p.PSN)
		return
	}
	if f := q.execute(s, e, p); f != nil {
		r.Expect(p.PSN)
		q.dropMessage(f)
	}
}

func (q *QP) onDatagram(e *ib.Envelope, p *ib.Packet) {
	var f *fault
	switch {
	case p.QKey != q.QKey:
		f = invalid(fmt.Errorf("its Q_Key is %#x, and the QP's is %#x", p.QKey, q.QKey))
	case len(p.Payload) > PortMTU.Bytes():
		f = invalid(fmt.Errorf("its %d bytes are more than the MTU", len(p.Payload)))
	case !q.takeReceive():
		f = noReceive
	default:
		if f = q.fillReceive(ib.GRHLen, p.Payload); f == nil && e.Global {
			header := e.Received(p.Opcode.HeaderLen() + len(p.Payload) + ib.Pad(len(p.Payload)))
			f = q.fillReceive(0, append(q.scratch.header[:0], header[:]...))
		}
	}
	if f != nil {
		q.dropMessage(f)
		return
	}
	wc := verbs.Completion{
		Op: verbs.OpRecv, Length: uint32(ib.GRHLen + len(p.Payload)),
		Source: verbs.Source{Num: uint32(p.SourceQP), ServiceLevel: e.ServiceLevel, HasGRH: e.Global},
	}
	if q.dev.cfg.Fabric == verbs.InfiniBand {
		wc.Source.LID = lidOf(e.Source)
	} else {
		wc.Source.ServiceLevel = packetType(&e.GRH)
	}
	q.completeReceive(&wc, p)
}

// packetType is what ConnectX adapters give in place of the service level, which a RoCE
// packet does not have. UCX drops IPv4 datagrams without it.
func packetType(route *ib.GRH) uint8 {
	const ipv6, ipv4, udp = 1, 2, 8
	switch {
	case !route.UDP:
		return 0
	case verbs.GID(route.Dest).Addr().Is4():
		return udp | ipv4
	}
	return udp | ipv6
}
