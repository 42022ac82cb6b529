package dissect

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/goiwarp/iwarp/internal/ib"
)

var roceNames = map[Type]string{
	TypeSend: "Send", TypeWrite: "Write", TypeReadRequest: "Read Request", TypeReadResponse: "Read Response",
	TypeAtomicRequest: "Atomic Request", TypeAtomicResponse: "Atomic Response", TypeAck: "ACK", TypeNak: "NAK", TypeRNRNak: "RNR NAK",
}

func (m *RoCEMessage) carriesData() bool {
	return m.Type == TypeSend || m.Type == TypeWrite || m.Type == TypeReadResponse
}

// String describes the message in one line, without its Origin and its QP.
func (m *RoCEMessage) String() string {
	name := m.name()
	if m.opens {
		name += fmt.Sprintf(" from %v to %v", m.Src.Addr(), m.Dst.Addr())
	}
	return fmt.Sprintf("%s: %v%s", name, m.clauses(), remarks(m.Notes, m.Violations))
}

func (m *RoCEMessage) name() string {
	switch op := ib.Opcode(m.Opcode); {
	case m.CM != nil:
		return "CM " + m.CM.Kind
	case m.Type == TypeCNP:
		return "Congestion Notification"
	case m.Type != TypeOther:
		return m.Service + " " + roceNames[m.Type]
	case m.Service == "XRC" && ib.RC.Op(op.Operation()).Traits() != 0:
		return "X" + ib.RC.Op(op.Operation()).String()
	case m.Service != "":
		return fmt.Sprintf("%s %v", m.Service, op)
	default:
		return fmt.Sprintf("Unknown %v", op)
	}
}

func (m *RoCEMessage) clauses() (c clauses) {
	var at string
	if m.Remote != nil {
		at = fmt.Sprintf("%#x (rkey %#x)", m.Remote.Addr, m.Remote.RKey)
	}
	size := count(m.Length, "byte")
	switch {
	case m.CM != nil:
		private := bytes.TrimRight(m.Data, "\x00") // it is padded
		c.add(true, "%s", m.CM.text)
		c.add(len(private) > 0, "private data %s", preview(private, uint64(len(private))))
	case m.Type == TypeReadRequest:
		c.add(true, "%s from %s", count(m.Remote.Size, "byte"), at)
	case m.Type == TypeAtomicResponse:
		c.add(true, "was %#x", m.Atomic.Data)
	case m.Type == TypeAtomicRequest && m.Atomic.Compare != nil:
		c.add(true, "CmpSwap at %s, compare %#x, swap %#x", at, *m.Atomic.Compare, m.Atomic.Data)
	case m.Type == TypeAtomicRequest:
		c.add(true, "FetchAdd at %s, add %#x", at, m.Atomic.Data)
	case m.Type == TypeNak || m.Type == TypeRNRNak:
		c.add(true, "%s", m.verdict())
	case m.Remote != nil:
		c.add(true, "%s to %s", size, at)
	case m.Datagram != nil:
		c.add(true, "%s from QP %v, Q_Key %#x", size, ib.QPN(m.Datagram.SourceQP), m.Datagram.QKey)
	default:
		c.add(m.carriesData() || m.Type == TypeOther, "%s", size)
	}
	if m.Immediate != nil {
		c.add(true, "immediate %#08x", *m.Immediate)
	}
	if m.Invalidate != nil {
		c.add(true, "invalidates rkey %#x", *m.Invalidate)
	}
	c.add(m.Solicited && m.carriesData(), "solicited")
	c.add(m.CM == nil && m.Type != TypeCNP, "PSN %v", ib.PSN(m.PSN))
	if m.Ack != nil {
		c.add(true, "MSN %d", m.Ack.MSN)
	}
	c.add(m.Packets > 1, "%d packets", m.Packets)
	c.add(true, "ICRC %v", m.CRC)
	c.add(m.carriesData() && len(m.Data) > 0, "data %s", preview(m.Data, m.Length))
	return c
}

// verdict is what a NAK says.
func (m *RoCEMessage) verdict() string {
	s := ib.Syndrome(m.Ack.Syndrome)
	if wait, ok := s.RNRTimer(); ok {
		return fmt.Sprintf("no receive is posted, wait %g ms", float64(wait.Duration().Microseconds())/1000)
	}
	return strings.TrimPrefix(s.String(), "NAK, ")
}

// failure describes a message that refuses for good, and is empty for any other.
func (m *RoCEMessage) failure() string {
	switch {
	case m.Type == TypeNak && ib.Syndrome(m.Ack.Syndrome) != ib.NakSequence:
		return fmt.Sprintf("%v refuses PSN %v of QP %v: %s", m.Src.Addr(), ib.PSN(m.PSN), ib.QPN(m.QP), m.verdict())
	case m.CM != nil && m.CM.Reason != 0:
		return fmt.Sprintf("%v sends a %s: %s", m.Src.Addr(), m.CM.Kind, m.CM.text)
	}
	return ""
}

var (
	rejections = map[uint16]string{
		3: "no resources", 4: "timeout", ib.RejectNoListener: "nothing listens", 10: "stale connection", 26: "bad MTU",
		ib.RejectByProgram: "rejected by the program",
	}
	resolveFailures = map[uint16]string{ib.ResolveNoListener: "nothing listens", ib.ResolveRejected: "rejected by the program"}
)

func describeCM(m *ib.CM) string {
	var c clauses
	c.add(m.To.IsValid(), "%v to %v", m.From, m.To)
	switch m.Kind {
	case ib.CMRequest, ib.CMReply:
		request := m.Kind == ib.CMRequest
		c.add(request, "%s", services[m.Service>>5])
		c.add(true, "QP %v, expects PSN %v", m.QPN, m.PSN)
		c.add(m.MTU.Valid(), "MTU %d", m.MTU.Bytes())
		c.add(true, "IRD %d, ORD %d", m.IRD, m.ORD)
		c.add(request, "retry count %d", m.RetryCount)
		c.add(true, "RNR retry count %d", m.RNRRetryCount)
	case ib.CMReject:
		c.add(true, "%s (reason %d)", cmp.Or(rejections[m.Reason], "rejected"), m.Reason)
	case ib.CMResolveReply:
		c.add(m.Reason == 0, "QP %v, Q_Key %#x", m.QPN, m.QKey)
		c.add(m.Reason != 0, "%s (status %d)", cmp.Or(resolveFailures[m.Reason], "refused"), m.Reason)
	case ib.CMDisconnectRequest:
		c.add(true, "for QP %v", m.QPN)
	}
	c.add(m.LocalID != 0 || m.RemoteID == 0, "ID %#x", m.LocalID)
	c.add(m.RemoteID != 0, "peer's ID %#x", m.RemoteID)
	return c.String()
}

// String describes the path in several lines.
func (s *RoCESummary) String() string {
	var b sheet
	fmt.Fprintf(&b, "RoCE v2 path #%d: %v > %v", s.Conn, s.Ends[0], s.Ends[1])
	if len(s.Messages) > 0 {
		b.row("messages", fmt.Sprintf("%v; %s of data", tally(s.Messages), count(s.Bytes, "byte")))
	}
	var packets clauses
	for crc := range CRCBad + 1 {
		packets.add(s.Packets[crc] > 0, "%d with ICRC %v", s.Packets[crc], crc)
	}
	b.row("packets", packets.String())
	for _, f := range s.Failures {
		b.row("failure", fmt.Sprintf("in packet %d, %s", f.Packet, f.Text))
	}
	b.notes(s.Notes)
	if s.Violations > 0 {
		b.row("protocol", count(s.Violations, "violation")+" of InfiniBand's rules")
	}
	if len(s.Problems) > 0 {
		b.row("problems", tally(s.Problems).String())
	}
	return b.String()
}
