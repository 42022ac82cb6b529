package emulopt

import (
	"strings"
	"time"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/profile"
	"github.com/goiwarp/iwarp/verbs"
)

type config = emul.Config

// Table holds the options in the order that they are applied. The profile is
// last, because it fills in the handshake options that the others left zero.
var Table = []Option{
	custom("fabric", "iwarp|roce|ib", "the kind of adapter to be; roce and ib reach only this emulator (default iwarp)", setFabric, getFabric),
	custom("emul-address", "IP,...", "on roce and ib, this host's addresses for QPs that connect by number (default: loopback only)",
		setAddresses, getAddresses),
	custom("crc", "auto|on|off", "whether to ask for CRCs, which are on if either side asks (default auto)", setCRC, getCRC),
	toggle("markers", "ask the peer for MPA markers, which siw refuses",
		func(c *config) *bool { return &c.Markers }),
	number("mpa-revision", "1|2", "MPA revision to offer, and the highest to accept (default 2)",
		1, 2, 0, func(c *config) *int { return &c.Revision }),
	toggle("no-redial", "do not try MPA revision 1 when the peer hangs up on revision 2",
		func(c *config) *bool { return &c.NoRedial }),
	custom("rtr", "KINDS", "ready-to-receive messages to offer and accept: none, or a list of send, write and read "+
		"(default: offer read, accept any)", setRTR, getRTR),
	toggle("fixed-depths", "leave IRD and ORD to the applications, by sending 0x3FFF",
		func(c *config) *bool { return &c.FixedDepths }),
	toggle("hold-first-send", "as responder, stay silent until the first FPDU arrives, however long that takes",
		func(c *config) *bool { return &c.HoldFirstSend }),
	toggle("unaligned", "make FPDUs as long as possible and let TCP cut them anywhere, which siw cannot take with CRC on",
		func(c *config) *bool { return &c.Unaligned }),
	number("mss", "BYTES", "cap the segment size that FPDUs are fitted to (default: TCP's)",
		136, 65535, 0, func(c *config) *int { return &c.MSS }),
	toggle("portable", "use only the socket calls that every system has, as all but Linux do",
		func(c *config) *bool { return &c.Portable }),
	number("socket-buffer", "BYTES", "size of TCP's send and receive buffers (default: the system's)",
		1, 1<<30, 0, func(c *config) *int { return &c.SocketBuffer }),
	duration("handshake-timeout", "time allowed for MPA setup (default 10s)",
		0, func(c *config) *time.Duration { return &c.HandshakeTimeout }),
	number("max-handshakes", "N", "unfinished handshakes that a listener keeps (default 1024)",
		1, 1<<20, 0, func(c *config) *int { return &c.MaxHandshakes }),
	duration("keepalive", "about how long a vanished peer goes unnoticed, or none for no check (default 30s)",
		-1, func(c *config) *time.Duration { return &c.KeepAlive }),
	duration("linger", "how long a closed connection waits for a peer that takes none of its data (default 10s)",
		0, func(c *config) *time.Duration { return &c.Linger }),
	duration("recv-wait", "let a Send wait this long for its receive, which no adapter does (default 0s)",
		0, func(c *config) *time.Duration { return &c.RecvWait }),
	duration("refused-wait", "keep trying to connect for this long while nobody listens (default 0s)",
		0, func(c *config) *time.Duration { return &c.RefusedWait }),
	number("spin", "N", "empty polls that a blocking wait makes before it sleeps, or none",
		1, 1<<30, verbs.None, func(c *config) *int { return &c.Spin }),
	custom("emul-devices", "NAME=PREFIX,...", "devices to present, each with its local addresses (default emul0, with all)",
		setDevices, getDevices),
	custom("log", "warn|info|debug", "trace failures, connections too, or messages too, on standard error", setLog, getLog),
	custom("profile", "NAME", "be as limited as a real device: "+strings.Join(profile.Names(), ", "), profile.Apply, getProfile),
}

func getProfile(c *config) string {
	if c.Profile == nil {
		return ""
	}
	return c.Profile.Name
}
