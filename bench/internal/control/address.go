package control

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

// An Address is what one end says of a QP. With rdma_cm only Memory is sent.
type Address struct {
	Memory verbs.Remote
	QP     verbs.QPAddr
	// Reads is how many of the peer's Reads and atomics may be in progress.
	Reads int
}

// Introduce tells the peer of one of our QPs, and learns of its counterpart. It also
// serves as a barrier.
func (c *Channel) Introduce(ctx context.Context, mine Address) (theirs Address, err error) {
	if !c.socket {
		theirs.Memory, err = c.binaryPlace(ctx, mine.Memory)
		return theirs, err
	}
	msg, err := c.step(ctx, mine.text(!c.NoGID))
	if err != nil {
		return theirs, err
	}
	return parseAddress(msg, !c.NoGID)
}

// Place is Introduce for memory alone.
func (c *Channel) Place(ctx context.Context, mine verbs.Remote) (verbs.Remote, error) {
	theirs, err := c.Introduce(ctx, Address{Memory: mine})
	return theirs.Memory, err
}

// text gives hexadecimal fields between colons, and a NUL. The last field is the
// number of an SRQ, which only XRC uses.
func (a Address) text(withGID bool) []byte {
	msg := fmt.Appendf(nil, "%04x:%04x:%06x:%06x:%08x:%016x:",
		a.QP.LID, min(a.Reads, 0xffff), a.QP.Num, a.QP.PSN, a.Memory.RKey, a.Memory.Addr)
	if !withGID {
		return append(msg, "00000000\x00"...)
	}
	for _, b := range a.QP.GID {
		msg = fmt.Appendf(msg, "%02x:", b)
	}
	return append(msg, "00000000:\x00"...)
}

func parseAddress(msg []byte, withGID bool) (a Address, err error) {
	fields, valid := strings.Split(string(msg), ":"), true
	next := func(bits int) uint64 {
		if len(fields) < 2 { // the SRQ's number must follow
			valid = false
			return 0
		}
		n, err := strconv.ParseUint(fields[0], 16, bits)
		fields, valid = fields[1:], valid && err == nil
		return n
	}
	a.QP.LID, a.Reads, a.QP.Num, a.QP.PSN = verbs.LID(next(16)), int(next(16)), uint32(next(24)), verbs.PSN(next(24))
	a.Memory.RKey, a.Memory.Addr = verbs.RKey(next(32)), verbs.Addr(next(64))
	if withGID {
		for i := range a.QP.GID {
			a.QP.GID[i] = byte(next(8))
		}
	}
	switch {
	case valid && !withGID && len(fields) > 1:
		return a, fmt.Errorf("%w: it gave a GID (-x)", ErrOutOfStep)
	case !valid:
		return a, fmt.Errorf("%w: it gave the address of its QP as %+q", ErrOutOfStep, msg)
	}
	return a, nil
}
