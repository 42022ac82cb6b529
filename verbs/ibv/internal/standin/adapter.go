//go:build ibverbs

package standin

// #cgo LDFLAGS: -ldl
// #include "standin.h"
import "C"

import (
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goiwarp/iwarp/verbs"
)

// Model is a kind of adapter.
type Model uint8

// The models.
const (
	T6   Model = iota // Chelsio, with cxgb4
	E810              // Intel, with irdma
	// Other is an adapter of no known vendor, which refuses posts as a T6 does.
	Other
	// RoCE and InfiniBand are adapters of no known vendor, for QPs with no endpoint.
	RoCE
	InfiniBand
)

// An asyncEvent concerns a QP, or else the port.
type asyncEvent struct {
	kind C.int
	qp   *C.struct_ibv_qp
}

// Config describes an adapter.
type Config struct {
	Model Model
	// MaxQP and IRDPool are figures that a T6 has from its firmware. Zero means
	// 1024 QPs, and a pool that covers them all.
	MaxQP, IRDPool int
	// PeerORD, if not 0, is the most ORD with which a peer answers a T6's request.
	PeerORD int
	// NoWriteImm gives a T6 firmware that lacks Write with immediate.
	NoWriteImm bool
	// GIDs is the table of a RoCE or InfiniBand port.
	GIDs []verbs.GIDEntry
	// NeedsGRH makes an InfiniBand port insist on global routes, as a virtual function does.
	NeedsGRH bool
}

// An Adapter is the host's one RDMA device.
type Adapter struct {
	cfg     Config
	context *C.struct_ibv_context
	async   *queue[asyncEvent]
	memory  []unsafe.Pointer // freed only at the end, so that no address is used twice
	serial  C.uint32_t

	removed  bool
	refusal  C.int // what destroy calls give
	freeIRD  int
	cm       *queue[*C.struct_rdma_cm_event]
	listener *C.struct_rdma_cm_id
	conns    map[*C.struct_rdma_cm_id]*Conn
	newest   *Conn
	path     Path // of the newest address handle
	qps      map[*C.struct_ibv_qp]*Conn
	cqs      map[*C.struct_ibv_cq]*cq
	channels map[*C.struct_ibv_comp_channel]*queue[*C.struct_ibv_cq]
}

var (
	mu      sync.Mutex // guards all of the package's state
	current *Adapter
)

// lock is for "defer lock()()".
func lock() (unlock func()) {
	mu.Lock()
	return mu.Unlock
}

// Install gives the process an adapter until the test ends. Such tests cannot
// run in parallel.
func Install(t testing.TB, cfg Config) *Adapter {
	defer lock()()
	if current != nil {
		t.Fatal("standin: an adapter is installed already")
	}
	if cfg.MaxQP == 0 {
		cfg.MaxQP = 1024
	}
	if cfg.IRDPool == 0 {
		cfg.IRDPool = cfg.MaxQP * t6Depth
	}
	a := &Adapter{
		cfg: cfg, async: newQueue[asyncEvent](), freeIRD: cfg.IRDPool,
		conns: map[*C.struct_rdma_cm_id]*Conn{}, qps: map[*C.struct_ibv_qp]*Conn{}, cqs: map[*C.struct_ibv_cq]*cq{},
		channels: map[*C.struct_ibv_comp_channel]*queue[*C.struct_ibv_cq]{},
	}
	current = a
	device := allocate[C.struct_ibv_device]()
	device.transport_type = C.IBV_TRANSPORT_IWARP
	if cfg.Model >= RoCE {
		device.transport_type = C.IBV_TRANSPORT_IB
	}
	for i, c := range [...]string{T6: "cxgb4_0", E810: "irdma0", Other: "other0", RoCE: "roce0", InfiniBand: "ib0"}[cfg.Model] {
		device.name[i] = C.char(c)
	}
	a.context = allocate[C.struct_ibv_context]()
	a.context.device, a.context.async_fd = device, a.async.fd
	C.set_ops(a.context)
	t.Cleanup(func() {
		defer lock()()
		current = nil
		a.async.close()
		for _, p := range a.memory {
			C.free(p)
		}
	})
	return a
}

// Remove takes the adapter away, as unbinding its driver does. The kernel then
// answers every command with EIO, and nothing is flushed.
func (a *Adapter) Remove() {
	defer lock()()
	a.removed, a.refusal = true, C.EIO
	for id := range a.conns {
		a.event(id, C.RDMA_CM_EVENT_DEVICE_REMOVAL, 0)
	}
	a.async.put(asyncEvent{kind: C.IBV_EVENT_DEVICE_FATAL})
}

// RefuseDestroy makes the destroy calls of an adapter that is still there fail
// with errno, or with 0 work again.
func (a *Adapter) RefuseDestroy(errno unix.Errno) {
	defer lock()()
	a.refusal = C.int(errno)
}

// Channels counts the completion channels whose descriptors are open.
func (a *Adapter) Channels() int {
	defer lock()()
	return len(a.channels)
}

func allocate[T any]() *T {
	p := C.calloc(1, C.size_t(unsafe.Sizeof(*new(T))))
	current.memory = append(current.memory, p)
	return (*T)(p)
}

func (a *Adapter) number() C.uint32_t {
	a.serial++
	return a.serial
}

// A queue holds events, and has a descriptor that is readable when one comes.
type queue[T any] struct {
	fd    C.int
	items []T
}

func newQueue[T any]() *queue[T] {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		panic(err)
	}
	return &queue[T]{fd: C.int(fd)}
}

func (q *queue[T]) put(item T) {
	q.items = append(q.items, item)
	one := uint64(1)
	if _, err := unix.Write(int(q.fd), (*[8]byte)(unsafe.Pointer(&one))[:]); err != nil {
		panic(err)
	}
}

func (q *queue[T]) take() (item T, ok bool) {
	if len(q.items) == 0 {
		var count [8]byte
		_, _ = unix.Read(int(q.fd), count[:]) // it fails if the count is 0 already
		return item, false
	}
	item, q.items = q.items[0], q.items[1:]
	return item, true
}

func (q *queue[T]) close() { unix.Close(int(q.fd)) }
