package capture

import (
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
)

// A manager is what the connection manager's messages need to know of a stream that
// belongs to one rdma_cm connection.
type manager struct {
	serial       uint32 // of the stream in the capture
	requested    bool
	datagrams    bool // the request only asks for the number of a UD QP
	qps          [2]ib.QPN
	confirms     bool // the initiator sends its own ready-to-use
	connected    bool
	disconnected [2]bool // that side's request awaits its reply
}

func (m *manager) id(of side) uint32 { return m.serial<<1 | uint32(of) }

// setup records what a Request or Reply stands for.
func (s *fabricStream) setup(from side, f *mpa.Frame) {
	m := &s.manager
	setup, rest, err := ib.ParseSetup(f.PrivateData)
	if err != nil || f.Reply != m.requested || !f.Reply && setup.Purpose != ib.Connect {
		return
	}
	cm := ib.CM{
		From: s.ends[from], To: s.ends[from.peer()], PrivateData: rest,
		Service: setup.Service, QPN: setup.QPN, PSN: setup.PSN, QKey: setup.QKey, MTU: setup.MTU,
		IRD: setup.IRD, ORD: setup.ORD, RetryCount: setup.RetryCount, RNRRetryCount: setup.RNRRetryCount,
	}
	m.qps[from] = setup.QPN
	if !f.Reply {
		m.requested, m.datagrams, m.confirms = true, setup.Service == ib.UD, setup.Confirms
	}
	var comment string
	reason, status := uint16(ib.RejectByProgram), uint16(ib.ResolveRejected)
	if setup.Purpose == ib.Mismatch || setup.Purpose == ib.Declined {
		cm.PrivateData, comment, reason, status = nil, quote(rest), ib.RejectNoListener, ib.ResolveNoListener
	}
	switch {
	case !f.Reply && m.datagrams:
		cm.Kind = ib.CMResolveRequest
	case !f.Reply:
		cm.Kind = ib.CMRequest
	case m.datagrams && f.Reject:
		cm.Kind, cm.Reason = ib.CMResolveReply, status
	case m.datagrams:
		cm.Kind = ib.CMResolveReply
	case f.Reject:
		cm.Kind, cm.Reason = ib.CMReject, reason
	default:
		cm.Kind, m.connected = ib.CMReply, true
	}
	s.manage(from, cm, comment)
	if cm.Kind == ib.CMReply && !m.confirms {
		// TCP makes a third step needless, so nothing on the stream stands for it.
		s.manage(from.peer(), ib.CM{Kind: ib.CMReadyToUse}, "")
	}
}

// disconnect records a side's disconnect request, or its answer to the other's.
func (s *fabricStream) disconnect(from side, comment string) {
	if m := &s.manager; m.connected {
		m.connected, m.disconnected[from] = false, true
		s.manage(from, ib.CM{Kind: ib.CMDisconnectRequest, QPN: m.qps[from.peer()]}, comment)
	} else if m.disconnected[from.peer()] {
		m.disconnected[from.peer()] = false
		s.manage(from, ib.CM{Kind: ib.CMDisconnectReply}, comment)
	}
}

func (s *fabricStream) manage(from side, cm ib.CM, comment string) {
	m, w := &s.manager, s.w
	cm.Transaction, cm.LocalID, cm.RemoteID = uint64(m.serial), m.id(from), m.id(from.peer())
	if m.datagrams {
		cm.LocalID = m.id(initiatorSide)
	}
	p := ib.Packet{
		Opcode: ib.UD.Op(ib.SendOnly), DestQP: ib.ManagementQPN, SourceQP: ib.ManagementQPN, QKey: ib.ManagementQKey,
		PSN: w.managementPSN, Payload: cm.Append(nil),
	}
	w.managementPSN = w.managementPSN.Add(1)
	s.write(from, ib.GRH{}, ib.ManagementQPN, &p, false, comment)
}
