package emul

import (
	"fmt"
	"slices"

	"github.com/goiwarp/iwarp/emul/internal/ibconn"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/verbs"
)

// AHAttr is the way to a port, as in struct ibv_ah_attr.
type AHAttr struct {
	LID          verbs.LID
	ServiceLevel uint8
	// Global says that the fields below count. RoCE needs it.
	Global       bool
	GID          verbs.GID
	GIDIndex     int // of the source
	FlowLabel    uint32
	TrafficClass uint8
	HopLimit     uint8
}

type ah struct {
	member
	pd   *pd
	path ibconn.Path
}

func (*ah) release(bool) {}

// pathOf checks attr. A port that does not exist is no error here, as on hardware.
func (d *device) pathOf(attr *AHAttr) (ibconn.Path, error) {
	path := ibconn.Path{Global: attr.Global, ServiceLevel: attr.ServiceLevel & 0x0F}
	if !attr.Global {
		if d.lid == 0 {
			return path, check.Invalid("RoCE needs a global route with a GID (is_global, or a GID index such as -g 0 or -x 3)")
		}
		path.Source, path.Dest = ibconn.GIDOf(d.lid), ibconn.GIDOf(attr.LID)
		return path, nil
	}
	source, err := d.gidAt(attr.GIDIndex)
	if err == nil && attr.GID == (verbs.GID{}) {
		err = check.Invalid("the route is global, but its GID is zero")
	}
	path.GRH = ib.GRH{
		Source: source.GID, Dest: attr.GID, UDP: source.Type == verbs.GIDRoCEv2,
		FlowLabel: attr.FlowLabel, TrafficClass: attr.TrafficClass, HopLimit: attr.HopLimit,
	}
	return path, err
}

// routeTo gives the attributes for reaching peer from source, for a route that
// package check has settled.
func (d *device) routeTo(source verbs.GIDEntry, peer verbs.QPAddr, r verbs.Route) AHAttr {
	local := peer.GID == verbs.GID{} || d.lid != 0 && peer.GID == ibconn.GIDOf(peer.LID)
	return AHAttr{
		LID: peer.LID, ServiceLevel: r.ServiceLevel, Global: !local,
		GID: peer.GID, GIDIndex: source.Index, TrafficClass: r.TrafficClass, HopLimit: r.HopLimit,
	}
}

// NewAH is ibv_create_ah.
func NewAH(domain verbs.PD, attr AHAttr) (verbs.AH, error) {
	p, err := own[*pd](nil, "the PD", domain)
	if err != nil {
		return nil, fmt.Errorf("create AH: %w", err)
	}
	return p.newAH(func() (AHAttr, error) { return attr, nil })
}

func (p *pd) newAH(route func() (AHAttr, error)) (verbs.AH, error) {
	h := &ah{member: member{dev: p.dev}, pd: p}
	var attr AHAttr
	err := check.Fabric(&p.dev.attr, "an address handle")
	if err == nil {
		attr, err = route()
	}
	if err == nil {
		h.path, err = p.dev.pathOf(&attr)
	}
	if err != nil {
		return nil, fmt.Errorf("create AH: %w", err)
	}
	if err := p.dev.adopt(&h.object, "AH", h, &p.object); err != nil {
		return nil, err
	}
	return h, nil
}

func (p *pd) CreateAH(peer verbs.QPAddr, cfg verbs.AHConfig) (verbs.AH, error) {
	return p.newAH(func() (AHAttr, error) {
		port := p.dev.portAttr()
		source, err := p.dev.source(cfg.GID)
		if err == nil {
			err = check.Route(&port, &peer, &cfg.Route)
		}
		return p.dev.routeTo(source, peer, cfg.Route), err
	})
}

func (p *pd) CreateAHFrom(wc *verbs.Completion, grh []byte) (verbs.AH, error) {
	return p.newAH(func() (AHAttr, error) {
		if err := check.Datagram(wc, grh); err != nil {
			return AHAttr{}, err
		}
		return ReplyAttr(p.dev, wc.Source, grh)
	})
}

// ReplyAttr is ibv_init_ah_from_wc: the way back to the sender of a datagram.
func ReplyAttr(dev verbs.Device, from verbs.Source, grh []byte) (AHAttr, error) {
	attr := AHAttr{LID: from.LID, ServiceLevel: from.ServiceLevel, Global: from.HasGRH}
	d, err := own[*device](nil, "the device", dev)
	if err == nil {
		err = check.Fabric(&d.attr, "an address handle")
	}
	if err != nil || !from.HasGRH {
		return attr, err
	}
	if len(grh) < verbs.GRHLen {
		return attr, check.Invalid("the route header has %d bytes, not %d", len(grh), verbs.GRHLen)
	}
	header, err := ib.ParseReceived((*[ib.GRHLen]byte)(grh))
	if err != nil {
		return attr, check.Invalid("%v", err)
	}
	attr.GIDIndex = slices.IndexFunc(d.fabric.GIDs(), func(e verbs.GIDEntry) bool {
		ours := e.GID == header.Dest || ibconn.IsMulticast(header.Dest) && e.GID.Addr().Is4() == verbs.GID(header.Source).Addr().Is4()
		return ours && (e.Type == verbs.GIDRoCEv2) == header.UDP
	})
	if attr.GIDIndex < 0 {
		return attr, check.Invalid("the datagram was sent to %v, which the device does not have", verbs.GID(header.Dest))
	}
	attr.GID, attr.FlowLabel, attr.TrafficClass, attr.HopLimit = header.Source, header.FlowLabel, header.TrafficClass, 0xFF
	return attr, nil
}

func (q *qp) checkAH(handle verbs.AH) error {
	switch h, err := own[*ah](q.dev, "Dest.AH", handle); {
	case err != nil:
		return err
	case h.closed.Load():
		return fmt.Errorf("Dest.AH is %w", verbs.ErrClosed)
	case h.pd != q.pd:
		return check.Invalid("Dest.AH belongs to another protection domain")
	}
	return nil
}

// JoinMulticast has a UD QP receive the datagrams that are sent to a group on this
// host, as ibv_attach_mcast does. It works on Linux, and not on a Config.Network.
func JoinMulticast(queuePair verbs.QP, group verbs.GID) error {
	return changeGroup("join", queuePair, group, (*ibconn.QP).Join)
}

// LeaveMulticast undoes JoinMulticast.
func LeaveMulticast(queuePair verbs.QP, group verbs.GID) error {
	return changeGroup("leave", queuePair, group, (*ibconn.QP).Leave)
}

func changeGroup(call string, queuePair verbs.QP, group verbs.GID, change func(*ibconn.QP, verbs.GID) error) error {
	err := withFabric(queuePair, "multicast", func(q *qp) error {
		if q.cfg.Type != verbs.UD || !ibconn.IsMulticast(group) {
			return check.Invalid("multicast needs a UD QP and a multicast GID")
		}
		return change(q.fabric.QP, group)
	})
	if err != nil {
		return fmt.Errorf("%s the group %v: %w", call, group, err)
	}
	return nil
}
