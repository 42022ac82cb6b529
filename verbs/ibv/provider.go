//go:build ibverbs

package ibv

// #cgo LDFLAGS: -libverbs -lrdmacm
// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unsafe"

	"github.com/goiwarp/iwarp/verbs"
)

// Config configures the backend. It has no settings: the devices bring their own.
type Config struct{}

type provider struct {
	cm    *manager
	tasks sync.WaitGroup // goroutines that end connections

	closing  sync.Mutex // held throughout Close
	creating sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	live    map[*object]struct{}
	created uint64

	scanning sync.Mutex
	devices  []*device
	lists    []**C.struct_ibv_context // each keeps its contexts open
}

// Open opens the host's RDMA devices. It fails, and says why, if there is none
// that can be used.
func Open(Config) (verbs.Provider, error) {
	p := &provider{live: map[*object]struct{}{}}
	devices, err := p.scan()
	if err == nil && len(devices) == 0 {
		err = errNoDevice
	}
	if err == nil {
		p.cm, err = newManager()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the RDMA devices: %w", diagnoseOpen(err)), p.Close())
	}
	return p, nil
}

func (p *provider) Name() string { return "ibv" }

func (p *provider) Devices() ([]verbs.Device, error) {
	devices, err := p.scan()
	if err != nil {
		return nil, fmt.Errorf("list devices: %w", err)
	}
	list := make([]verbs.Device, len(devices))
	for i, d := range devices {
		list[i] = d
	}
	return list, nil
}

// scan returns the devices that are present, and adopts those that are new.
func (p *provider) scan() ([]*device, error) {
	if err := p.enter(); err != nil {
		return nil, err
	}
	defer p.creating.Done()
	p.scanning.Lock()
	defer p.scanning.Unlock()

	var n C.int
	list, err := C.rdma_get_devices(&n)
	if list == nil {
		return nil, fmt.Errorf("%w (%w)", errNoDevice, failure("rdma_get_devices", err))
	}
	known := len(p.devices)
	defer func() {
		if len(p.devices) > known {
			p.lists = append(p.lists, list)
		} else {
			C.rdma_free_devices(list)
		}
	}()
	var present []*device
	for _, context := range unsafe.Slice(list, n) {
		if !slices.ContainsFunc(p.devices, func(d *device) bool { return d.adapter.c == context }) {
			ports, err := openPorts(p, context)
			if err != nil {
				return nil, err
			}
			p.devices = append(p.devices, ports...)
		}
		for _, d := range p.devices {
			if d.adapter.c == context {
				present = append(present, d)
			}
		}
	}
	return present, nil
}

// deviceOf returns the device that rdma_cm has bound an ID to.
func (p *provider) deviceOf(id *C.struct_rdma_cm_id) (*device, error) {
	match := func(d *device) bool { return d.adapter.c == id.verbs && d.attr.Port == max(int(id.port_num), 1) }
	p.scanning.Lock()
	devices := p.devices
	p.scanning.Unlock()
	if !slices.ContainsFunc(devices, match) {
		var err error
		if devices, err = p.scan(); err != nil {
			return nil, err
		}
	}
	if i := slices.IndexFunc(devices, match); i >= 0 {
		return devices[i], nil
	}
	return nil, errNoDevice
}

func (p *provider) Close() error {
	p.closing.Lock()
	defer p.closing.Unlock()
	p.mu.Lock()
	again := p.closed
	p.closed = true
	p.mu.Unlock()
	if again {
		return nil
	}
	p.creating.Wait()

	p.mu.Lock()
	objects := slices.SortedFunc(maps.Keys(p.live), func(a, b *object) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(b.serial, a.serial))
	})
	p.mu.Unlock()
	var errs []error
	for _, o := range objects {
		errs = append(errs, o.self.Close())
	}
	if p.cm != nil {
		p.cm.close()
	}
	for _, d := range p.devices {
		d.close()
	}
	p.tasks.Wait()
	for _, list := range p.lists {
		C.rdma_free_devices(list)
	}
	return errors.Join(errs...)
}
