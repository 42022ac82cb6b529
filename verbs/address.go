package verbs

import (
	"fmt"
	"time"
)

// QPType is the service that a QP gives. iWARP has only RC.
type QPType uint8

// The QP types.
const (
	RC QPType = iota // reliable and connected
	UC               // connected, but with no acknowledgements, Reads or atomics
	UD               // datagrams of at most one MTU, to and from any UD QP
)

func (t QPType) String() string { return enumName("QPType", t, "RC", "UC", "UD") }

// QPState is how far a QP has been set up.
type QPState uint8

// The QP states.
const (
	QPReset QPState = iota
	QPInit          // it takes receives
	QPReadyToReceive
	QPReadyToSend
	QPSendDrain // it starts no more sends
	QPSendError // a send of a UC or UD QP failed, and it still receives
	QPError     // it has ended, and flushes all work
)

func (s QPState) String() string {
	return enumName("QPState", s, "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR")
}

// A PSN is a 24-bit packet sequence number.
type PSN uint32

// A QKey is the key that a UD QP demands of datagrams.
type QKey uint32

// DefaultQKey is the key of perftest and of rdma-core's examples.
const DefaultQKey QKey = 0x11111111

// A QPAddr is all that a peer needs to reach a QP. It has a fixed size of 32
// bytes, so package encoding/binary can write and read it.
type QPAddr struct {
	GID  GID    // may be zero within an InfiniBand subnet
	Num  uint32 // the QP's number
	PSN  PSN    // of the first packet that it will send
	QKey QKey   // for UD
	LID  LID
	MTU  uint16 // of its port; 0 if it is not known
}

func (a QPAddr) String() string {
	return fmt.Sprintf("GID %v LID %#x QPN %#06x PSN %#06x", a.GID, a.LID, a.Num, a.PSN)
}

// QPParams are one side's terms for a connection by QP number. The zero value works.
type QPParams struct {
	// MTU is the path's: 256, 512, 1024, 2048 or 4096. Both sides must have the same.
	// Zero means the smaller of the two ports'.
	MTU int
	// PSN, if not zero, replaces that of the QP's own address. None means zero.
	PSN int
	Route

	// The rest is for RC only, but for Deny.

	// Timeout is how long a request waits for an answer before it is retried. It is
	// rounded up to 4.096 µs times a power of two. Zero means 67 ms, and None for ever.
	Timeout time.Duration
	// RetryCount is how often a request with no answer is retried, and RNRRetryCount
	// one that found no receive. Zero means 7, which for RNRRetryCount is for ever.
	// None means zero.
	RetryCount, RNRRetryCount int
	// RNRDelay is how long the peer should wait when it finds no receive here, up to
	// 655 ms. It is rounded up to a value that the wire has. Zero means 0.64 ms.
	RNRDelay time.Duration
	// IRD and ORD are as in ConnParams, but nothing negotiates them. Zero means the
	// device's maximum.
	IRD, ORD int
	// Deny is the remote rights that the QP refuses, whatever a region allows.
	Deny Access
}

// A Route says how packets are to be treated on their way.
type Route struct {
	ServiceLevel uint8 // up to 15
	TrafficClass uint8
	HopLimit     uint8 // 0 means 64
}

// AHConfig configures an address handle.
type AHConfig struct {
	GID GIDEntry // the address to send from; zero means the device's default
	Route
}

// An AH is an address handle: the way to one port, for datagrams. Keep it open
// until the requests that use it have completed.
type AH interface {
	Close() error
}

// Dest is where a datagram goes.
type Dest struct {
	AH   AH
	Num  uint32 // the QP's number
	QKey QKey   // 0 means that of the sending QP
}

// GRHLen is how many bytes come before a datagram's data in its receive. They hold
// its global route header or, on RoCE v2 over IPv4, its IP header in the last 20.
const GRHLen = 40

// Source is the sender of a datagram.
type Source struct {
	Num          uint32 // the QP's number
	LID          LID
	ServiceLevel uint8 // on RoCE, which has none, whatever the adapter puts there
	HasGRH       bool  // the GRHLen bytes are valid
}
