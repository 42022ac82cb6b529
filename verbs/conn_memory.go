package verbs

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"unsafe"
	"weak"
)

// A pool is a Conn's one region: a byte for the peer to Read, a byte to Read
// into, each kind of control message, the buffer of Send, and the receives.
type pool struct {
	mr       MR
	size     int // of each buffer
	controls [controlKinds + 1][1]SGE
}

const (
	probeAt, sinkAt = 0, 8
	buffersAt       = (controlKinds + 1) * controlLen
	// maxHeapPool is the largest pool on Go's heap, which is safe to touch even as
	// the provider closes. A larger one needs Alloc, which survives a lack of memory.
	maxHeapPool = 16 << 20
)

func (p *pool) init(pd PD, receives, size int, access Access) (err error) {
	p.size = size
	switch total := buffersAt + int64(1+receives)*int64(size); {
	case total <= maxHeapPool:
		p.mr, err = pd.Register(make([]byte, total), access)
	case total <= math.MaxInt:
		p.mr, err = pd.Alloc(int(total), access)
	default:
		err = fmt.Errorf("%w: %d receives of %d bytes are more than this system can address", ErrInvalid, receives, size)
	}
	return err
}

func (p *pool) part(offset, length int) SGE {
	return SGE{Buf: p.mr.Bytes()[offset:][:length], LKey: p.mr.LKey()}
}

func (p *pool) probe() Remote        { return p.mr.Remote().Add(probeAt) }
func (p *pool) sink() []SGE          { return []SGE{p.part(sinkAt, 1)} }
func (p *pool) receive(i uint64) SGE { return p.part(buffersAt+int(1+i)*p.size, p.size) }

// message copies msg to the buffer of Send.
func (p *pool) message(msg []byte) SGE {
	sge := p.part(buffersAt, len(msg))
	copy(sge.Buf, msg)
	return sge
}

// control returns a control message. Markers and answers never change and the
// final message is sent once, so each is written once and is free to be reposted.
func (p *pool) control(token uint64, kind controlKind, count uint64) []SGE {
	sgl := p.controls[kind][:]
	if sgl[0].Buf == nil {
		sgl[0] = p.part(int(kind)*controlLen, controlLen)
		putControl(sgl[0].Buf, token, kind, count)
	}
	return sgl
}

func (p *pool) close() error {
	if p.mr == nil {
		return nil
	}
	return p.mr.Close()
}

// A regionSet is the regions of Conn.Alloc. It refers to them weakly: a provider
// holds a region for as long as it is open, and nothing should hold it longer.
// The program must get the backend's own MR, so its Close cannot be intercepted.
type regionSet struct {
	regions []weakRegion
}

// A weakRegion is an MR, which in both backends is a pointer, taken apart.
type weakRegion struct {
	elem    reflect.Type
	pointer weak.Pointer[byte]
}

// get returns nil once the region has been closed and collected.
func (w weakRegion) get() MR {
	p := w.pointer.Value()
	if p == nil {
		return nil
	}
	return reflect.NewAt(w.elem, unsafe.Pointer(p)).Interface().(MR)
}

func (s *regionSet) add(mr MR) {
	if len(s.regions) == cap(s.regions) {
		s.regions = slices.DeleteFunc(s.regions, func(w weakRegion) bool { return w.pointer.Value() == nil })
		s.regions = slices.Grow(s.regions, len(s.regions)) // so that the sweeps take constant time on average
	}
	v := reflect.ValueOf(mr)
	s.regions = append(s.regions, weakRegion{v.Type().Elem(), weak.Make((*byte)(v.UnsafePointer()))})
}

// close keeps the regions that are still busy, for a later call.
func (s *regionSet) close() (err error) {
	s.regions = slices.DeleteFunc(s.regions, func(w weakRegion) bool {
		var failed error
		if mr := w.get(); mr != nil {
			failed = mr.Close()
		}
		err = errors.Join(err, failed)
		return failed == nil
	})
	return err
}
