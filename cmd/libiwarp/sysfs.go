//go:build libiwarp && linux

package main

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"syscall"
	"unsafe"

	"github.com/goiwarp/iwarp/cmd/libiwarp/internal/sysfs"
)

// written is the tree that this process last used.
var written struct {
	sync.Mutex
	devices []sysfs.Device
	root    string
}

// goSysfsRoot gives the folder that holds sys/class/infiniband and dev/infiniband.
// It asks the verbs each time, so the tree follows a table that has changed.
//
//export goSysfsRoot
func goSysfsRoot(out *C.char, size C.size_t) C.int {
	written.Lock()
	defer written.Unlock()
	err := refreshTree()
	if err == nil && len(written.root) >= int(size) {
		err = syscall.ENAMETOOLONG
	}
	if err == nil {
		copy(unsafe.Slice((*byte)(unsafe.Pointer(out)), size), written.root+"\x00")
	}
	return result("showing the devices in /sys and /dev", err)
}

func refreshTree() (err error) {
	described := make([]sysfs.Device, len(devices))
	for i, d := range devices {
		if described[i], err = describe(d); err != nil {
			return err
		}
	}
	if _, err := os.Stat(written.root); err == nil && reflect.DeepEqual(described, written.devices) {
		return nil
	}
	parent, err := privateFolder(os.TempDir())
	if err == nil {
		written.root, err = sysfs.Describe(described).Write(parent)
	}
	if err != nil {
		return fmt.Errorf("%w; TMPDIR chooses another folder", err)
	}
	written.devices = described
	return nil
}

// privateFolder gives a folder in tmp that no other user can have put anything in.
func privateFolder(tmp string) (string, error) {
	dir, err := filepath.Abs(filepath.Join(tmp, fmt.Sprintf("iwarp-sysfs-%d", os.Geteuid())))
	if err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err == nil && (!info.IsDir() || info.Mode()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()) {
		err = fmt.Errorf("%s is not a folder of this user's alone: %w", dir, syscall.EACCES)
	}
	return dir, err
}

// describe asks about a device as a program would.
func describe(d *device) (sysfs.Device, error) {
	var ctx *C.struct_ibv_context
	if code := goOpenDevice(d.c, &ctx); code != 0 {
		return sysfs.Device{}, syscall.Errno(code)
	}
	defer goCloseDevice(ctx)
	var attr C.struct_ibv_device_attr
	if code := goQueryDevice(ctx, &attr); code != 0 {
		return sysfs.Device{}, syscall.Errno(code)
	}
	out := sysfs.Device{
		Name: C.GoString(&d.c.name[0]), Firmware: C.GoString(&attr.fw_ver[0]), NodeType: int(d.c.node_type),
		Vendor: uint32(attr.vendor_id), Part: uint32(attr.vendor_part_id), HW: uint32(attr.hw_ver),
	}
	binary.NativeEndian.PutUint64(out.GUID[:], uint64(attr.node_guid))
	binary.NativeEndian.PutUint64(out.ImageGUID[:], uint64(attr.sys_image_guid))
	for n := range C.uint32_t(attr.phys_port_cnt) {
		port, err := describePort(ctx, n+1)
		if err != nil {
			return out, err
		}
		out.Ports = append(out.Ports, port)
	}
	return out, nil
}

func describePort(ctx *C.struct_ibv_context, port C.uint32_t) (sysfs.Port, error) {
	var attr C.struct_ibv_port_attr
	if code := goQueryPort(ctx, port, &attr); code != 0 {
		return sysfs.Port{}, syscall.Errno(code)
	}
	out := sysfs.Port{
		State: int(attr.state), PhysState: int(attr.phys_state), Capabilities: uint32(attr.port_cap_flags),
		LID: uint16(attr.lid), LMC: uint8(attr.lmc), SMLID: uint16(attr.sm_lid), SMSL: uint8(attr.sm_sl),
		Width: int(attr.active_width), Speed: int(attr.active_speed), Ethernet: attr.link_layer == C.IBV_LINK_LAYER_ETHERNET,
		GIDs: make([]sysfs.GID, attr.gid_tbl_len), PKeys: make([]uint16, attr.pkey_tbl_len),
	}
	for i := range out.GIDs {
		var entry C.struct_ibv_gid_entry
		if goQueryGID(ctx, port, C.uint32_t(i), &entry) != 0 {
			continue // it is empty
		}
		out.GIDs[i] = sysfs.GID{Addr: entry.gid, RoCEv2: entry.gid_type == C.IBV_GID_TYPE_ROCE_V2}
		if in, err := net.InterfaceByIndex(int(entry.ndev_ifindex)); err == nil {
			out.GIDs[i].Interface = in.Name
		}
	}
	for i := range out.PKeys {
		var key C.__be16
		if goQueryPKey(ctx, port, C.int(i), &key) == 0 {
			out.PKeys[i] = binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, uint16(key)))
		}
	}
	return out, nil
}

// goQueryPortSpeed gives the rate that the tree shows, in units of 100 Mb/s.
//
//export goQueryPortSpeed
func goQueryPortSpeed(c *C.struct_ibv_context, port C.uint32_t, out *C.uint64_t) C.int {
	if out == nil {
		return result("ibv_query_port_speed", errNull)
	}
	var attr C.struct_ibv_port_attr
	code := goQueryPort(c, port, &attr)
	if code == 0 {
		*out = C.uint64_t(sysfs.Mbps(int(attr.active_width), int(attr.active_speed)) / 100)
	}
	return code
}
