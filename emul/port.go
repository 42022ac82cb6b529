package emul

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	// MaxGIDs is the size of a GID table, of which [verbs.Device.GIDs] lists the part in use.
	MaxGIDs = 128
	// nominalGbps is that of four lanes of EDR. The real speed is TCP's.
	nominalGbps = 100
)

func (d *device) openFabric() {
	p, network := d.p, d.p.network
	if n, ok := network.(interface{ ByNumber() Network }); ok { // that of emultest's faults
		network = n.ByNumber()
	}
	d.fabric = ibconn.NewDevice(ibconn.Config{
		Host: p.links, Network: network, Fabric: p.cfg.Fabric, CRC: p.cfg.CRC == CRCOn, Trace: p.cfg.tracing(),
		HandshakeTimeout: p.cfg.HandshakeTimeout, MaxHandshakes: p.cfg.MaxHandshakes, Logger: p.cfg.Logger, Dropped: p.dropped,
	})
	if p.cfg.Fabric == verbs.InfiniBand {
		d.lid = verbs.LID(len(p.devices) + 1)
	}
}

// assignAddresses gives each device its first GIDs.
func (p *Provider) assignAddresses() error {
	own := map[*device][]netip.Addr{}
	for _, addr := range p.cfg.Addresses {
		addr = addr.Unmap()
		d := p.deviceFor(addr)
		if d == nil {
			return fmt.Errorf("%w: no device has the address %v", syscall.ENODEV, addr)
		}
		if err := p.checkLocal(addr); err != nil {
			return err
		}
		own[d] = append(own[d], addr)
	}
	for _, d := range p.devices {
		if d.fabric == nil {
			continue
		}
		for _, addr := range d.firstAddresses(own[d]) {
			if err := d.addGIDs(addr); err != nil {
				return err
			}
		}
	}
	return nil
}

// firstAddresses orders a table so that the indices in runbooks work. Linux has an IPv6
// address in entries 0 and 1, and an IPv4 one in 2 and 3.
func (d *device) firstAddresses(own []netip.Addr) []netip.Addr {
	loopback := []netip.Addr{netip.IPv6Loopback(), loopback4}
	switch {
	case d.lid != 0:
		return append(own, ibconn.GIDOf(d.lid).Addr())
	case len(own) == 0:
		return loopback
	}
	first := []netip.Addr{own[max(slices.IndexFunc(own, netip.Addr.Is6), 0)], own[max(slices.IndexFunc(own, netip.Addr.Is4), 0)]}
	for _, addr := range append(own, loopback...) {
		if !slices.Contains(first, addr) {
			first = append(first, addr)
		}
	}
	return first
}

// checkLocal refuses an address that cannot be a GID of this host.
func (p *Provider) checkLocal(addr netip.Addr) error {
	switch {
	case !addr.IsGlobalUnicast() && !addr.IsLoopback():
		return check.Invalid("%v cannot be a GID of the emulator: it must be a global or private address", addr)
	case p.onHostNetwork() && !addr.IsLoopback() && interfaceOf(addr) == nil:
		return fmt.Errorf("%v is not an address of this host: %w", addr, syscall.EADDRNOTAVAIL)
	}
	return nil
}

// interfaceOf finds the network interface that has an address.
func interfaceOf(addr netip.Addr) *net.Interface {
	interfaces, _ := net.Interfaces() // without them, none has it
	for _, in := range interfaces {
		addrs, _ := in.Addrs()
		if addr.IsLoopback() && in.Flags&net.FlagLoopback != 0 || slices.ContainsFunc(addrs, func(a net.Addr) bool {
			ip, ok := a.(*net.IPNet)
			return ok && ip.IP.Equal(addr.AsSlice())
		}) {
			return &in
		}
	}
	return nil
}

// addGIDs appends the entries of an address to the table.
func (d *device) addGIDs(addr netip.Addr) error {
	e := verbs.GIDEntry{GID: addr.As16(), Type: verbs.GIDInfiniBand}
	if d.lid != 0 {
		return d.fabric.AddGIDs(e)
	}
	if in := interfaceOf(addr); in != nil {
		e.Interface = in.Name
	}
	v2 := e
	e.Type, v2.Type = verbs.GIDRoCEv1, verbs.GIDRoCEv2
	return d.fabric.AddGIDs(e, v2)
}

// gidOf gives the entry of a local address, which it adds if need be.
func (d *device) gidOf(addr netip.Addr) (verbs.GIDEntry, error) {
	if d.lid != 0 && addr.IsLoopback() {
		addr = ibconn.GIDOf(d.lid).Addr()
	}
	d.gidMu.Lock()
	defer d.gidMu.Unlock()
	table := d.fabric.GIDs()
	if e, ok := check.PickGID(table, addr.As16()); ok {
		return e, nil
	}
	if len(table) >= MaxGIDs {
		return verbs.GIDEntry{}, fmt.Errorf("%w: the table's %d entries are in use", syscall.ENOSPC, MaxGIDs)
	}
	if err := d.p.checkLocal(addr); err != nil {
		return verbs.GIDEntry{}, err
	}
	if err := d.addGIDs(addr); err != nil {
		return verbs.GIDEntry{}, err
	}
	e, _ := check.PickGID(d.fabric.GIDs(), addr.As16())
	return e, nil
}

// learn gives the device a GID for an address that rdma_cm uses. The connection has a
// stream of its own, and works without.
func (d *device) learn(addr netip.Addr) {
	if d.fabric == nil || !addr.IsGlobalUnicast() {
		return
	}
	if _, err := d.gidOf(addr); err != nil {
		d.p.cfg.Logger.Warn("no GID for an address", "device", d.attr.Name, "address", addr, "err", err)
	}
}

func (d *device) Port() (verbs.PortAttr, error) {
	if d.p.links.Closing.Err() != nil {
		return verbs.PortAttr{}, fmt.Errorf("query port: %w", verbs.ErrClosed)
	}
	port := d.portAttr()
	if d.failed() != nil {
		port.State = verbs.PortDown
	}
	return port, nil
}

func (d *device) portAttr() verbs.PortAttr {
	port := verbs.PortAttr{State: verbs.PortActive, LinkLayer: verbs.LinkEthernet, MTU: ibconn.PortMTU.Bytes(), LID: d.lid, Gbps: nominalGbps}
	if d.lid != 0 {
		port.LinkLayer = verbs.LinkInfiniBand
	}
	return port
}

func (d *device) usableFabric(what string) error {
	if d.p.links.Closing.Err() != nil {
		return verbs.ErrClosed
	}
	return check.Fabric(&d.attr, what)
}

func (d *device) GIDs() ([]verbs.GIDEntry, error) {
	if err := d.usableFabric("a GID table"); err != nil {
		return nil, fmt.Errorf("list GIDs: %w", err)
	}
	return slices.Clone(d.fabric.GIDs()), nil
}

func (d *device) GIDFor(addr netip.Addr) (e verbs.GIDEntry, err error) {
	addr = addr.Unmap()
	switch err = d.usableFabric("a GID table"); {
	case err != nil:
	case !addr.IsValid() || addr.IsUnspecified():
		return d.source(e)
	default:
		e, err = d.gidToward(addr)
	}
	if err != nil {
		return e, fmt.Errorf("find the GID for %v: %w", addr, err)
	}
	return e, nil
}

func (d *device) gidToward(addr netip.Addr) (verbs.GIDEntry, error) {
	if e, ok := check.PickGID(d.fabric.GIDs(), addr.As16()); ok {
		return e, nil
	}
	const anyPort = 9
	local, err := d.p.route(netip.Addr{}, netip.AddrPortFrom(addr, anyPort))
	if err == nil && !local.IsLoopback() && d.p.deviceFor(local) != d {
		err = check.Invalid("the route from %v does not use device %s", local, d.attr.Name)
	}
	if err != nil {
		return verbs.GIDEntry{}, err
	}
	return d.gidOf(local)
}

// source checks the entry that a config names, or gives the default for a zero one.
func (d *device) source(want verbs.GIDEntry) (verbs.GIDEntry, error) {
	table := d.fabric.GIDs()
	if want == (verbs.GIDEntry{}) {
		e, _ := check.PickGID(table, verbs.GID{})
		return e, nil
	}
	e, err := d.gidAt(want.Index)
	if err == nil && cmp.Or(want.GID, e.GID) != e.GID {
		err = check.Invalid("entry %d of the GID table is %v, not %v", e.Index, e.GID, want.GID)
	}
	return e, err
}

func (d *device) gidAt(index int) (verbs.GIDEntry, error) {
	table := d.fabric.GIDs()
	if index < 0 || index >= len(table) {
		return verbs.GIDEntry{}, check.Invalid("the GID index is %d, but the table has entries 0 to %d", index, len(table)-1)
	}
	return table[index], nil
}
