package dissect

import "net/netip"

func (*RoCEMessage) event() {}
func (*RoCESummary) event() {}

// The types that only RoCE has.
const (
	TypeAck    Type = "ack"
	TypeNak    Type = "nak"
	TypeRNRNak Type = "rnr_nak"
	TypeCM     Type = "cm"
	TypeCNP    Type = "cnp"   // a congestion notification
	TypeOther  Type = "other" // a packet of which only the base header is understood
)

// A RoCEMessage is a message or an acknowledgement of RoCE v2. Its Origin is its
// last packet in the capture. Its opcode says which fields are in use.
type RoCEMessage struct {
	Origin
	Type  Type
	Notes []Note
	// Violations are the rules of InfiniBand's transport that it breaks, in words.
	Violations []string
	// Forward is set if it goes the same way as the first packet of its path.
	Forward bool

	Opcode    uint8  // of its last packet
	Service   string // "RC", "UC", "UD", "RD" or "XRC", or else empty
	QP        uint32 // that it goes to
	PSN       uint32 // of its first packet
	Packets   int
	CRC       CRC
	Solicited bool
	Length    uint64 // of the payload
	Data      []byte // the start of the payload, as far as it was captured

	// Each of these is nil unless a packet in the capture had it.
	Remote                *RoCERemote
	Immediate, Invalidate *uint32
	Atomic                *RoCEAtomic
	Ack                   *RoCEAck
	Datagram              *RoCEDatagram
	CM                    *RoCECM

	opens bool // it is the first of its path
}

// A RoCERemote is the memory that a Write, a Read or an atomic names.
type RoCERemote struct {
	Addr       uint64
	RKey, Size uint32
}

// A RoCEAtomic has the operands of a request, or the result in a response.
type RoCEAtomic struct {
	Data    uint64  // what is added or swapped in, or the old value
	Compare *uint64 // set for a CmpSwap
}

// A RoCEAck is the verdict in a response.
type RoCEAck struct {
	Syndrome uint8
	MSN      uint32
}

// A RoCEDatagram is what a UD packet says of its sender.
type RoCEDatagram struct{ SourceQP, QKey uint32 }

// A RoCECM is a message of the connection manager. The Data of its [RoCEMessage] is
// the program's private data.
type RoCECM struct {
	Kind string // as the specification names it, such as "REQ" or "DREP"
	// LocalID and RemoteID name the connection at the sender and at the receiver.
	LocalID, RemoteID uint32
	// From and To are the ends of a request that rdma_cm made.
	From, To netip.AddrPort
	// QP is the sender's, but in a DREQ the receiver's. PSN is the first that it expects.
	QP, PSN uint32
	Reason  uint16 // of a REJ, or the status of a SIDR_REP

	text string
}

// MaxFailures is how many a [RoCESummary] lists.
const MaxFailures = 8

// A RoCESummary is the last event of a path, which is all the RoCE v2 traffic
// between two IP addresses.
type RoCESummary struct {
	Conn int
	// Ends are the source and the destination of its first packet.
	Ends [2]netip.Addr

	Messages   map[Type]int64 // in both directions, retransmitted ones too
	Bytes      uint64         // of those Sends, Writes and Read Responses
	Packets    map[CRC]int64
	Notes      map[Note]int64
	Problems   map[Kind]int64
	Violations int64
	// Failures are the first NAKs that ended a connection, and rejections.
	Failures []RoCEFailure
}

// A RoCEFailure is a message by which a QP or a program refuses for good.
type RoCEFailure struct {
	Packet int64
	Text   string
}
