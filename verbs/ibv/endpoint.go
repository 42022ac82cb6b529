//go:build ibverbs

package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// An endpoint is what the active and passive ends share.
type endpoint struct {
	resource
	id    *C.struct_rdma_cm_id
	calls sync.WaitGroup // goroutines that use id; the QP's Close waits for them
	// confirmed, on the passive side of RoCE and InfiniBand, tells that the peer
	// has had the answer.
	confirmed chan struct{}
	accepted  chan cmEvent // on irdma's passive side, the first event after the request
	done      chan struct{}
	err       atomic.Pointer[error]

	mu            sync.Mutex
	phase         phase
	closed        bool
	qp            *qp
	local, remote netip.AddrPort
	info          verbs.ConnInfo
}

type phase uint8

const (
	resolved  phase = iota // an active end before Connect
	requested              // a passive end that owes an answer
	dialing
	rejected
	connected
)

func (e *endpoint) Device() verbs.Device  { return e.dev }
func (e *endpoint) Done() <-chan struct{} { return e.done }

func (e *endpoint) RemoteAddr() netip.AddrPort { return e.remote }

func (e *endpoint) LocalAddr() netip.AddrPort {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.local
}

func (e *endpoint) Info() verbs.ConnInfo {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.info
}

func (e *endpoint) Err() error { return load(&e.err) }

// expect checks that the endpoint has not gone beyond setup. The caller holds e.mu.
func (e *endpoint) expect() error {
	switch {
	case e.closed:
		return fmt.Errorf("endpoint %w", verbs.ErrClosed)
	case e.phase > requested:
		return check.Invalid("the endpoint has been connected, accepted or rejected already")
	case e.Err() != nil:
		return fmt.Errorf("the endpoint has ended: %w", e.Err())
	}
	return nil
}

// expectQP is expect for a call that needs the QP.
func (e *endpoint) expectQP() error {
	err := e.expect()
	if err == nil && e.qp == nil {
		return check.Invalid("the endpoint has no QP; call CreateQP first")
	}
	return err
}

func (e *endpoint) CreateQP(domain verbs.PD, cfg verbs.QPConfig) (verbs.QP, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	err := e.expect()
	if err == nil && e.qp != nil {
		err = check.Invalid("the endpoint has a QP already")
	}
	var q *qp
	if err == nil {
		q, err = e.dev.createQP(e, domain, cfg)
	}
	if err == nil {
		e.qp = q
	}
	return result[verbs.QP]("create QP", q, err)
}

// establish runs rdma_connect or rdma_accept.
func (e *endpoint) establish(p verbs.ConnParams, accept bool) error {
	param := C.struct_rdma_conn_param{
		private_data_len:    C.uint8_t(len(p.PrivateData)),
		responder_resources: C.uint8_t(p.IRD), initiator_depth: C.uint8_t(p.ORD),
		retry_count: C.uint8_t(p.RetryCount), rnr_retry_count: C.uint8_t(p.RNRRetryCount),
	}
	data := C.CBytes(p.PrivateData)
	defer C.free(data)
	if accept {
		return code("rdma_accept", C.establish(e.id, param, data, 1), nil)
	}
	return code("rdma_connect", C.establish(e.id, param, data, 0), nil)
}

// up records that the connection has been made. The caller holds e.mu.
func (e *endpoint) up(ird, ord int) {
	e.phase, e.info = connected, verbs.ConnInfo{IRD: ird, ORD: ord}
	e.qp.start(ord)
}

// reject answers a request. The caller holds e.mu.
func (e *endpoint) reject(data []byte) error {
	e.phase = rejected
	rc, errno := C.rdma_reject(e.id, unsafe.Pointer(unsafe.SliceData(append([]byte(nil), data...))), C.uint8_t(len(data)))
	return code("rdma_reject", rc, errno)
}

// handle acts on an event that no call is waiting for.
func (e *endpoint) handle(ev cmEvent) {
	signal(e.confirmed) // whatever comes, the handshake is over
	select {
	case e.accepted <- ev:
	default:
	}
	cause := verbs.ErrDisconnected
	switch ev.kind {
	case C.RDMA_CM_EVENT_DISCONNECTED:
		if ev.status != 0 {
			cause = lost(ev)
		}
	case C.RDMA_CM_EVENT_REJECTED, C.RDMA_CM_EVENT_UNREACHABLE, C.RDMA_CM_EVENT_CONNECT_ERROR,
		C.RDMA_CM_EVENT_DEVICE_REMOVAL:
		cause = lost(ev)
	default:
		return
	}
	e.p.tasks.Go(func() { e.end(cause) })
}

func lost(ev cmEvent) error {
	if errno := ev.errno(); errno != 0 {
		return fmt.Errorf("%w: %s: %w", verbs.ErrConnectionLost, ev.name(), errno)
	}
	return fmt.Errorf("%w: %s, status %d", verbs.ErrConnectionLost, ev.name(), ev.status)
}

// end ends the connection and starts to flush its QP. A fault that the device
// has reported takes the place of cause. Once end returns, Err is set.
func (e *endpoint) end(cause error) {
	if e.Err() != nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endLocked(cause)
}

func (e *endpoint) endLocked(cause error) {
	if e.Err() != nil {
		return
	}
	if e.qp != nil {
		if fault := e.qp.stop(); fault != nil {
			cause = fault
		}
	}
	if e.phase == requested {
		_ = e.reject(nil) // it fails only if the peer has gone
	}
	if (e.phase != connected || !e.hangUp()) && e.qp != nil {
		e.qp.abort()
	}
	e.err.Store(&cause)
	if e.qp != nil {
		e.qp.drain()
	}
	close(e.done)
}

// hangUp tells the peer, and reports whether that has also stopped the QP,
// which on iWARP it does in good order.
func (e *endpoint) hangUp() bool {
	if e.confirmed == nil || len(e.confirmed) > 0 {
		return C.rdma_disconnect(e.id) == 0
	}
	// The kernel drops a disconnect that comes before the handshake's last message.
	e.calls.Go(func() {
		select {
		case <-e.confirmed:
		case <-time.After(flushLimit):
		}
		C.rdma_disconnect(e.id)
	})
	return false
}

func (e *endpoint) Disconnect() error {
	e.end(verbs.ErrDisconnected)
	return nil
}

// Shutdown has nothing to wait for, as libibverbs tells no more than completions do.
func (e *endpoint) Shutdown(context.Context) error {
	e.end(verbs.ErrDisconnected)
	if err := e.Err(); !errors.Is(err, verbs.ErrDisconnected) {
		return fmt.Errorf("shut down: %w: %w", verbs.ErrUndelivered, err)
	}
	return nil
}

func (e *endpoint) Close() error {
	return e.release("endpoint", func() error {
		e.mu.Lock()
		e.closed = true
		q := e.qp
		e.mu.Unlock()
		if q != nil {
			if err := q.Close(); err != nil {
				return err
			}
		}
		e.end(verbs.ErrDisconnected)
		e.p.cm.destroyID(e.id)
		return nil
	})
}
