package emultest

import (
	"bytes"
	"slices"

	"github.com/goiwarp/iwarp/verbs"
)

// The ibv backend unmaps the memory of PD.Alloc with its region. Strict mode
// overwrites it, so that a read finds no data, and keeps it for a while, to see
// whether the program writes to it.
const (
	closedBytesLimit   = 8 << 20
	closedRegionsLimit = 1024
)

var filler = bytes.Repeat([]byte("used after Close"), 256)

// A closedRegion is a region from Alloc that has been closed.
type closedRegion struct {
	mr              verbs.MR
	created, closed stack
}

// filled is the part that is overwritten. Touching all of a huge region would
// make the system find memory for it.
func (r *closedRegion) filled() []byte {
	b := r.mr.Bytes()
	return b[:min(len(b), closedBytesLimit)]
}

// retire overwrites and keeps a region that is closing, if its memory is the emulator's.
func (c *checker) retire(mr verbs.MR, at stack) {
	if m, ok := mr.(interface{ Allocated() bool }); !ok || !m.Allocated() {
		return
	}
	r := &closedRegion{mr: mr, created: c.created[mr], closed: at}
	for part := range slices.Chunk(r.filled(), len(filler)) {
		copy(part, filler)
	}
	c.closed, c.closedBytes = append(c.closed, r), c.closedBytes+len(mr.Bytes())
	for len(c.closed) > closedRegionsLimit || len(c.closed) > 1 && c.closedBytes > closedBytesLimit {
		oldest := c.closed[0]
		c.checkUntouched(oldest)
		c.closed[0], c.closed = nil, c.closed[1:]
		c.closedBytes -= len(oldest.mr.Bytes())
	}
}

func (c *checker) checkUntouched(r *closedRegion) {
	for part := range slices.Chunk(r.filled(), len(filler)) {
		if !bytes.HasPrefix(filler, part) {
			c.submit(&Misuse{Kind: UsedAfterClose, Object: r.mr, Site: r.created.site(), detail: r.explain("wrote to")}, nil)
			return
		}
	}
}

// checkClosed looks for writes to all the closed regions that are kept.
func (c *checker) checkClosed() {
	for _, r := range c.closed {
		c.checkUntouched(r)
	}
}

// checkOpen reports object, or its request r, if buf lies in a closed region.
func (c *checker) checkOpen(buf []byte, act string, object any, r *request) {
	for _, closed := range c.closed {
		if overlap(buf, closed.mr.Bytes()) {
			c.submit(&Misuse{Kind: UsedAfterClose, Object: object, detail: closed.explain(act)}, r)
		}
	}
}

func (r *closedRegion) explain(act string) string {
	return "the program " + act + " the memory of a region that was closed at " + r.closed.site() +
		"; the ibv backend unmaps what Alloc gave, so the program would crash"
}
