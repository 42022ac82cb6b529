//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"math"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/cmd/libiwarp/internal/sysfs"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/internal/version"
	"github.com/goiwarp/iwarp/verbs"
)

const onlyPort = 1

// A device is an ibv_device. It lives as long as the process.
type device struct {
	c     *C.struct_ibv_device
	dev   verbs.Device
	attr  verbs.DeviceAttr
	index int

	// What all rdma_cm ids on the device share, made when first needed.
	context *deviceContext
	pd      *domain
}

// A deviceContext is an ibv_context.
type deviceContext struct {
	c      *C.struct_ibv_context
	whole  *C.struct_iwarp_context
	device *device
	events *queue[async]
}

var devices []*device

func listDevices() error {
	devs, err := provider.Devices()
	for i, dev := range devs {
		d := &device{c: &array[C.struct_iwarp_device](1)[0].device, dev: dev, attr: dev.Attr(), index: i}
		d.c.node_type, d.c.transport_type = C.IBV_NODE_RNIC, C.IBV_TRANSPORT_IWARP
		if d.hasFabric() {
			d.c.node_type, d.c.transport_type = C.IBV_NODE_CA, C.IBV_TRANSPORT_IB
		}
		setString(d.c.name[:], d.attr.Name)
		setString(d.c.dev_name[:], sysfs.VerbsName(i))
		setString(d.c.dev_path[:], "/"+sysfs.VerbsPath(i))
		setString(d.c.ibdev_path[:], "/"+sysfs.DevicePath(d.attr.Name))
		devices = append(devices, d)
	}
	return err
}

// hasFabric reports whether the device is RoCE or InfiniBand.
func (d *device) hasFabric() bool { return d.attr.Transport != verbs.IWARP }

// withDevice goes by name, so that a list from before a fork stays good.
func withDevice(call string, c *C.struct_ibv_device, body func(*device) error) C.int {
	return control(call, func() error {
		i := slices.IndexFunc(devices, func(d *device) bool { return c != nil && d.c.name == c.name })
		if i < 0 {
			return syscall.ENODEV
		}
		return body(devices[i])
	})
}

// mac is a locally administered address, from which the GUID and iWARP's GID derive.
func (d *device) mac() [6]byte {
	return [6]byte{2, 0, 0, 0, byte((d.index + 1) >> 8), byte(d.index + 1)}
}

func (d *device) guid() (guid C.__be64) {
	m := d.mac()
	*(*[8]byte)(unsafe.Pointer(&guid)) = [8]byte{m[0], m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}
	return guid
}

func (d *device) open() (*deviceContext, error) {
	events, err := newQueue[async]()
	if err != nil {
		return nil, err
	}
	whole := &array[C.struct_iwarp_context](1)[0]
	whole.verbs = *contextTemplate
	ctx := &deviceContext{c: &whole.verbs.context, whole: whole, device: d, events: events}
	ctx.c.device, ctx.c.async_fd = d.c, C.int(events.fd)
	objects.Store(unsafe.Pointer(ctx.c), ctx)
	return ctx, nil
}

// share makes the context and the default PD that rdma_cm hands out.
func (d *device) share() (err error) {
	if d.context == nil {
		d.context, err = d.open()
	}
	if d.pd == nil && err == nil {
		d.pd, err = d.context.allocPD()
	}
	return err
}

// owns refuses an object of another context, as the kernel does.
func (ctx *deviceContext) owns(what string, other *deviceContext) error {
	if other != ctx {
		return check.Invalid("the %s belongs to another ibv_context", what)
	}
	return nil
}

//export goDevices
func goDevices(out ***C.struct_ibv_device, n *C.int) C.int {
	list := array[*C.struct_ibv_device](len(devices) + 1)
	for i, d := range devices {
		list[i] = d.c
	}
	*out, *n = &list[0], C.int(len(devices))
	return 0
}

//export goCMDevices
func goCMDevices(out ***C.struct_ibv_context, n *C.int) C.int {
	return control("rdma_get_devices", func() error {
		for _, d := range devices {
			if err := d.share(); err != nil {
				return err
			}
		}
		list := array[*C.struct_ibv_context](len(devices) + 1)
		for i, d := range devices {
			list[i] = d.context.c
		}
		*out, *n = &list[0], C.int(len(devices))
		return nil
	})
}

//export goDeviceIdentity
func goDeviceIdentity(c *C.struct_ibv_device, index *C.int, guid *C.__be64) C.int {
	return withDevice("ibv_get_device_guid", c, func(d *device) error {
		*index, *guid = C.int(d.index), d.guid()
		return nil
	})
}

//export goOpenDevice
func goOpenDevice(c *C.struct_ibv_device, out **C.struct_ibv_context) C.int {
	return withDevice("ibv_open_device", c, func(d *device) error {
		ctx, err := d.open()
		if err == nil {
			*out = ctx.c
		}
		return err
	})
}

//export goCloseDevice
func goCloseDevice(c *C.struct_ibv_context) C.int {
	return with("ibv_close_device", c, func(ctx *deviceContext) error {
		if ctx == ctx.device.context {
			return check.Invalid("this context belongs to librdmacm")
		}
		objects.Delete(unsafe.Pointer(c))
		defer discard(unsafe.Pointer(ctx.whole))
		return ctx.events.close(&c.async_fd)
	})
}

//export goQueryDevice
func goQueryDevice(c *C.struct_ibv_context, out *C.struct_ibv_device_attr) C.int {
	return with("ibv_query_device", c, func(ctx *deviceContext) error {
		if out == nil {
			return errNull
		}
		const (
			plenty   = 1 << 20  // the emulator does not count objects
			noVendor = 0xffffff // the OUI that belongs to nobody
			ackDelay = 15       // 134 ms, as Soft-RoCE says
		)
		d, limits := ctx.device, &ctx.device.attr.Limits
		*out = C.struct_ibv_device_attr{
			node_guid:           d.guid(),
			sys_image_guid:      d.guid(),
			vendor_id:           noVendor,
			max_mr_size:         math.MaxInt,
			page_size_cap:       C.uint64_t(os.Getpagesize()),
			device_cap_flags:    C.IBV_DEVICE_SYS_IMAGE_GUID | C.IBV_DEVICE_MEM_MGT_EXTENSIONS,
			max_qp:              plenty,
			max_cq:              plenty,
			max_mr:              plenty,
			max_pd:              plenty,
			max_qp_wr:           C.int(limits.MaxQueueDepth),
			max_sge:             C.int(limits.MaxSGE),
			max_sge_rd:          C.int(limits.MaxReadSGE),
			max_cqe:             C.int(limits.MaxCQDepth),
			max_qp_rd_atom:      C.int(limits.MaxIRD),
			max_res_rd_atom:     C.int(limits.MaxIRD * plenty),
			max_qp_init_rd_atom: C.int(limits.MaxORD),
			max_pkeys:           1,
			phys_port_cnt:       1,
		}
		setString(out.fw_ver[:], version.String())
		if d.hasFabric() {
			out.device_cap_flags |= C.IBV_DEVICE_CURR_QP_STATE_MOD | C.IBV_DEVICE_RC_RNR_NAK_GEN
			out.max_ah, out.max_mcast_grp, out.max_mcast_qp_attach, out.max_total_mcast_qp_attach = plenty, plenty, plenty, plenty
			out.local_ca_ack_delay = ackDelay
		}
		if d.attr.Features.Has(verbs.FeatureAtomics) {
			out.atomic_cap = C.IBV_ATOMIC_HCA
		}
		if d.attr.Features.Has(verbs.FeatureSRQ) {
			out.max_srq, out.max_srq_wr, out.max_srq_sge = plenty, C.int(limits.MaxSRQDepth), C.int(limits.MaxSGE)
			out.device_cap_flags |= C.IBV_DEVICE_SRQ_RESIZE
		}
		if d.attr.Features.Has(verbs.FeatureMW) {
			out.max_mw = plenty
			out.device_cap_flags |= C.IBV_DEVICE_MEM_WINDOW | C.IBV_DEVICE_MEM_WINDOW_TYPE_2B
		}
		return nil
	})
}

// goQueryClock puts the whole count in tv_nsec, as adapters do.
//
//export goQueryClock
func goQueryClock(c *C.struct_ibv_context, values *C.struct_ibv_values_ex) C.int {
	_, err := find[deviceContext](c)
	switch {
	case err != nil:
	case values == nil:
		err = errNull
	case values.comp_mask&^C.IBV_VALUES_MASK_RAW_CLOCK != 0:
		err = check.Invalid("the mask %#x", values.comp_mask)
	case values.comp_mask != 0:
		values.raw_clock = C.struct_timespec{tv_nsec: C.long(emul.Clock())}
	}
	return result("ibv_query_rt_values_ex", err)
}
