package emul

import (
	"errors"
	"fmt"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// Fail breaks one of the emulator's objects as hardware can, for tests. A
// [verbs.QP] fails with the given cause. A [verbs.CQ] overruns. A [verbs.Device]
// fails all its QPs and makes no more objects.
func Fail(object any, cause error) error {
	if cause == nil {
		cause = errors.New("injected failure")
	}
	if view, ok := object.(interface{ Unwrap() verbs.CQ }); ok {
		object = view.Unwrap() // a Conn's SendCQ
	}
	switch o := object.(type) {
	case *qp:
		o.fail(cause)
	case *cq:
		o.mu.Lock()
		err := o.overrun(fmt.Errorf("%w: %w", verbs.ErrOverrun, cause))
		o.mu.Unlock()
		if err != nil {
			o.failQPs(err)
		}
	case *device:
		o.fail(fmt.Errorf("device %s failed: %w", o.attr.Name, cause))
	default:
		return check.Invalid("cannot fail a %T: it is not a QP, CQ or device of the emulator", object)
	}
	return nil
}

func (d *device) fail(cause error) {
	d.mu.Lock()
	first := d.failure == nil
	if first {
		d.failure = cause
	}
	cause = d.failure
	d.mu.Unlock()
	if first {
		d.raise(verbs.Event{Type: verbs.EventDeviceFatal, Err: cause}, nil)
	}
	// A second caller too returns only when the QPs have ended.
	for _, q := range d.liveQPs() {
		q.endBy(transport.Reset, cause, 0)
	}
}
