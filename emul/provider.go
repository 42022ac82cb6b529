package emul

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/goiwarp/iwarp/verbs"
)

// A Provider is an open emulator. It implements [verbs.Provider].
type Provider struct {
	cfg     Config
	network Network
	devices []*device
	driver  *driver // nil on the portable transport
	naps    naps    // used only there

	batches freeList[batch]
	inboxes freeList[inboxBuffer]

	// closing ends when Close starts to wait for workers.
	closing   context.Context
	stop      context.CancelFunc
	workers   sync.WaitGroup // started only for an object that is still open
	closeOnce sync.Once
	closeErr  error

	mu      sync.Mutex
	objects map[*object]struct{} // nil once closed
	serial  uint64
	// undelivered counts the closed connections that may have lost data and that no
	// Shutdown has reported. lastLoss says why one of them did.
	undelivered int
	lastLoss    error
}

// Open starts an emulator. It opens no port until asked to.
func Open(cfg Config) (*Provider, error) {
	if err := cfg.settle(); err != nil {
		return nil, fmt.Errorf("open emulator: %w", err)
	}
	p := &Provider{cfg: cfg, network: cfg.Network, objects: map[*object]struct{}{}}
	if p.network == nil {
		p.network = TCP(cfg)
	}
	for _, d := range cfg.Devices {
		p.devices = append(p.devices, newDevice(p, d))
	}
	if cfg.Portable {
		p.naps.init()
	} else {
		var err error
		if p.driver, err = startDriver(); err != nil {
			return nil, fmt.Errorf("open emulator: %w", err)
		}
	}
	p.closing, p.stop = context.WithCancel(context.Background())
	return p, nil
}

// Name is "emul".
func (p *Provider) Name() string { return "emul" }

// Devices lists the devices of Config.Devices.
func (p *Provider) Devices() ([]verbs.Device, error) {
	if p.closing.Err() != nil {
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
			d.events.close()
		}
		p.stop()
		p.workers.Wait()
		if p.driver != nil {
			p.driver.close()
		}
		p.naps.close()
		p.closeErr = p.takeUndelivered()
	})
	return p.closeErr
}

func closeRank(o *object) int {
	if _, ok := o.self.(*qp); ok {
		return 0
	}
	return 1
}

// noteUndelivered keeps an error for Close.
func (p *Provider) noteUndelivered(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.undelivered++
	p.lastLoss = err
}

func (p *Provider) takeUndelivered() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.undelivered {
	case 0:
		return nil
	case 1:
		return p.lastLoss
	}
	return fmt.Errorf("%w, and likewise for %d more", p.lastLoss, p.undelivered-1)
}
