package ibconn

import (
	"github.com/goiwarp/iwarp/emul/internal/workq"
	"github.com/goiwarp/iwarp/internal/ib"
)

// note counts and traces a packet with n bytes of payload, whose FPDU has the given size.
func (s *stream) note(direction string, to *workq.Traffic, p *ib.Packet, n, size int) {
	if count(to, p, n, size); s.dev.cfg.Trace {
		s.dev.cfg.Logger.Debug(direction, "remote", s.remote, "packet", p.Opcode, "to_qp", p.DestQP, "psn", p.PSN, "bytes", n)
	}
}

func count(to *workq.Traffic, p *ib.Packet, n, size int) {
	t := p.Opcode.Traits()
	to.FPDUs++
	if to.WireBytes += uint64(size); t.Has(ib.HasData) {
		to.DataBytes += uint64(n)
	}
	if t.Has(ib.Last) {
		*counterOf(to, t, p.Syndrome)++
	}
	if t.Has(ib.HasImm) {
		to.Immediates++
	}
}

func counterOf(to *workq.Traffic, t ib.Traits, syndrome ib.Syndrome) *uint64 {
	switch response := t.Has(ib.IsResponse); {
	case t.Has(ib.IsSend):
		return &to.Sends
	case t.Has(ib.IsWrite):
		return &to.Writes
	case t.Has(ib.IsRead) && response:
		return &to.ReadResponses
	case t.Has(ib.IsRead):
		return &to.ReadRequests
	case t.Has(ib.IsAtomic) && response:
		return &to.AtomicResponses
	case t.Has(ib.IsAtomic):
		return &to.AtomicRequests
	case syndrome.IsAck():
		return &to.Acks
	}
	return &to.Naks
}
