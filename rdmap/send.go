package rdmap

import (
	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
)

// MaxControlLen is the longest payload that a Stream's methods append.
const MaxControlLen = atomicRequestLen

// rtrSTag is in the messages that carry no data. Receivers must not check it
// (RFC 5041 §5.2), but adapters are used to its not being zero.
const rtrSTag = 1

func (s *Stream) untagged(op Opcode, length uint32) ddp.Message {
	m := ddp.Message{Header: op.Header(), Left: length}
	s.sent[m.Header.QN]++
	m.Header.MSN = s.sent[m.Header.QN]
	return m
}

func tagged(op Opcode, stag ddp.STag, to ddp.TO, length uint32) ddp.Message {
	m := ddp.Message{Header: op.Header(), Left: length}
	m.Header.STag, m.Header.TO = stag, to
	return m
}

// Send starts a Send of any kind. The STag is for those that invalidate.
func (s *Stream) Send(op Opcode, invalidate ddp.STag, length uint32) (m ddp.Message) {
	s.StartSend(&m, op, invalidate, length)
	return m
}

// StartSend is Send into m. For a small message, copying the result takes as long
// as the CRC.
func (s *Stream) StartSend(m *ddp.Message, op Opcode, invalidate ddp.STag, length uint32) {
	*m = ddp.Message{}
	h := &m.Header
	s.sent[QueueSend]++
	h.Version, h.ULP, h.QN, h.MSN, m.Left = ddp.Version, Version<<6|uint8(op&0x0F), QueueSend, s.sent[QueueSend], length
	if op.Invalidates() {
		h.ULPData = uint32(invalidate)
	}
}

// Write starts an RDMA Write.
func (s *Stream) Write(stag ddp.STag, to ddp.TO, length uint32) (m ddp.Message) {
	s.StartWrite(&m, stag, to, length)
	return m
}

// StartWrite is Write into m.
func (s *Stream) StartWrite(m *ddp.Message, stag ddp.STag, to ddp.TO, length uint32) {
	*m = ddp.Message{}
	h := &m.Header
	h.Tagged, h.Version, h.ULP, h.STag, h.TO, m.Left = true, ddp.Version, Version<<6|uint8(OpWrite), stag, to, length
}

// EmptyWrite starts a Write that has no effect on any peer.
func (s *Stream) EmptyWrite() ddp.Message { return s.Write(rtrSTag, 0, 0) }

// Immediate starts an Immediate Data message, and appends its payload to b.
func (s *Stream) Immediate(b []byte, solicited bool, v uint64) (ddp.Message, []byte) {
	op := OpImmediate
	if solicited {
		op = OpImmediateSE
	}
	return s.untagged(op, immediateLen), AppendImmediate(b, v)
}

// Read starts a Read Request, and appends its payload to b. It needs CanRequest.
func (s *Stream) Read(b []byte, r ReadRequest) (ddp.Message, []byte) {
	*s.awaited.Push() = awaited{stag: r.SinkSTag, to: r.SinkTO, size: r.Size}
	return s.untagged(OpReadRequest, readRequestLen), r.Append(b)
}

// Atomic is Read for an Atomic Request, whose ID it sets.
func (s *Stream) Atomic(b []byte, r AtomicRequest) (ddp.Message, []byte) {
	m := s.untagged(OpAtomicRequest, atomicRequestLen)
	r.ID = uint32(m.Header.MSN)
	*s.awaited.Push() = awaited{atomic: true, id: r.ID}
	return m, r.Append(b)
}

// RTR starts the initiator's ready-to-receive message, if one is due, and
// appends its payload to b. It must be the first message (RFC 6581 §9.2).
func (s *Stream) RTR(b []byte) (m ddp.Message, payload []byte, ok bool) {
	if s.expect || s.rtr == 0 {
		return m, b, false
	}
	switch s.rtr {
	case mpa.RTRRead:
		m, b = s.Read(b, ReadRequest{SinkSTag: rtrSTag, SinkTO: 1, SourceSTag: rtrSTag, SourceTO: 1})
		s.awaited.At(0).rtr = true
	case mpa.RTRWrite:
		m = s.EmptyWrite()
	default:
		m = s.Send(OpSend, 0, 0)
	}
	s.rtr = 0
	return m, b, true
}
