package emul

import (
	"runtime"
	"sync/atomic"
)

// A latch counts brief uses of something, so that closing it can wait them out.
// Unlike a read lock, taking it never waits, so any number can be held in any order.
type latch struct{ state atomic.Int32 }

const latchShut = 1 << 30

func (l *latch) enter() bool {
	for {
		s := l.state.Load()
		if s&latchShut != 0 {
			return false
		}
		if l.state.CompareAndSwap(s, s+1) {
			return true
		}
	}
}

func (l *latch) leave() { l.state.Add(-1) }

// shut refuses new users and waits for the present ones, who never block.
func (l *latch) shut() {
	l.state.Or(latchShut)
	l.settle()
}

// settle waits until nobody is using it.
func (l *latch) settle() {
	for l.state.Load()&^latchShut != 0 {
		runtime.Gosched()
	}
}

// pins are the regions that one copy or one non-blocking call is using.
type pins []pin

type pin struct {
	grant *grant
	mr    *mr // as of the pin; a window can move on
	end   int // in a batch, where the FPDU that needs it ends
}

// take looks at the key last, so that whoever revokes it can wait for the pins it missed.
func (p pin) take() bool {
	if !p.mr.users.enter() {
		return false
	}
	if p.grant.revoked.Load() {
		p.mr.users.leave()
		return false
	}
	return true
}

// add pins the memory of g, unless its key has been revoked.
func (ps *pins) add(g *grant) bool {
	p := pin{grant: g, mr: g.mr}
	if n := len(*ps); n > 0 && (*ps)[n-1] == p {
		return true
	}
	if !p.take() {
		return false
	}
	*ps = append(*ps, p)
	return true
}

// lift lets go of the regions but remembers them.
func (ps pins) lift() {
	for _, p := range ps {
		p.mr.users.leave()
	}
}

// renew undoes lift, unless a key has been revoked since.
func (ps pins) renew() bool {
	for i, p := range ps {
		if !p.take() {
			ps[:i].lift()
			return false
		}
	}
	return true
}

// dropFrom lets go of all but the first n pins.
func (ps *pins) dropFrom(n int) {
	(*ps)[n:].lift()
	*ps = (*ps)[:n]
}
