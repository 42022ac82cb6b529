//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

type ah struct {
	resource
	pd *pd
	c  *C.struct_ibv_ah // guarded by pd.handles; nil once closed
}

// path is the way to a peer's port. Within an InfiniBand subnet its LID is enough,
// unless the port insists on global routes.
func (d *device) path(from verbs.GIDEntry, peer verbs.QPAddr, route verbs.Route, global bool) C.struct_ibv_ah_attr {
	const prefix = 8
	attr := C.struct_ibv_ah_attr{dlid: C.uint16_t(peer.LID), sl: C.uint8_t(route.ServiceLevel), port_num: C.uint8_t(d.attr.Port)}
	if peer.GID != (verbs.GID{}) && (global || peer.LID == 0 || [prefix]byte(peer.GID[:]) != [prefix]byte(from.GID[:])) {
		attr.is_global, attr.grh = 1, C.struct_ibv_global_route{
			dgid: C.union_ibv_gid(peer.GID), sgid_index: C.uint8_t(from.Index),
			hop_limit: C.uint8_t(route.HopLimit), traffic_class: C.uint8_t(route.TrafficClass),
		}
	}
	return attr
}

// diagnosePath is for a call in which the kernel looked for the way to a peer.
func (d *device) diagnosePath(from verbs.GIDEntry, peer verbs.QPAddr, err error) error {
	switch {
	case d.attr.Transport != verbs.RoCE:
		return err
	case from.GID.Addr().Is4() != peer.GID.Addr().Is4():
		return fmt.Errorf("%w: of the GIDs %v and %v, only one is IPv4; pick ours with Device.GIDFor", err, from.GID, peer.GID)
	}
	return fmt.Errorf("%w: check that %v can be reached from %v, on %s", err, peer.GID.Addr(), from.GID.Addr(), from.Interface)
}

func (p *pd) CreateAH(peer verbs.QPAddr, cfg verbs.AHConfig) (verbs.AH, error) {
	d := p.dev
	return p.createAH(func() (*C.struct_ibv_ah, error) {
		from, err := d.ownGID(cfg.GID)
		if err != nil {
			return nil, err
		}
		port, global, err := d.queryPort()
		if err == nil {
			err = check.Route(&port, &peer, &cfg.Route)
		}
		if err != nil {
			return nil, err
		}
		attr := d.path(from, peer, cfg.Route, global)
		c, errno := C.ibv_create_ah(p.c, &attr)
		if c == nil {
			return nil, d.diagnosePath(from, peer, failure("ibv_create_ah", errno))
		}
		return c, nil
	})
}

func (p *pd) CreateAHFrom(from *verbs.Completion, grh []byte) (verbs.AH, error) {
	return p.createAH(func() (*C.struct_ibv_ah, error) {
		if err := check.Datagram(from, grh); err != nil {
			return nil, err
		}
		if _, err := own[*qp](p.dev, "the completion's QP", from.QP); err != nil {
			return nil, err
		}
		var header C.struct_ibv_grh
		wc := C.struct_ibv_wc{slid: C.uint16_t(from.Source.LID), sl: C.uint8_t(from.Source.ServiceLevel)}
		if from.Source.HasGRH {
			wc.wc_flags = C.IBV_WC_GRH
			copy((*[verbs.GRHLen]byte)(unsafe.Pointer(&header))[:], grh)
		}
		var attr C.struct_ibv_ah_attr
		if C.ibv_init_ah_from_wc(p.dev.adapter.c, C.uint8_t(p.dev.attr.Port), &wc, &header, &attr) != 0 {
			return nil, check.Invalid("the bytes are not the route header of a datagram to one of the GIDs of device %s", p.dev.attr.Name)
		}
		c, errno := C.ibv_create_ah(p.c, &attr)
		if c == nil {
			return nil, failure("ibv_create_ah", errno)
		}
		return c, nil
	})
}

func (p *pd) createAH(build func() (*C.struct_ibv_ah, error)) (verbs.AH, error) {
	a := &ah{resource: resource{dev: p.dev}, pd: p}
	return result[verbs.AH]("create address handle", a, p.p.create(&a.object, a, func() (err error) {
		if err = check.Fabric(&p.dev.attr, "an address handle"); err == nil {
			a.c, err = build()
		}
		return err
	}, &p.object))
}

func (a *ah) Close() error {
	return a.release("address handle", func() error {
		a.pd.handles.Lock()
		defer a.pd.handles.Unlock()
		rc, errno := C.ibv_destroy_ah(a.c)
		err := a.dev.unlessRemoved(code("ibv_destroy_ah", rc, errno))
		if err == nil {
			a.c = nil
		}
		return err
	})
}

// destination addresses a datagram. The caller holds the PD's handles.
func (q *qp) destination(r *C.struct_send_request, to *verbs.Dest) error {
	a, err := own[*ah](q.dev, "Dest.AH", to.AH)
	switch {
	case err != nil:
		return err
	case a.pd != q.pd:
		return check.Invalid("Dest.AH belongs to another PD than the QP")
	case a.c == nil:
		return fmt.Errorf("Dest.AH is %w", verbs.ErrClosed)
	}
	r.ah, r.remote_qpn, r.remote_qkey = address(a.c), C.uint32_t(to.Num), C.uint32_t(cmp.Or(to.QKey, q.cfg.QKey))
	return nil
}
