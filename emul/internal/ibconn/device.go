// Package ibconn carries the QPs of an emulated RoCE or InfiniBand device: the packets
// of package ib, in MPA's FPDUs, over TCP.
//
// QPs that are connected by number share one stream for each pair of devices, and one
// lock for each device. A QP's number leads to a TCP port, and whoever has work dials
// it. A connection of rdma_cm keeps the stream that set it up, and the QP of an
// endpoint has a lock of its own.
//
// Whoever holds the lock does the work, and nothing blocks under it. Every method of
// [QP] needs it, but for those that come before it has one.
package ibconn

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/emul/internal/progress"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// PortMTU is that of every port.
const PortMTU = ib.MTU4096

// Config is what a device needs of emul.Config.
type Config struct {
	Host    *link.Host
	Network interface {
		Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error)
		Listen(addr netip.AddrPort) (net.Listener, error)
	}
	Fabric           verbs.Transport
	CRC, Trace       bool
	HandshakeTimeout time.Duration
	MaxHandshakes    int
	Logger           *slog.Logger
	// Dropped is told of a client that a listener drops.
	Dropped func(listener, remote netip.AddrPort, err error)
}

// A Device is the streams, listeners and QP numbers of one port.
type Device struct {
	cfg      Config
	id       uint64
	epoch    time.Time
	gids     atomic.Pointer[[]verbs.GIDEntry]
	life     context.Context
	stop     context.CancelFunc
	inboxes  link.FreeList[link.InboxBuffer]
	outboxes link.FreeList[outbox]

	// listenMu comes before mu, and is held while listeners open.
	listenMu  sync.Mutex
	addresses []netip.Addr // that each block listens on
	acceptors []*link.Acceptor

	mu        progress.Mutex
	numbers   numbers
	routes    map[routeKey]*route
	peers     map[peerKey]*stream // nil while the stream that was chosen starts
	streams   []*stream           // the shared ones, oldest first
	multicast multicast
}

// NewDevice returns a device with no GID, which listens nowhere until it has a QP to share.
func NewDevice(cfg Config) *Device {
	d := &Device{cfg: cfg, id: rand.Uint64(), epoch: time.Now(), routes: map[routeKey]*route{}, peers: map[peerKey]*stream{}}
	d.life, d.stop = context.WithCancel(context.Background())
	d.gids.Store(new([]verbs.GIDEntry))
	return d
}

// Close follows that of every QP. The host waits for the streams to finish closing.
func (d *Device) Close() {
	d.stop()
	d.listenMu.Lock()
	defer d.listenMu.Unlock()
	for _, a := range d.acceptors {
		a.Stop()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.streams) > 0 {
		d.streams[0].close()
	}
	d.multicast.close()
}

// now is never 0.
func (d *Device) now() time.Duration { return time.Since(d.epoch) + 1 }

// GIDs is the address table, which the caller must not change.
func (d *Device) GIDs() []verbs.GIDEntry { return *d.gids.Load() }

func (d *Device) has(gid verbs.GID) bool {
	return slices.ContainsFunc(d.GIDs(), func(e verbs.GIDEntry) bool { return e.GID == gid })
}

// AddGIDs appends entries of one address to the table, and listens on that address.
func (d *Device) AddGIDs(entries ...verbs.GIDEntry) error {
	d.listenMu.Lock()
	defer d.listenMu.Unlock()
	if addr := hostOf(entries[0].GID); !slices.Contains(d.addresses, addr) {
		if err := d.listenOn(addr); err != nil {
			return err
		}
	}
	table := slices.Clone(d.GIDs())
	for _, e := range entries {
		e.Index = len(table)
		table = append(table, e)
	}
	d.gids.Store(&table)
	return nil
}

// A Path is the way from a GID of this device to a peer's.
type Path struct {
	ib.GRH
	Global       bool
	ServiceLevel uint8
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// hostOf is the IP address that carries a GID's traffic. All that mean this host go
// by IPv4, which a container without IPv6 has too.
func hostOf(gid verbs.GID) netip.Addr {
	if addr := gid.Addr(); !addr.IsLoopback() && (addr.Is4() || !addr.IsLinkLocalUnicast()) {
		return addr
	}
	return loopback
}

// GIDOf is the link-local GID of the InfiniBand port of this host that has a LID.
func GIDOf(lid verbs.LID) verbs.GID {
	return verbs.GID{0xFE, 0x80, 8: 0x02, 0x69, 0x77, 0xFF, 0xFE, 0, byte(lid >> 8), byte(lid)}
}

// lidOf undoes GIDOf. Any other GID is behind a router, which has the first LID.
func lidOf(gid verbs.GID) verbs.LID {
	if lid := verbs.LID(gid[14])<<8 | verbs.LID(gid[15]); gid == GIDOf(lid) {
		return lid
	}
	return 1
}

// IsMulticast reports whether a GID names a group.
func IsMulticast(gid verbs.GID) bool { return gid.Addr().IsMulticast() }
