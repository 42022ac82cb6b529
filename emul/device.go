package emul

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/emul/internal/memory"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

type device struct {
	p      *Provider
	attr   verbs.DeviceAttr
	prefix netip.Prefix
	fabric *ibconn.Device // nil on iWARP
	lid    verbs.LID      // 0 but on InfiniBand
	keys   memory.Table
	events mailbox[verbs.Event]

	gidMu sync.Mutex // so that an address is added once

	mu      sync.Mutex
	qps     map[*qp]struct{}
	past    Counters // of the QPs that have been closed
	failure error
}

func newDevice(p *Provider, cfg DeviceConfig) *device {
	profile := p.cfg.Profile
	d := &device{
		p: p, prefix: cfg.Prefix, qps: map[*qp]struct{}{},
		attr: verbs.DeviceAttr{
			Name: cfg.Name, Port: 1, Transport: profile.Transport, Features: profile.Features, Limits: profile.Limits,
		},
	}
	d.keys.InvalidateRegions = profile.Features.Has(verbs.FeatureInvalidateMR)
	d.events.init()
	if p.cfg.Fabric != verbs.IWARP {
		d.openFabric()
	}
	return d
}

func (d *device) Attr() verbs.DeviceAttr { return d.attr }

func (d *device) NextEvent(ctx context.Context) (verbs.Event, error) {
	ev, err := d.events.next(ctx)
	if err != nil {
		return ev, fmt.Errorf("wait for an event: %w", err)
	}
	return ev, nil
}

func (d *device) raise(ev verbs.Event, about *object) {
	for i := range d.p.cfg.Hooks {
		if event := d.p.cfg.Hooks[i].Event; event != nil && event(d, ev) {
			return
		}
	}
	d.events.put(ev, about)
}

// adopt is Provider.adopt for an object of this device.
func (d *device) adopt(o *object, kind string, self resource, parents ...*object) error {
	if err := d.p.adopt(o, kind, self, parents...); err != nil {
		return err
	}
	if failure := d.failed(); failure != nil {
		_ = o.close(false) // nothing uses it yet
		return fmt.Errorf("create %s: %w", kind, failure)
	}
	return nil
}

func (d *device) failed() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failure
}

func (d *device) device() *device { return d }

func (d *device) liveQPs() []*qp {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.qps))
}

// A member is an object of a device.
type member struct {
	object
	dev *device
}

func (m *member) device() *device { return m.dev }

// own checks that an argument is one of this device's objects.
func own[T interface{ device() *device }](d *device, name string, arg any) (T, error) {
	v, ok := arg.(T)
	switch {
	case arg == nil:
		return v, check.Invalid("%s is nil", name)
	case !ok:
		return v, check.Invalid("%s does not belong to the emulator", name)
	case d != nil && v.device() != d:
		return v, check.Invalid("%s belongs to another device than %s", name, d.attr.Name)
	}
	return v, nil
}

// ownDevice checks the optional Device of a config.
func (p *Provider) ownDevice(arg verbs.Device) (*device, error) {
	d, ok := arg.(*device)
	if arg != nil && (!ok || d.p != p) {
		return nil, check.Invalid("Device belongs to another provider")
	}
	return d, nil
}
