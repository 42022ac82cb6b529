package dissect

import (
	"container/list"
	"slices"

	"github.com/goiwarp/iwarp/internal/ib"
)

// psnWindow is how far a PSN may be from the one that is due. One that is further off
// shows that the QP has been connected anew.
const psnWindow = 1 << 18

// A flowKey is a direction of a path, and a QP at its end. A connection keeps its UDP
// port, which tells apart the emulated devices that share an address and a QP number.
type flowKey struct {
	forward bool
	port    uint16
	qp      ib.QPN
}

// A flow is the packets to one RC or UC QP.
type flow struct {
	path *path
	key  flowKey
	use  *list.Element
	seen int64 // the number of its last packet
	// Requests have their sender's PSNs, and responses those of their receiver.
	requests, responses sequence
}

// A sequence joins packets into messages, and tells new PSNs from old ones.
type sequence struct {
	started bool
	next    ib.PSN // after the highest so far
	// slack is how much later the next may be, since a Read takes a PSN for each
	// packet of its response, and the MTU is not in the request.
	slack uint32

	open     *RoCEMessage // a message that has not had its last packet
	openNext ib.PSN       // the PSN of its next
}

// forget ends a flow, if there is one.
func (f *flow) forget() {
	if f != nil {
		f.abandon(&f.requests)
		f.abandon(&f.responses)
		f.path.table.flowUse.Remove(f.use)
		delete(f.path.flows, f.key)
	}
}

func (f *flow) abandon(s *sequence) {
	if s.open != nil {
		f.path.note(s.open, NoteUnfinished, true)
		f.path.deliver(s.open)
		s.open = nil
	}
}

// advance takes a packet's PSN. It tells if that is an old one, or far from what is
// due, or else how many were left out before it.
func (s *sequence) advance(k *rocePacket) (old, jumped bool, missing uint32) {
	least, most := uint32(1), uint32(1)
	if k.Opcode.Operation() == ib.ReadRequest {
		least, most = ib.MTU4096.Packets(k.Length), ib.MTU256.Packets(k.Length)
	}
	switch ahead, behind := k.PSN.Since(s.next), s.next.Since(k.PSN); {
	case !s.started:
	case behind > 0 && behind <= psnWindow:
		return true, false, 0
	case ahead > s.slack+psnWindow:
		jumped = true
	case ahead > s.slack:
		missing = ahead - s.slack
	}
	s.started, s.next, s.slack = true, k.PSN.Add(least), most-least
	return false, jumped, missing
}

func (f *flow) add(k *rocePacket) {
	p, s, t := f.path, &f.requests, k.Opcode.Traits()
	if t.Has(ib.IsResponse) {
		s = &f.responses
	}
	if k.Opcode.Operation() == ib.Acknowledge {
		if k.Syndrome.IsAck() {
			s.advance(k)
		}
		m := k.begin()
		p.extend(m, k)
		f.check(m, k)
		p.deliver(m)
		return
	}

	started := s.started
	old, jumped, missing := s.advance(k)
	// A response need not follow the one before, since not every request has one.
	if missing > 0 && (s == &f.requests || !t.Has(ib.First)) {
		p.report(k.at, KindGap, "the capture lacks %s to QP %v before PSN %v: the network or the capture dropped packets",
			count(missing, "PSN"), k.DestQP, k.PSN)
	}
	m := s.open
	inside := m != nil && !t.Has(ib.First) && m.Type == k.kind()
	switch {
	case inside && k.PSN == s.openNext:
	case inside && !t.Has(ib.Last) && k.PSN.Since(ib.PSN(m.PSN)) < s.openNext.Since(ib.PSN(m.PSN)):
		p.count(m, k)
		p.note(m, NoteRetransmitted, true)
		return
	default:
		inStep := k.crc != CRCBad && started && !old && !jumped && missing == 0 && s == &f.requests
		interrupts := m != nil && k.PSN == s.openNext
		f.abandon(s)
		m = k.begin()
		p.note(m, NotePartial, !t.Has(ib.First))
		if inStep && interrupts {
			p.violation(m, "%v comes inside another message", k.Opcode)
		} else if inStep && !t.Has(ib.First) {
			p.violation(m, "%v has no first packet before it", k.Opcode)
		}
	}
	p.note(m, NoteRetransmitted, old)
	p.note(m, NoteNewPSN, jumped && s == &f.requests)
	p.extend(m, k)
	f.check(m, k)
	if s.open, s.openNext = m, k.PSN.Add(1); t.Has(ib.Last) {
		s.open = nil
		p.deliver(m)
	}
}

// check applies the rules for a packet that has been added to m.
func (f *flow) check(m *RoCEMessage, k *rocePacket) {
	p, t := f.path, k.Opcode.Traits()
	_, isMTU := ib.MTUOf(k.length)
	switch {
	case m.CRC == CRCBad: // its sender is not to blame
	case !t.Has(ib.HasData) && k.length > 0:
		p.violation(m, "%v has a payload of %s", k.Opcode, count(k.length, "byte"))
	case !t.Has(ib.Last) && !isMTU:
		p.violation(m, "%v has %s, which is no MTU", k.Opcode, count(k.length, "byte"))
	case k.length > ib.MTU4096.Bytes():
		p.violation(m, "%v has %d bytes, more than any MTU", k.Opcode, k.length)
	case m.Type == TypeAtomicRequest && k.Addr%8 != 0:
		p.violation(m, "an atomic's address is no multiple of 8")
	case m.Type == TypeWrite && t.Has(ib.Last) && !slices.Contains(m.Notes, NotePartial) && m.Length != uint64(m.Remote.Size):
		p.violation(m, "its first packet gives its length as %d", m.Remote.Size)
	}
}
