package verbs

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
)

// A Provider is an open backend: the emulator, or the host's real devices.
type Provider interface {
	// Name is "emul" or "ibv".
	Name() string
	// Devices lists the devices. The values are comparable, and equal to those
	// that endpoints return.
	Devices() ([]Device, error)
	// Resolve finds the device and route for a "host:port" address. It sends
	// nothing to the peer's listener.
	Resolve(ctx context.Context, address string, cfg ResolveConfig) (ActiveEndpoint, error)
	// Listen takes connection requests on a "host:port" address. An empty host
	// spans all devices, and port 0 picks a free port.
	Listen(address string, cfg ListenConfig) (Listener, error)
	// Close releases every object made through the provider, and leaves no
	// goroutine or descriptor. The emulator first waits for completed work to
	// reach its peers, and fails with ErrUndelivered if it has to give up.
	Close() error
}

// A Device is one port of an adapter. Objects of different devices do not mix.
type Device interface {
	Attr() DeviceAttr
	// Port tells how the port is now.
	Port() (PortAttr, error)
	// GIDs lists the entries in use of the port's address table. It and GIDFor
	// need RoCE or InfiniBand.
	GIDs() ([]GIDEntry, error)
	// GIDFor picks the entry to use with an IP address, which is one of this host's
	// or a peer's. It prefers RoCE v2, and for the zero address gives the device's
	// default. The emulator starts to listen on an address that is new to it.
	GIDFor(addr netip.Addr) (GIDEntry, error)
	AllocPD() (PD, error)
	CreateCQ(cfg CQConfig) (CQ, error)
	CreateCompChannel() (CompChannel, error)
	// NextEvent blocks until the device has an asynchronous event. Events need
	// no acknowledgement. Those of an object that has been closed are dropped.
	NextEvent(ctx context.Context) (Event, error)
}

// DeviceAttr describes a device.
type DeviceAttr struct {
	Name      string
	Port      int // from 1
	Transport Transport
	Features  Features
	Limits    Limits
}

// Limits are the largest values that a device takes. Asking for more fails at
// once with [ErrInvalid] and the limit in the message.
type Limits struct {
	MaxMessage     int64 // bytes in one work request
	MaxQueueDepth  int   // work requests in a send or receive queue
	MaxCQDepth     int
	MaxSRQDepth    int
	MaxSGE         int // elements in a scatter/gather list
	MaxReadSGE     int // the same, for a Read
	MaxInline      int // bytes sent inline
	MaxIRD         int
	MaxORD         int
	MaxConnectData int // bytes of private data
	MaxAcceptData  int
	MaxRejectData  int
}

// Transport is the protocol that a device speaks.
type Transport uint8

// The transports.
const (
	IWARP Transport = iota + 1
	RoCE
	InfiniBand
)

func (t Transport) String() string {
	return enumName("Transport", t, "", "iWARP", "RoCE", "InfiniBand")
}

// Features is a set of optional abilities. Using one that the device lacks
// fails with [errors.ErrUnsupported].
type Features uint32

// The optional features.
const (
	FeatureSRQ           Features = 1 << iota // shared receive queues
	FeatureAtomics                            // OpFetchAdd and OpCmpSwap
	FeatureMaskedAtomics                      // their masked forms
	FeatureWriteImm                           // OpWriteImm, with 32 bits of data
	FeatureImm64                              // 64 bits of immediate data
	FeatureMW                                 // type 2 memory windows
	FeatureInvalidateMR                       // a region's own key can be invalidated, not only a window's
	FeatureSendImm                            // OpSendImm, which iWARP lacks
)

// Has reports whether f includes all of want.
func (f Features) Has(want Features) bool { return f&want == want }

func (f Features) String() string {
	return flagNames(f, "srq", "atomics", "masked-atomics", "write-imm", "imm64", "mw", "invalidate-mr", "send-imm")
}

// An Event is an asynchronous event. It names the object concerned in one of
// QP, CQ and SRQ, or in none if it concerns the device.
type Event struct {
	Type EventType
	QP   QP
	CQ   CQ
	SRQ  SRQ
	Err  error // the cause, for a failure
}

// EventType says what an [Event] reports.
type EventType uint8

// The asynchronous events.
const (
	EventQPFatal        EventType = iota + 1 // the QP failed for a cause not listed here
	EventQPRequestError                      // the peer made an invalid request
	EventQPAccessError                       // the peer broke a region's protection
	EventQPLastWR                            // a QP on an SRQ has ended and takes no more receives
	EventCQError                             // the CQ overran
	EventSRQLimit                            // the SRQ fell below the limit that was set
	EventSRQError
	EventPortActive
	EventPortError
	EventDeviceFatal
	// The rest are of RoCE and InfiniBand.
	EventQPEstablished // the first packet came to a QP that cannot send yet
	EventQPDrained     // a QP in QPSendDrain has finished the sends that it had begun
	EventGIDChange
	EventLIDChange
)

func (t EventType) String() string {
	return enumName("EventType", t, "", "QP fatal", "QP request error", "QP access error", "QP last work request",
		"CQ error", "SRQ limit", "SRQ error", "port active", "port error", "device fatal",
		"QP communication established", "QP send queue drained", "GID change", "LID change")
}

func enumName[T ~uint8](kind string, v T, names ...string) string {
	if int(v) < len(names) && names[v] != "" {
		return names[v]
	}
	return fmt.Sprintf("%s(%d)", kind, uint8(v))
}

func flagNames[T ~uint8 | ~uint32](set T, names ...string) string {
	var have []string
	for i, name := range names {
		if set&(1<<i) != 0 {
			have = append(have, name)
		}
	}
	if rest := uint32(set) >> len(names) << len(names); rest != 0 {
		have = append(have, fmt.Sprintf("%#x", rest))
	}
	if have == nil {
		return "none"
	}
	return strings.Join(have, "|")
}
