//go:build ibverbs

package ibv

import (
	"fmt"
	"io"
	"sync"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// An object is the part of every resource that says who uses it. C is never
// handed a parent that is closed, nor asked to destroy one that is in use.
type object struct {
	p       *provider
	self    io.Closer
	parents []*object
	serial  uint64

	closing sync.Mutex // makes a second Close wait for the first

	// Guarded by p.mu.
	users    int
	released bool
}

// rank orders the objects for provider.Close. Within a rank the newest goes first.
func (o *object) rank() int {
	switch o.self.(type) {
	case *listener, *endpoint:
		return 0
	case *mw: // it may be bound to a newer region
		return 1
	}
	return 2
}

// enter holds off provider.Close until p.creating.Done is called.
func (p *provider) enter() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return verbs.ErrClosed
	}
	p.creating.Add(1)
	return nil
}

// create runs build with the parents held open, and if it succeeds records o.
func (p *provider) create(o *object, self io.Closer, build func() error, parents ...*object) error {
	if err := p.enter(); err != nil {
		return err
	}
	defer p.creating.Done()
	o.p, o.self, o.parents = p, self, parents

	p.mu.Lock()
	for _, parent := range parents {
		if parent.released {
			p.mu.Unlock()
			return verbs.ErrClosed
		}
	}
	o.hold(1)
	p.created++
	o.serial = p.created
	p.live[o] = struct{}{}
	p.mu.Unlock()

	err := build()
	if err != nil {
		o.forget()
	}
	return err
}

func (o *object) hold(delta int) {
	for _, parent := range o.parents {
		parent.users += delta
	}
}

func (o *object) forget() {
	o.p.mu.Lock()
	defer o.p.mu.Unlock()
	o.released = true
	o.hold(-1)
	delete(o.p.live, o)
}

// release runs destroy once, when nothing uses o. If that fails, o lives on.
func (o *object) release(kind string, destroy func() error) error {
	o.closing.Lock()
	defer o.closing.Unlock()
	o.p.mu.Lock()
	again, users := o.released, o.users
	o.released = users == 0
	o.p.mu.Unlock()
	if again {
		return nil
	}
	if users > 0 {
		return fmt.Errorf("close %s: %w: close what was made on it first", kind, verbs.ErrBusy)
	}
	if err := destroy(); err != nil {
		o.p.mu.Lock()
		o.released = false
		o.p.mu.Unlock()
		return fmt.Errorf("close %s: %w", kind, err)
	}
	o.forget()
	return nil
}

// own returns the backend's object behind v, which must belong to d.
func own[T interface{ device() *device }](d *device, name string, v any) (T, error) {
	t, ok := v.(T)
	switch {
	case v == nil:
		return t, check.Invalid("%s is nil", name)
	case !ok || t.device() != d:
		return t, check.Invalid("%s belongs to another device than %s", name, d.attr.Name)
	}
	return t, nil
}

// result names the operation in an error, and keeps a nil pointer out of an interface.
func result[T any](op string, v T, err error) (T, error) {
	if err != nil {
		var none T
		return none, fmt.Errorf("%s: %w", op, err)
	}
	return v, nil
}
