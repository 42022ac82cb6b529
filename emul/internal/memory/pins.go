package memory

import "slices"

// Pins are the regions that one copy or one non-blocking call is using.
type Pins []Pin

// A Pin keeps one region's memory usable.
type Pin struct {
	grant  *Grant
	region *Region // as of the pin; a window can move on
	// End is for the holder: where in its output the need for the region ends.
	End int
}

// take looks at the key last, so that whoever revokes it can wait for the pins it missed.
func (p Pin) take() bool {
	if !p.region.users.Enter() {
		return false
	}
	if p.grant.revoked.Load() {
		p.region.users.Leave()
		return false
	}
	return true
}

// Add pins the memory of g, unless its key has been revoked.
func (ps *Pins) Add(g *Grant) bool {
	p := Pin{grant: g, region: g.region}
	if n := len(*ps); n > 0 && (*ps)[n-1] == p {
		return true
	}
	if !p.take() {
		return false
	}
	*ps = append(*ps, p)
	return true
}

// Has reports whether any pin came by way of g.
func (ps Pins) Has(g *Grant) bool {
	return slices.ContainsFunc(ps, func(p Pin) bool { return p.grant == g })
}

// Lift lets go of the regions but remembers them.
func (ps Pins) Lift() {
	for _, p := range ps {
		p.region.users.Leave()
	}
}

// Renew undoes Lift, unless a key has been revoked since.
func (ps Pins) Renew() bool {
	for i, p := range ps {
		if !p.take() {
			ps[:i].Lift()
			return false
		}
	}
	return true
}

// DropFrom lets go of all but the first n pins.
func (ps *Pins) DropFrom(n int) {
	(*ps)[n:].Lift()
	*ps = (*ps)[:n]
}
