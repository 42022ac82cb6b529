package memory

import (
	"errors"
	"fmt"
	"sync"

	"github.com/goiwarp/iwarp/verbs"
)

// A View is the memory that one QP may use. Its methods need the QP's lock.
type View struct {
	Domain *Domain
	// Unbinding, if set, is told of a window that is losing its grant.
	Unbinding func(*Grant)

	lock    sync.Locker
	recent  [4]*Grant
	windows []*Window
}

// Open readies a view for a QP that has the given lock.
func (v *View) Open(d *Domain, lock sync.Locker) {
	v.Domain, v.lock = d, lock
	d.views.Add(1)
}

// Close unbinds the view's windows.
func (v *View) Close() {
	for len(v.windows) > 0 {
		v.windows[0].unbind()
	}
	clear(v.recent[:])
	v.Domain.views.Add(-1)
}

// Lookup finds the grant of a key that the QP may use in a domain. foreign tells
// of one that is valid for others only.
func (v *View) Lookup(key verbs.RKey, in *Domain) (g *Grant, foreign bool) {
	for _, g := range v.recent {
		if g != nil && g.Key == key && g.domain == in && !g.revoked.Load() {
			return g, false
		}
	}
	return v.search(key, in)
}

func (v *View) search(key verbs.RKey, in *Domain) (g *Grant, foreign bool) {
	t := in.Table
	t.mu.RLock()
	defer t.mu.RUnlock()
	switch g = t.grants[index(key)]; {
	case g == nil || g.Key != key || g.revoked.Load():
		return nil, false
	case g.domain != in || g.window != nil && g.window.view != v:
		return nil, true
	case g.window == nil:
		copy(v.recent[1:], v.recent[:])
		v.recent[0] = g
	}
	return g, false
}

// local checks a non-empty SGE and returns the grant of its region.
func (v *View) local(sge *verbs.SGE, in *Domain, need verbs.Access) (*Grant, error) {
	g, foreign := v.Lookup(verbs.RKey(sge.LKey), in)
	switch {
	case foreign:
		return nil, fmt.Errorf("key %#x belongs to another protection domain", sge.LKey)
	case g == nil || g.window != nil || g.under != nil:
		return nil, errNoRegion(sge)
	case g.Access&need != need:
		return nil, fmt.Errorf("the region of key %#x lacks %v", sge.LKey, need&^g.Access)
	}
	if at := Address(sge.Buf) - Address(g.Buf); at > uintptr(len(g.Buf)) || len(sge.Buf) > len(g.Buf)-int(at) {
		return nil, fmt.Errorf("a buffer of %d bytes is not within the region of key %#x", len(sge.Buf), sge.LKey)
	}
	return g, nil
}

func errNoRegion(sge *verbs.SGE) error {
	return fmt.Errorf("key %#x names no region, or one that was closed or invalidated", sge.LKey)
}

// Check checks that every element of a list is in a region of the domain that allows need.
func (v *View) Check(sgl []verbs.SGE, in *Domain, need verbs.Access) error {
	for i := range sgl {
		if len(sgl[i].Buf) > 0 {
			if _, err := v.local(&sgl[i], in, need); err != nil {
				return err
			}
		}
	}
	return nil
}

// Span appends the n bytes at offset in a list to parts, and checks and pins their regions.
func (v *View) Span(parts [][]byte, held *Pins, sgl []verbs.SGE, in *Domain, need verbs.Access, offset uint64, n int) ([][]byte, error) {
	for i := 0; n > 0; i++ {
		sge := &sgl[i]
		if size := uint64(len(sge.Buf)); offset >= size {
			offset -= size
			continue
		}
		g, err := v.local(sge, in, need)
		if err != nil {
			return parts, err
		}
		if !held.Add(g) {
			return parts, errNoRegion(sge)
		}
		part := sge.Buf[offset:]
		part = part[:min(n, len(part))]
		parts, offset, n = append(parts, part), 0, n-len(part)
	}
	return parts, nil
}

// Locate names the first byte of a list as a peer would, unless the list is empty.
func (v *View) Locate(sgl []verbs.SGE) (verbs.Remote, bool) {
	for _, sge := range sgl {
		if g, _ := v.Lookup(verbs.RKey(sge.LKey), v.Domain); g != nil && len(sge.Buf) > 0 {
			return verbs.Remote{RKey: g.Key, Addr: g.Base + verbs.Addr(Address(sge.Buf)-Address(g.Buf))}, true
		}
	}
	return verbs.Remote{}, false
}

const remoteAccess = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic

// Invalidate revokes a key, for the program or for the peer.
func (v *View) Invalidate(key verbs.RKey, byPeer bool) error {
	g, foreign := v.Lookup(key, v.Domain)
	switch {
	case foreign:
		return errors.New("it belongs to another protection domain or QP")
	case g == nil:
		return errors.New("it is not valid")
	case g.under != nil:
		return errors.New("it is of a type 1 window, which a bind of no bytes revokes")
	case g.window != nil:
		g.window.unbind()
		return nil
	case !v.Domain.Table.InvalidateRegions:
		return errors.New("the device cannot invalidate a region's own key")
	case g.region.holder.InUse():
		return errors.New("a window is bound to its region")
	case byPeer && g.Access&remoteAccess == 0:
		return errors.New("its region has no remote rights")
	case byPeer && v.Domain.views.Load() > 1: // RFC 5040 §8.1.1
		return errors.New("its region is shared by several connections; grant a window instead")
	}
	g.revoked.Store(true)
	g.region.users.Wait() // another QP may be in mid-copy
	return nil
}
