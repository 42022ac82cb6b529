package emul

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/goiwarp/iwarp/verbs"
)

// A resource is anything that a program creates and closes.
type resource interface {
	// release frees it. It is called once, when nothing uses it.
	release(byProvider bool)
}

// An object is the life of a resource: what keeps it open, and what it keeps open.
type object struct {
	p       *Provider
	self    resource
	kind    string
	parents []*object
	serial  uint64
	users   int // under p.mu

	closed  atomic.Bool
	closeMu sync.Mutex // so that a second Close waits for the first
}

// adopt starts the life of a resource that is ready for use. If it fails, the
// resource has been released.
func (p *Provider) adopt(o *object, kind string, self resource, parents ...*object) error {
	if o.p == nil { // else others may be reading it
		o.p = p
	}
	o.kind, o.self = kind, self
	o.closeMu.Lock()
	err := o.register(parents)
	if err != nil {
		o.closed.Store(true)
		o.closeMu.Unlock()
		self.release(false)
		return fmt.Errorf("create %s: %w", kind, err)
	}
	for i := 0; i < len(p.cfg.Hooks) && err == nil; i++ {
		if created := p.cfg.Hooks[i].Created; created != nil {
			err = created(self)
		}
	}
	o.closeMu.Unlock()
	if err != nil {
		_ = o.close(false) // nothing uses it yet
		return fmt.Errorf("create %s: %w", kind, err)
	}
	return nil
}

func (o *object) register(parents []*object) error {
	p := o.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.objects == nil {
		return fmt.Errorf("the provider is %w", verbs.ErrClosed)
	}
	for _, parent := range parents {
		if parent.closed.Load() {
			return fmt.Errorf("the %s is %w", parent.kind, verbs.ErrClosed)
		}
	}
	for _, parent := range parents {
		parent.users++
	}
	p.serial++
	o.parents, o.serial = parents, p.serial
	p.objects[o] = struct{}{}
	return nil
}

// A windowCount is a region's object as package memory sees it.
type windowCount object

// Use changes the count of the object's users, unless it is closed.
func (o *windowCount) Use(delta int) bool {
	o.p.mu.Lock()
	defer o.p.mu.Unlock()
	if o.closed.Load() {
		return false
	}
	o.users += delta
	return true
}

func (o *windowCount) InUse() bool {
	o.p.mu.Lock()
	defer o.p.mu.Unlock()
	return o.users > 0
}

func (o *object) Close() error { return o.close(false) }

func (o *object) close(byProvider bool) error {
	o.closeMu.Lock()
	defer o.closeMu.Unlock()
	if o.closed.Load() {
		return nil
	}
	p := o.p
	p.mu.Lock()
	users := o.users
	o.closed.Store(users == 0 || byProvider)
	p.mu.Unlock()
	if !o.closed.Load() {
		return fmt.Errorf("close %s: %w by %d other objects; close them first", o.kind, verbs.ErrBusy, users)
	}
	o.self.release(byProvider)
	for i := range p.cfg.Hooks {
		if closed := p.cfg.Hooks[i].Closed; closed != nil {
			closed(o.self, byProvider)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, parent := range o.parents {
		parent.users--
	}
	delete(p.objects, o)
	return nil
}

// errClosed is the error of a call on a closed object.
func (o *object) errClosed(call string) error {
	return fmt.Errorf("%s: the %s is %w", call, o.kind, verbs.ErrClosed)
}
