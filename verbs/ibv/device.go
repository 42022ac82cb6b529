//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"fmt"
	"sort"
	"sync"

	"github.com/goiwarp/iwarp/verbs"
)

const (
	vendorSiw     = 0x626d74
	vendorRxe     = 0xffffff
	vendorIntel   = 0x8086
	vendorChelsio = 0x1425
)

type device struct {
	p        *provider
	adapter  *adapter
	attr     verbs.DeviceAttr
	vendor   uint32
	srqSGE   int // an SRQ's own limit, which can be below Limits.MaxSGE
	gidSlots int // in the tables of all the adapter's ports
	events   *mailbox[verbs.Event]
	// irdPool, if not 0, is the most IRD that all the adapter's QPs may have
	// together, and irdShare is what leaves enough for every one.
	irdPool, irdShare int

	mu     sync.Mutex
	shared *channel // wakes the CQs that have no channel of their own
}

// openPorts makes a device of each of an adapter's ports.
func openPorts(p *provider, c *C.struct_ibv_context) ([]*device, error) {
	if kind := c.device.transport_type; kind != C.IBV_TRANSPORT_IB && kind != C.IBV_TRANSPORT_IWARP {
		return nil, nil // such as usNIC and EFA, which have no reliable connections
	}
	name := C.GoString(C.ibv_get_device_name(c.device))
	var attr C.struct_ibv_device_attr
	rc, errno := C.ibv_query_device(c, &attr)
	if err := code("ibv_query_device", rc, errno); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	inline, known := inlineLimits.Load(name)
	if !known {
		if inline = probeInline(c); inline != 0 {
			inlineLimits.Store(name, inline)
		}
	}
	var devices []*device
	gidSlots := 0
	for number := 1; number <= int(attr.phys_port_cnt); number++ {
		var port C.struct_ibv_port_attr
		rc, errno := C.query_port(c, C.uint8_t(number), &port)
		if err := code("ibv_query_port", rc, errno); err != nil {
			return nil, fmt.Errorf("%s port %d: %w", name, number, err)
		}
		d := &device{p: p, vendor: uint32(attr.vendor_id), srqSGE: int(attr.max_srq_sge), events: newMailbox[verbs.Event]()}
		d.attr = describe(c.device.transport_type, &attr, &port)
		d.attr.Name, d.attr.Port, d.attr.Limits.MaxInline = name, number, inline.(int)
		if d.isChelsio() { // other drivers report a pool, but do not enforce it
			d.irdPool = int(attr.max_res_rd_atom)
			d.irdShare = max(min(d.irdPool/max(int(attr.max_qp), 1), d.attr.Limits.MaxIRD), 1)
		}
		devices, gidSlots = append(devices, d), gidSlots+int(port.gid_tbl_len)
	}
	for _, d := range devices {
		d.gidSlots = gidSlots
	}
	return devices, attach(c, devices)
}

func describe(kind C.enum_ibv_transport_type, dev *C.struct_ibv_device_attr, port *C.struct_ibv_port_attr) verbs.DeviceAttr {
	const maxDepth = C.RDMA_MAX_RESP_RES - 1 // the top value asks librdmacm to choose
	a := verbs.DeviceAttr{Limits: verbs.Limits{
		MaxMessage:    min(int64(port.max_msg_sz), 1<<31),
		MaxQueueDepth: int(dev.max_qp_wr),
		MaxCQDepth:    int(dev.max_cqe),
		MaxSRQDepth:   int(dev.max_srq_wr),
		MaxSGE:        int(dev.max_sge),
		MaxReadSGE:    max(int(dev.max_sge_rd), 1),
		MaxIRD:        min(int(dev.max_qp_rd_atom), maxDepth),
		MaxORD:        min(int(dev.max_qp_init_rd_atom), maxDepth),
	}}
	lim := &a.Limits
	if kind == C.IBV_TRANSPORT_IWARP {
		a.Transport = verbs.IWARP
		// The field's length, with RFC 6581's word, must fit in 8 bits.
		lim.MaxConnectData, lim.MaxAcceptData, lim.MaxRejectData = 251, 251, 251
	} else {
		a.Transport = verbs.InfiniBand
		if port.link_layer == C.IBV_LINK_LAYER_ETHERNET {
			a.Transport = verbs.RoCE
		}
		lim.MaxConnectData, lim.MaxAcceptData, lim.MaxRejectData = 56, 196, 148
	}
	const type2 = C.IBV_DEVICE_MEM_WINDOW_TYPE_2A | C.IBV_DEVICE_MEM_WINDOW_TYPE_2B
	intel := dev.vendor_id == vendorIntel
	t6 := dev.vendor_id == vendorChelsio && dev.vendor_part_id>>12 >= 6 // the top digit is the chip's generation
	for feature, has := range map[verbs.Features]bool{
		verbs.FeatureSRQ:     dev.max_srq > 0,
		verbs.FeatureAtomics: dev.atomic_cap != C.IBV_ATOMIC_NONE,
		// irdma sets only the general flag, which cxgb4 sets with no windows at all.
		verbs.FeatureMW: dev.device_cap_flags&type2 != 0 || intel && dev.device_cap_flags&C.IBV_DEVICE_MEM_WINDOW != 0,
		// No query tells. If a T6's firmware lacks it, the post says so.
		verbs.FeatureWriteImm: a.Transport != verbs.IWARP || intel || t6,
		verbs.FeatureSendImm:  a.Transport != verbs.IWARP,
	} {
		if has {
			a.Features |= feature
		}
	}
	return a
}

// inlineLimits holds the result of probeInline by the adapter's name.
var inlineLimits sync.Map

// probeInline finds how much a QP may send inline. No query tells, so it asks
// for QPs until one is refused.
func probeInline(c *C.struct_ibv_context) int {
	pd := C.ibv_alloc_pd(c)
	if pd == nil {
		return 0
	}
	defer C.ibv_dealloc_pd(pd)
	cq := C.ibv_create_cq(c, 2, nil, nil, 0)
	if cq == nil {
		return 0
	}
	defer C.ibv_destroy_cq(cq)
	const most = 1024
	return sort.Search(most, func(i int) bool {
		attr := C.struct_ibv_qp_init_attr{send_cq: cq, recv_cq: cq, qp_type: C.IBV_QPT_RC, cap: C.struct_ibv_qp_cap{
			max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1, max_inline_data: C.uint32_t(i + 1),
		}}
		qp := C.ibv_create_qp(pd, &attr)
		if qp != nil {
			C.ibv_destroy_qp(qp)
		}
		return qp == nil
	})
}

func (d *device) isSiw() bool { return d.vendor == vendorSiw }

func (d *device) isChelsio() bool { return d.vendor == vendorChelsio }

// isIntelIWARP is false for the same adapters in RoCE mode, where the kernel's own code connects.
func (d *device) isIntelIWARP() bool {
	return d.vendor == vendorIntel && d.attr.Transport == verbs.IWARP
}

func (d *device) Attr() verbs.DeviceAttr { return d.attr }

func (d *device) NextEvent(ctx context.Context) (verbs.Event, error) {
	ev, err := d.events.next(ctx)
	return result("next event", ev, err)
}

// report queues an event. Objects raise few each, so the limit matters only to
// a program that never reads them.
func (d *device) report(ev verbs.Event) {
	const limit = 1 << 16
	d.events.put(ev, limit)
}

func (d *device) close() {
	d.adapter.detach(d)
	d.events.close()
}
