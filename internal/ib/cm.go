package ib

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

// The connection manager's messages are management datagrams (§13.4) between the
// two QPs of number 1.
const (
	ManagementQPN  QPN    = 1
	ManagementQKey uint32 = 0x80010000
	// MADLen is the size of every management datagram.
	MADLen = 256

	madHeaderLen = 24
	classCM      = 7
	methodSend   = 3

	// An rdma_cm request has its ports in its service ID and, with its addresses, at
	// the start of its private data (annex A11).
	ipServicePrefix = 0x01
	ipHeaderLen     = 36
	protoTCP        = 6
)

// A CMKind is a connection manager's message, numbered as its attribute is (§12.6).
type CMKind uint16

// The kinds.
const (
	CMRequest CMKind = iota + 0x10
	CMReceipt
	CMReject
	CMReply
	CMReadyToUse
	CMDisconnectRequest
	CMDisconnectReply
	CMResolveRequest
	CMResolveReply
	CMLoadPath
	CMLoadPathReply
)

// cmKinds has each kind's name, and where its private data starts.
var cmKinds = map[CMKind]struct {
	name    string
	private int
}{
	CMRequest: {"REQ", 140}, CMReceipt: {"MRA", 10}, CMReject: {"REJ", 84}, CMReply: {"REP", 36},
	CMReadyToUse: {"RTU", 8}, CMDisconnectRequest: {"DREQ", 12}, CMDisconnectReply: {"DREP", 8},
	CMResolveRequest: {"SIDR_REQ", 16}, CMResolveReply: {"SIDR_REP", 96}, CMLoadPath: {"LAP", 64}, CMLoadPathReply: {"APR", 84},
}

func (k CMKind) String() string { return cmKinds[k].name }

// Reasons of a CMReject (§12.6.7.2), and statuses of a CMResolveReply (§12.11.2.1).
const (
	RejectNoListener = 8
	RejectByProgram  = 28

	ResolveNoListener = 1
	ResolveRejected   = 2
)

// A CM has the chief fields of the connection manager's messages. Its kind says which
// are in use.
type CM struct {
	Kind        CMKind
	Transaction uint64
	// LocalID and RemoteID name the connection at its sender and at its receiver. A
	// CMResolveRequest and its reply have the same LocalID.
	LocalID, RemoteID uint32

	// From and To are the ends of a request that rdma_cm made.
	From, To netip.AddrPort

	// These describe the sender's QP, but the QPN of a CMDisconnectRequest is the
	// receiver's.
	Service                   Service
	QPN                       QPN
	PSN                       PSN // the first that it expects
	QKey                      uint32
	MTU                       MTU
	IRD, ORD                  uint8
	RetryCount, RNRRetryCount uint8

	Reason uint16 // of a CMReject, or the status of a CMResolveReply
	// PrivateData is the program's. Append cuts or pads it to what the kind holds.
	PrivateData []byte
}

// Append appends the management datagram.
func (m *CM) Append(b []byte) []byte {
	var mad [MADLen]byte
	be, d := binary.BigEndian, mad[madHeaderLen:]
	mad[0], mad[1], mad[2], mad[3] = 1, classCM, 2, methodSend
	be.PutUint64(mad[8:], m.Transaction)
	be.PutUint16(mad[16:], uint16(m.Kind))
	be.PutUint32(d, m.LocalID)
	private := d[cmKinds[m.Kind].private:]
	put24 := func(at int, v uint32, low uint8) { be.PutUint32(d[at:], v<<8|uint32(low)) }
	if m.hasRemoteID() {
		be.PutUint32(d[4:], m.RemoteID)
	}
	switch m.Kind {
	case CMRequest:
		put24(32, uint32(m.QPN), m.IRD)
		put24(44, uint32(m.PSN), m.RetryCount)
		d[39], d[43], d[50] = m.ORD, uint8(m.Service>>5)<<1, uint8(m.MTU)<<4|m.RNRRetryCount
		be.PutUint16(d[48:], DefaultPKey)
		be.PutUint32(d[52:], 1<<32-1) // RoCE has no LIDs
		*(*[16]byte)(d[56:]), *(*[16]byte)(d[72:]) = m.From.Addr().As16(), m.To.Addr().As16()
		private = m.putEnds(d[8:], private, protoTCP)
	case CMResolveRequest:
		be.PutUint16(d[4:], DefaultPKey)
		private = m.putEnds(d[8:], private, protoUDP)
	case CMReply:
		put24(12, uint32(m.QPN), 0)
		put24(20, uint32(m.PSN), 0)
		d[24], d[25], d[27] = m.IRD, m.ORD, m.RNRRetryCount<<5
	case CMResolveReply:
		d[4] = uint8(m.Reason)
		put24(8, uint32(m.QPN), 0)
		be.PutUint32(d[20:], m.QKey)
	case CMReject:
		be.PutUint16(d[10:], m.Reason)
	case CMDisconnectRequest:
		put24(8, uint32(m.QPN), 0)
	}
	copy(private, m.PrivateData)
	return append(b, mad[:]...)
}

func (m *CM) hasRemoteID() bool {
	return m.Kind != CMRequest && m.Kind != CMResolveRequest && m.Kind != CMResolveReply
}

// putEnds returns what is left of the private data for the program.
func (m *CM) putEnds(serviceID, private []byte, protocol uint64) []byte {
	binary.BigEndian.PutUint64(serviceID, ipServicePrefix<<24|protocol<<16|uint64(m.To.Port()))
	binary.BigEndian.PutUint16(private[2:], m.From.Port())
	if private[1] = 6 << 4; m.To.Addr().Is4() {
		private[1] = 4 << 4
	}
	from, to := m.From.Addr().AsSlice(), m.To.Addr().AsSlice()
	copy(private[20-len(from):], from)
	copy(private[ipHeaderLen-len(to):], to)
	return private[ipHeaderLen:]
}

// parseEnds undoes putEnds, if the request is rdma_cm's.
func (m *CM) parseEnds(serviceID []byte) {
	be, h := binary.BigEndian, m.PrivateData
	size := map[byte]int{4: 4, 6: 16}[h[1]>>4]
	if id := be.Uint64(serviceID); id>>24 == ipServicePrefix && size > 0 {
		from, _ := netip.AddrFromSlice(h[20-size : 20])
		to, _ := netip.AddrFromSlice(h[ipHeaderLen-size : ipHeaderLen])
		m.From, m.To, m.PrivateData = netip.AddrPortFrom(from, be.Uint16(h[2:])), netip.AddrPortFrom(to, uint16(id)), h[ipHeaderLen:]
	}
}

// ParseCM reads a management datagram. The private data is part of it.
func ParseCM(mad []byte) (m CM, err error) {
	if len(mad) != MADLen {
		return m, fmt.Errorf("a management datagram has %d bytes, not %d", len(mad), MADLen)
	}
	be, d := binary.BigEndian, mad[madHeaderLen:]
	m.Kind, m.Transaction, m.LocalID = CMKind(be.Uint16(mad[16:])), be.Uint64(mad[8:]), be.Uint32(d)
	kind, known := cmKinds[m.Kind]
	if mad[1] != classCM || !known {
		return CM{}, fmt.Errorf("a management datagram of class %#02x and attribute %#04x is not a connection manager's", mad[1], uint16(m.Kind))
	}
	m.PrivateData = d[kind.private:]
	get24 := func(at int) uint32 { return be.Uint32(d[at:]) >> 8 }
	if m.hasRemoteID() {
		m.RemoteID = be.Uint32(d[4:])
	}
	switch m.Kind {
	case CMRequest:
		m.QPN, m.IRD, m.ORD, m.Service = QPN(get24(32)), d[35], d[39], Service(d[43]>>1&3<<5)
		m.PSN, m.RetryCount, m.MTU, m.RNRRetryCount = PSN(get24(44)), d[47]&7, MTU(d[50]>>4), d[50]&7
		m.parseEnds(d[8:])
	case CMResolveRequest:
		m.parseEnds(d[8:])
	case CMReply:
		m.QPN, m.PSN, m.IRD, m.ORD, m.RNRRetryCount = QPN(get24(12)), PSN(get24(20)), d[24], d[25], d[27]>>5
	case CMResolveReply:
		m.Reason, m.QPN, m.QKey = uint16(d[4]), QPN(get24(8)), be.Uint32(d[20:])
	case CMReject:
		m.Reason = be.Uint16(d[10:])
	case CMDisconnectRequest:
		m.QPN = QPN(get24(8))
	}
	return m, nil
}
