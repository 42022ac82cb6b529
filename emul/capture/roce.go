package capture

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
)

const (
	// firstSourcePort starts the range over which adapters spread their QPs.
	firstSourcePort = 0xC000
	defaultHopLimit = 64
	// maxReason bounds the words of a peer in a comment.
	maxReason = 400

	syntheticComment = "The RoCE v2 packets are synthetic: they stand for what the emulator sent over TCP."
)

// A fabricStream records a connection of the roce or ib fabric as the RoCE v2
// packets that it stands for.
type fabricStream struct {
	w       *Writer
	ends    ends
	crc     bool
	manager manager
	// refusal is why the last request got no answer. It has no packet of its own, so
	// it is a comment on the next.
	refusal string
}

// startsFabric reports whether a connection with this first frame is one.
func startsFabric(unit []byte) bool {
	f, _, err := mpa.ParseFrame(unit)
	return err == nil && f.Revision == ib.Revision
}

// unit records a setup frame or an FPDU. What no device could read stands for nothing.
func (s *fabricStream) unit(from side, b []byte) {
	if f, _, err := mpa.ParseFrame(b); err == nil {
		s.crc = s.crc || f.CRC
		s.setup(from, &f)
		return
	}
	decoder := mpa.Decoder{CRC: s.crc}
	ulpdu, _, damage := decoder.Next(b)
	var e ib.Envelope
	var p ib.Packet
	if e.Parse(ulpdu, &p) != nil {
		return
	}
	var reason string
	if !p.Opcode.Traits().Has(ib.HasData) {
		reason = quote(p.Payload)
	}
	write := func(part *ib.Packet) { s.write(from, e.GRH, e.SourceQP, part, damage != nil, reason) }
	switch {
	case e.Refusal == ib.Disconnected:
		s.disconnect(from, reason)
	case e.Refusal == ib.Ready:
		s.manage(from, ib.CM{Kind: ib.CMReadyToUse}, "")
	case e.Refusal != 0:
		s.refusal = fmt.Sprintf("Before this, QP %v got no answer to PSN %v. %s", p.DestQP, p.PSN, reason)
	case p.Opcode.Service() == ib.UD:
		write(&p)
	default:
		p.Cut(e.MTU, write)
	}
}

// quote makes a comment of a reason in words, if there is one.
func quote(reason []byte) string {
	if len(reason) == 0 {
		return ""
	}
	return "The emulator's reason: " + strconv.QuoteToASCII(string(reason[:min(len(reason), maxReason)]))
}

func (s *fabricStream) write(from side, route ib.GRH, source ib.QPN, p *ib.Packet, damaged bool, comment string) {
	// The setup frames, which stand for the connection manager's messages, have no GIDs.
	if route.Source == [16]byte{} || route.Dest == [16]byte{} {
		route.Source, route.Dest = s.address(from).As16(), s.address(from.peer()).As16()
	}
	route.HopLimit = cmp.Or(route.HopLimit, defaultHopLimit)
	w := s.w
	comments := []string{s.refusal, comment, ""}
	if s.refusal = ""; !w.toldSynthetic {
		w.toldSynthetic, comments[2] = true, syntheticComment
	}
	// The QPs of rdma_cm have numbers that other devices on the same address have too.
	port := uint16(source ^ source>>14)
	if s.manager.requested {
		port = uint16(s.manager.id(from))
	}
	w.roce = route.AppendRoCEv2(w.roce[:0], firstSourcePort|port, p, damaged)
	w.writeCommented(w.roce, comments)
}

func (s *fabricStream) address(of side) netip.Addr { return s.ends[of].Addr() }
