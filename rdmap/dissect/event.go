package dissect

import (
	"net/netip"
	"time"

	"github.com/goiwarp/iwarp/ddp"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

// An Event is a [*Message], a [*Problem], a [*Summary], a [*RoCEMessage] or a
// [*RoCESummary]. Its text is safe to print, whatever the capture held.
type Event interface {
	String() string
	event()
}

func (*Message) event() {}
func (*Problem) event() {}
func (*Summary) event() {}

// An Origin is a place in a capture.
type Origin struct {
	Packet  int64 // from 1, as Wireshark numbers frames
	Time    time.Time
	Elapsed time.Duration // since the capture's first packet
	// Conn numbers the iWARP connections and RoCE paths from 1. It is 0, and so
	// are the addresses, for a problem of the whole file.
	Conn     int
	Src, Dst netip.AddrPort
}

// A Type is a family of messages.
type Type string

// The types.
const (
	TypeMPARequest     Type = "mpa_request"
	TypeMPAReply       Type = "mpa_reply"
	TypeSend           Type = "send"
	TypeWrite          Type = "write"
	TypeReadRequest    Type = "read_request"
	TypeReadResponse   Type = "read_response"
	TypeImmediate      Type = "immediate"
	TypeAtomicRequest  Type = "atomic_request"
	TypeAtomicResponse Type = "atomic_response"
	TypeTerminate      Type = "terminate"
)

// opcodeTypes is indexed by rdmap.Opcode.
var opcodeTypes = [...]Type{
	TypeWrite, TypeReadRequest, TypeReadResponse, TypeSend, TypeSend, TypeSend, TypeSend,
	TypeTerminate, TypeImmediate, TypeImmediate, TypeAtomicRequest, TypeAtomicResponse,
}

// A CRC is the outcome of checking one or more FPDUs, or the ICRCs of RoCE
// packets. That of a message is the greatest among its parts.
type CRC uint8

// The outcomes.
const (
	CRCOff       CRC = iota // the connection does not use CRCs
	CRCGood                 // the CRC is right
	CRCUnchecked            // bytes are missing, or the capture does not show that CRCs are on
	CRCBad                  // the CRC is wrong
)

func (c CRC) String() string {
	return [...]string{"off", "good", "unchecked", "bad", "invalid"}[min(c, CRCBad+1)]
}

// MaxData is how much of its payload a [Message] holds.
const MaxData = 256

// A Message is an MPA Request or Reply, or an RDMAP message whose last segment
// was captured. Its Origin is the packet that completed it.
type Message struct {
	Origin
	Type  Type
	Notes []Note
	// Violations are the rules of the RFCs that it breaks, in words.
	Violations []string

	// Frame is set for a Request or Reply, and nothing after it is.
	Frame *mpa.Frame

	Opcode rdmap.Opcode
	Header ddp.Header // of its first segment in the capture
	Length uint64     // of the payload
	FPDUs  int
	CRC    CRC
	RTR    bool   // it is the ready-to-receive message that setup agreed
	Data   []byte // the start of the payload, as far as it was captured
	Body
}

// A Body is the parsed payload of a message that carries no data. At most one
// field is set, and none if the payload is malformed or was not captured.
type Body struct {
	ReadRequest    *rdmap.ReadRequest
	Immediate      *uint64
	AtomicRequest  *rdmap.AtomicRequest
	AtomicResponse *rdmap.AtomicResponse
	Terminate      *rdmap.Terminate
}

func carriesData(op rdmap.Opcode) bool {
	return op.IsSend() || op == rdmap.OpWrite || op == rdmap.OpReadResponse
}

func parseBody(op rdmap.Opcode, payload []byte) (b Body, err error) {
	switch {
	case op == rdmap.OpReadRequest:
		b.ReadRequest, err = boxed(rdmap.ParseReadRequest(payload))
	case op.IsImmediate():
		b.Immediate, err = boxed(rdmap.ParseImmediate(payload))
	case op == rdmap.OpAtomicRequest:
		b.AtomicRequest, err = boxed(rdmap.ParseAtomicRequest(payload))
	case op == rdmap.OpAtomicResponse:
		b.AtomicResponse, err = boxed(rdmap.ParseAtomicResponse(payload))
	case op == rdmap.OpTerminate:
		b.Terminate, err = boxed(rdmap.ParseTerminate(payload))
	}
	return b, err
}

func boxed[T any](v T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return &v, nil
}

// A Kind is a class of problem.
type Kind string

// What can be wrong with the traffic.
const (
	KindBadCRC     Kind = "bad_crc"
	KindBadMarker  Kind = "bad_marker"
	KindMalformed  Kind = "malformed"  // a frame, header or payload cannot be parsed
	KindIncomplete Kind = "incomplete" // a frame, FPDU or message has no end
)

// What can be wrong with the capture.
const (
	KindGap              Kind = "gap"
	KindSnapLength       Kind = "snap_length"
	KindMissingHandshake Kind = "missing_handshake"
	KindTruncatedFile    Kind = "truncated_file"
	KindDamagedFile      Kind = "damaged_file"
	KindSkippedPackets   Kind = "skipped_packets" // their link type is unknown, or their headers unusable
	KindLimit            Kind = "limit"           // following everything would take too much memory
)

// A Problem is something that is corrupt or could not be decoded.
type Problem struct {
	Origin
	Kind Kind
	Text string
}

// A Summary is the last event of a connection.
type Summary struct {
	Conn int
	// Without a Request or Reply, the Initiator is whoever was first in the capture.
	Initiator, Responder netip.AddrPort
	Request, Reply       *mpa.Frame // nil if the capture has none

	Messages   map[Type]int64 // in both directions
	Bytes      uint64         // of Sends, Writes and Read Responses
	FPDUs      map[CRC]int64
	Notes      map[Note]int64
	Problems   map[Kind]int64
	Violations int64
	// Missing counts the bytes that the capture lacks, and Skipped those that it
	// has but that are of no FPDU that could be found.
	Missing, Skipped int64

	// Endings are the Terminates, FINs and resets, in order. There are none if the
	// connection outlasted the capture.
	Endings []Ending
}

// An Ending is one side's step towards closing a connection: a Terminate, a
// reset, or else a FIN.
type Ending struct {
	Packet      int64
	ByInitiator bool
	Terminate   *rdmap.Terminate
	Reset       bool
}

// Totals describe a whole capture.
type Totals struct {
	Packets    int64
	TCPConns   int64
	Conns      int   // those that are iWARP
	Paths      int   // pairs of addresses with RoCE v2 between them
	Messages   int64 // Requests and Replies among them
	Problems   int64
	Violations int64
}
