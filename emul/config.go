package emul

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/goiwarp/iwarp/verbs"
)

// Config configures the emulator. The zero value works with siw, and follows
// what is known of Chelsio and Intel adapters.
type Config struct {
	// Fabric is the kind of adapter to be: verbs.IWARP, verbs.RoCE or verbs.InfiniBand.
	// Zero means that of the Profile, or else iWARP. The last two reach only this
	// emulator, and of the MPA options below they use only CRC.
	Fabric verbs.Transport
	// Addresses are local IP addresses by which other hosts can reach QPs that are
	// connected by number. They come first in the GID table. Without them a device has
	// only loopback, and the addresses that the program binds or resolves.
	Addresses []netip.Addr

	// CRC says whether to ask for CRCs. They are on if either side asks.
	CRC CRCMode
	// Markers asks the peer to put markers in what it sends. They are always
	// sent to a peer that asks. siw refuses such a connection.
	Markers bool
	// Revision is the MPA revision to offer, and the highest to accept: 1 or 2.
	// Zero means 2.
	Revision int
	// NoRedial stops a Connect from trying revision 1 when the peer hangs up on a
	// revision 2 Request (RFC 6581 §10).
	NoRedial bool
	// RTR is the set of ready-to-receive messages to offer and accept. Zero
	// offers RTRRead and accepts any.
	RTR RTR
	// FixedDepths sends 0x3FFF as IRD and ORD, which leaves them to the
	// applications (RFC 6581 §9.1).
	FixedDepths bool
	// HoldFirstSend keeps a responder silent until the first FPDU arrives, as
	// RFC 5044 §7.1.2 requires. By default it waits only 100 ms, because stock siw
	// clients send no RTR.
	HoldFirstSend bool
	// Unaligned makes FPDUs as long as they can be, whatever the MSS, and lets TCP
	// cut them anywhere. With CRC on, siw cannot take this.
	Unaligned bool
	// MSS, if not zero, caps the segment size that FPDUs are fitted to.
	MSS int

	// Portable uses only the socket calls that every system has, as all but Linux do.
	Portable bool
	// Network, if set, carries the connections in place of TCP. Each then has a
	// goroutine that reads and one that writes, which is slower.
	Network Network
	// SocketBuffer, if not zero, is the size of TCP's send and receive buffers.
	SocketBuffer int
	// HandshakeTimeout bounds MPA setup. Zero means 10 s.
	HandshakeTimeout time.Duration
	// MaxHandshakes is how many peers a listener lets take their time over a
	// Request; one more drops the oldest. Zero means 1024.
	MaxHandshakes int
	// KeepAlive is about how long a vanished peer goes unnoticed. Zero means
	// 30 s, and a negative value for ever.
	KeepAlive time.Duration
	// Linger is how long a connection that has been closed waits for a peer that
	// takes none of its data. Zero means DefaultLinger.
	Linger time.Duration
	// RecvWait, if not zero, lets a Send wait this long for its receive to be
	// posted. No adapter does.
	RecvWait time.Duration
	// RefusedWait, if not zero, lets a Connect keep trying this long while nobody
	// listens.
	RefusedWait time.Duration
	// Spin is how many empty polls CQ.Wait makes before it parks. Zero means
	// a default, and verbs.None none.
	Spin int

	// Devices are the devices to present. Nil means one, "emul0", that has every
	// address.
	Devices []DeviceConfig
	// Profile, if set, makes the devices as limited as some real one.
	Profile *Profile

	// Logger, if set, traces connections at Info level, their failures at Warn,
	// and messages at Debug.
	Logger *slog.Logger
	// Hooks let captures, faults and misuse checks attach. They run in order.
	Hooks []Hooks
}

// DefaultLinger is what a zero Config.Linger stands for.
const DefaultLinger = 10 * time.Second

// CRCMode says whether to ask for CRCs.
type CRCMode uint8

const (
	// CRCAuto asks for CRCs (RFC 5044 §4.4), unless a device profile says otherwise.
	CRCAuto CRCMode = iota
	// CRCOn always asks.
	CRCOn
	// CRCOff never asks.
	CRCOff
)

// RTR is a set of ready-to-receive message kinds (RFC 6581 §9.2).
type RTR uint8

// The RTR kinds. NoRTR stands alone: it offers the client-server model, and as a
// responder accepts any kind.
const (
	RTRSend RTR = 1 << iota
	RTRWrite
	RTRRead
	NoRTR
)

// A Network carries connections in place of TCP: in memory, through TLS, or
// with faults. The addresses of its connections and listeners must print as
// "ip:port".
//
// A connection should have CloseWrite, without which nothing shows that its last
// bytes have arrived. Two more methods let the emulator tell a slow peer from a
// dead one: NetConn() net.Conn, which gives the TCP connection underneath, and
// Undelivered() int, which gives the bytes that it still holds for the peer.
type Network interface {
	// Dial connects to remote. The address and port of local may each be zero.
	Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error)
	// Listen listens on addr, whose address may be zero and whose port may be 0.
	Listen(addr netip.AddrPort) (net.Listener, error)
}

// DeviceConfig describes one emulated device.
type DeviceConfig struct {
	Name string
	// Prefix holds the local addresses that belong to the device; the zero value
	// holds all. The first device that holds an address has it.
	Prefix netip.Prefix
}

// A Profile is what a kind of device allows and how it behaves at setup.
type Profile struct {
	Name      string
	Transport verbs.Transport // the fabric, unless Config.Fabric is set
	Features  verbs.Features
	Limits    verbs.Limits
	// LaxReadSink lets the sink of a Read do without RemoteWrite.
	LaxReadSink bool
	// RequireRTR resets a peer whose revision 2 Request offers no RTR.
	RequireRTR bool
	// RefuseMarkers refuses a peer that asks for markers.
	RefuseMarkers bool
}

// DefaultProfile returns the emulator's own profile, which has every feature.
func DefaultProfile() Profile {
	return Profile{
		Name:      "emul",
		Transport: verbs.IWARP,
		Features: verbs.FeatureSRQ | verbs.FeatureAtomics | verbs.FeatureMaskedAtomics | verbs.FeatureWriteImm |
			verbs.FeatureImm64 | verbs.FeatureMW | verbs.FeatureInvalidateMR,
		Limits: verbs.Limits{
			MaxMessage:    1 << 31,
			MaxQueueDepth: 1 << 15,
			MaxCQDepth:    1 << 22,
			MaxSRQDepth:   1 << 18,
			MaxSGE:        16,
			MaxReadSGE:    1,
			MaxInline:     512,
			MaxIRD:        128,
			MaxORD:        128,
			// siw's private data field, enhanced word included, wraps at 256 bytes.
			MaxConnectData: 251,
			MaxAcceptData:  251,
			MaxRejectData:  251,
		},
	}
}
