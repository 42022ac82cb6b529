package verbs

import (
	"context"
	"net/netip"
)

// None asks for zero in a field where 0 means a default.
const None = -1

// ResolveConfig configures an outgoing connection.
type ResolveConfig struct {
	Source netip.AddrPort // the local address and port; either may be zero
	Device Device         // if set, the route must use this device
	TOS    uint8          // IP type of service or traffic class
}

// ListenConfig configures a listener.
type ListenConfig struct {
	Backlog int    // requests that may wait for Next; 0 means 128
	Device  Device // if set, requests on other devices are refused
	TOS     uint8
}

// A Listener takes connection requests.
type Listener interface {
	Addr() netip.AddrPort
	// Next blocks until a peer asks to connect. A peer that fails before then is
	// dropped and is no error here.
	Next(ctx context.Context) (PassiveEndpoint, error)
	// Close stops listening. Endpoints that Next has returned live on.
	Close() error
}

// An Endpoint is one end of a connection, made or still to be made.
type Endpoint interface {
	Device() Device
	// LocalAddr may have port 0 until the connection is made.
	LocalAddr() netip.AddrPort
	RemoteAddr() netip.AddrPort
	// CreateQP makes the endpoint's one QP, before Connect or Accept.
	CreateQP(pd PD, cfg QPConfig) (QP, error)
	// Info gives what was negotiated, once Connect or Accept has succeeded.
	Info() ConnInfo
	// Disconnect closes the connection in good order, without waiting for the
	// peer. What has completed is still delivered, and the rest is flushed. On a
	// connection that has ended it does nothing.
	Disconnect() error
	// Shutdown is Disconnect, and then waits until the Sends and Writes that have
	// completed are known to have reached the peer. If they may not have, the
	// error matches ErrUndelivered. The emulator waits as long as the peer makes
	// progress. A real device answers for its own completions: an adapter gives
	// one when the peer has acknowledged the data, but Linux siw already when TCP
	// has it.
	Shutdown(ctx context.Context) error
	// Done is closed when the connection has ended, for any reason.
	Done() <-chan struct{}
	// Err is nil until Done is closed, and then says why: ErrDisconnected after
	// an orderly close by either side.
	Err() error
	// Close disconnects, and closes the endpoint and its QP. A request that was
	// not answered is rejected.
	Close() error
}

// An ActiveEndpoint is the end that asks to connect.
type ActiveEndpoint interface {
	Endpoint
	// Connect returns once the peer has accepted. A refusal by its application
	// is a [*RejectError]. Parameters that are refused at once, with ErrInvalid,
	// leave the endpoint usable; any other failure ends it and flushes its QP.
	Connect(ctx context.Context, params ConnParams) (Peer, error)
}

// A PassiveEndpoint is a connection request, to accept or reject.
type PassiveEndpoint interface {
	Endpoint
	// Peer is what the request said.
	Peer() Peer
	// Accept answers the request. It does not wait for the peer. Work can be
	// posted at once, and starts when the transport allows.
	Accept(params ConnParams) error
	// Reject refuses the request and ends the endpoint.
	Reject(privateData []byte) error
}

// ConnParams are one side's terms for a connection.
type ConnParams struct {
	PrivateData []byte
	// IRD is how many of the peer's Reads and atomics may be in progress here,
	// and ORD how many of ours at the peer. Zero means the device's maximum in
	// Connect, and what the request asks for in Accept. None means zero. An adapter
	// that shares one pool of IRD among its QPs, as Chelsio's do, has one QP's
	// share as Connect's default. Endpoint.Info gives the outcome.
	IRD, ORD int
	// RetryCount and RNRRetryCount apply to RoCE and InfiniBand, up to 7. iWARP
	// has no retries and ignores them. Zero means 7 and no RNR retry, so that a
	// missing receive is fatal on every transport. None means zero. RetryCount
	// is Connect's to give, for both ends; RNRRetryCount governs the peer's Sends.
	RetryCount, RNRRetryCount int
}

// Peer is what the other side said during setup.
type Peer struct {
	// PrivateData may have trailing zeros on RoCE and InfiniBand.
	PrivateData []byte
	// IRD and ORD are the peer's own depths, or None if it gave none.
	IRD, ORD int
}

// ConnInfo is what a connection agreed on.
type ConnInfo struct {
	IRD, ORD int // this side's
	// MPA is known only on the emulator; elsewhere it is zero.
	MPA MPAInfo
}

// MPAInfo is the outcome of MPA setup (RFC 5044 §7.1, RFC 6581 §9).
type MPAInfo struct {
	Revision    int
	CRC         bool
	SendMarkers bool
	RecvMarkers bool
	RTR         string // "send", "write", "read", or empty for none
}
