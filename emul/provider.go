package emul

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/emul/internal/iwarpconn"
	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// A Provider is an open emulator. It implements [verbs.Provider].
type Provider struct {
	cfg     Config
	hooks   workHooks
	network Network
	devices []*device
	links   *link.Host
	iwarp   iwarpconn.Stack

	lastQP atomic.Uint32

	closeOnce sync.Once
	closeErr  error

	mu      sync.Mutex
	objects map[*object]struct{} // nil once closed
	serial  uint64
}

// Open starts an emulator. It opens no port until asked to.
func Open(cfg Config) (*Provider, error) {
	if err := cfg.settle(); err != nil {
		return nil, fmt.Errorf("open emulator: %w", err)
	}
	p := &Provider{cfg: cfg, hooks: collectWorkHooks(cfg.Hooks), network: cfg.Network, objects: map[*object]struct{}{}, iwarp: iwarpconn.Stack{
		HoldFirstSend: cfg.HoldFirstSend, Unaligned: cfg.Unaligned, MSS: cfg.MSS,
		HandshakeTimeout: cfg.HandshakeTimeout, RecvWait: cfg.RecvWait,
	}}
	if p.network == nil {
		p.network = TCP(cfg)
	}
	var err error
	if p.links, err = link.NewHost(p.cfg.links()); err != nil {
		return nil, fmt.Errorf("open emulator: %w", err)
	}
	for _, d := range cfg.Devices {
		p.devices = append(p.devices, newDevice(p, d))
	}
	if err = p.assignAddresses(); err != nil {
		return nil, fmt.Errorf("open emulator: %w", errors.Join(err, p.Close()))
	}
	return p, nil
}

// nextQPNum numbers a QP that only an endpoint can reach. On RoCE and InfiniBand the
// higher numbers are those that lead to a port.
func (p *Provider) nextQPNum() uint32 {
	if p.cfg.Fabric == verbs.IWARP {
		return (p.lastQP.Add(1)-1)%uint32(ib.MulticastQPN) + 1
	}
	const reserved = 2
	return (p.lastQP.Add(1)-1)%(uint32(ibconn.FirstRoutedQPN)-reserved) + reserved
}

// Name is "emul".
func (p *Provider) Name() string { return "emul" }

// Devices lists the devices of Config.Devices.
func (p *Provider) Devices() ([]verbs.Device, error) {
	if p.links.Closing.Err() != nil {
		return nil, fmt.Errorf("list devices: %w", verbs.ErrClosed)
	}
	list := make([]verbs.Device, len(p.devices))
	for i, d := range p.devices {
		list[i] = d
	}
	return list, nil
}

// deviceFor finds the device that holds a local address.
func (p *Provider) deviceFor(addr netip.Addr) *device {
	for _, d := range p.devices {
		if !d.prefix.IsValid() || d.prefix.Contains(addr.WithZone("")) {
			return d
		}
	}
	return nil
}

// Close releases every object. Sends and Writes that were posted and fit in their
// socket leave first. It waits for the peers to take them as long as they make
// progress, and for Config.Linger when they make none. If work that had completed
// may be lost, now or on a connection closed earlier, the error matches
// verbs.ErrUndelivered.
func (p *Provider) Close() error {
	p.closeOnce.Do(func() {
		p.mu.Lock()
		open := slices.Collect(maps.Keys(p.objects))
		p.objects = nil
		p.mu.Unlock()
		// Connections go first, since queued work may use regions made after them.
		// Otherwise newest first, which puts children before their parents.
		slices.SortFunc(open, func(a, b *object) int {
			return cmp.Or(cmp.Compare(closeRank(a), closeRank(b)), cmp.Compare(b.serial, a.serial))
		})
		for _, o := range open {
			_ = o.close(true) // cannot be busy
		}
		for _, d := range p.devices {
			if d.events.close(); d.fabric != nil {
				d.fabric.Close()
			}
		}
		p.closeErr = p.links.Close()
	})
	return p.closeErr
}

func closeRank(o *object) int {
	if _, ok := o.self.(*qp); ok {
		return 0
	}
	return 1
}
