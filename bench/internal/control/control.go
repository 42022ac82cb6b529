// Package control speaks the protocol that perftest runs on its first
// connection. Every step is one message from the client, then one of the same
// length from the server, with no header.
package control

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"

	"github.com/goiwarp/iwarp/verbs"
)

// MaxMessage is the longest message of a step.
const MaxMessage = 4096

// The least values of [Channel.Cycle] and [Channel.Line]. A peer may ask for more.
const (
	MinCycle = 4096
	MinLine  = 64
)

// AnyMTU is what an end announces that leaves the path to rdma_cm.
const AnyMTU = 1024

const (
	// version is the last one whose steps all later releases still take.
	version     = "6.06"
	versionSize = 16
	// mark follows the version's NUL, where perftest does not look.
	mark       = "iwarp/1"
	markOffset = 8

	oldestVersion = 5.70
	wideVersion   = 6.29 // from here on, a place is 8 bytes longer
	placeSize     = 56
	widePlaceSize = 64
	rkeyOffset    = 16
	addrOffset    = 24

	// An MTU is announced as one digit, which counts its doublings from this.
	mtuUnit = 128

	maxCycleBuffer = 16 << 20
	maxDocument    = 4 << 20
)

// ErrOutOfStep means that the peer sent something else than the step called for.
var ErrOutOfStep = errors.New("the peer is not running the same test with the same options")

// A Link carries messages.
type Link interface {
	Send(ctx context.Context, msg []byte) error
	// Recv is told the size that is due, for a link that does not keep messages apart.
	Recv(ctx context.Context, size int) ([]byte, error)
}

// A Channel is a control connection whose ends have greeted each other.
type Channel struct {
	// Stock is set if the peer is perftest, which knows nothing of Swap.
	Stock bool
	// Version is what the peer announced.
	Version string
	// Small messages walk through a buffer of Cycle bytes, in whole cache lines.
	Cycle, Line int
	// MTU is the smaller of the two ends'.
	MTU int
	// NoGID leaves the GID out of addresses, as perftest does on InfiniBand without -x.
	NoGID bool

	link   Link
	socket bool // addresses are text
	client bool
	wide   bool
}

// Greet exchanges versions, buffer geometry and MTUs.
func Greet(ctx context.Context, link Link, client bool, mtu int) (*Channel, error) {
	c := &Channel{link: link, client: client, MTU: mtu}
	_, c.socket = link.(*Socket)
	hello := make([]byte, versionSize)
	copy(hello, version)
	copy(hello[markOffset:], mark)
	theirs, err := c.step(ctx, hello)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(theirs, []byte("MPA ID Req")) {
		return nil, errors.New("the peer connects with rdma_cm: give both ends -R or neither, and the same fabric")
	}
	text, _, _ := bytes.Cut(theirs, []byte{0})
	number, err := strconv.ParseFloat(string(text), 64)
	if err != nil || !(number >= oldestVersion) {
		return nil, fmt.Errorf("the peer is not perftest %.2f or later: it gave its version as %+q", oldestVersion, text)
	}
	c.Version, c.wide = string(text), number >= wideVersion
	c.Stock = !bytes.Equal(theirs[markOffset:], hello[markOffset:])

	if c.Cycle, err = c.larger(ctx, "cycle buffer", MinCycle, maxCycleBuffer); err != nil {
		return nil, err
	}
	if c.Line, err = c.larger(ctx, "cache line", MinLine, c.Cycle); err != nil {
		return nil, err
	}
	if theirs, err = c.step(ctx, []byte{'0' + byte(bits.Len(uint(mtu/mtuUnit))-1), 0}); err != nil {
		return nil, err
	}
	if code := theirs[0] - '0'; code >= 1 && code <= 5 {
		c.MTU = min(mtu, mtuUnit<<code)
	}
	return c, nil
}

func (c *Channel) larger(ctx context.Context, name string, mine, limit int) (int, error) {
	msg, err := c.step(ctx, binary.BigEndian.AppendUint32(nil, uint32(mine)))
	if err != nil {
		return 0, err
	}
	theirs := binary.BigEndian.Uint32(msg)
	if theirs > uint32(limit) {
		return 0, fmt.Errorf("the peer wants a %s of %d bytes, but the limit is %d", name, theirs, limit)
	}
	return max(mine, int(theirs)), nil
}

// step sends mine, and returns the peer's message of the same length.
func (c *Channel) step(ctx context.Context, mine []byte) (theirs []byte, err error) {
	if c.client {
		if err = c.link.Send(ctx, mine); err != nil {
			return nil, err
		}
	}
	if theirs, err = c.link.Recv(ctx, len(mine)); err != nil {
		return nil, err
	}
	isPlace := func(msg []byte) bool { return len(msg) == placeSize || len(msg) == widePlaceSize }
	if len(theirs) != len(mine) && (!isPlace(mine) || !isPlace(theirs)) {
		return nil, fmt.Errorf("%w: it sent %d bytes where %d were due", ErrOutOfStep, len(theirs), len(mine))
	}
	if !c.client {
		err = c.link.Send(ctx, mine)
	}
	return theirs, err
}

// binaryPlace tells the peer where it may reach our memory, and learns the same.
func (c *Channel) binaryPlace(ctx context.Context, mine verbs.Remote) (verbs.Remote, error) {
	msg := make([]byte, placeSize, widePlaceSize)
	if c.wide {
		msg = msg[:widePlaceSize]
	}
	binary.BigEndian.PutUint32(msg[rkeyOffset:], uint32(mine.RKey))
	binary.BigEndian.PutUint64(msg[addrOffset:], uint64(mine.Addr))
	msg, err := c.step(ctx, msg)
	if err != nil {
		return verbs.Remote{}, err
	}
	return verbs.Remote{
		RKey: verbs.RKey(binary.BigEndian.Uint32(msg[rkeyOffset:])),
		Addr: verbs.Addr(binary.BigEndian.Uint64(msg[addrOffset:])),
	}, nil
}

// A Row is a line of perftest's bandwidth table, in the units printed there.
type Row struct {
	Size, Messages      uint64
	Peak, Average, Rate float64
}

// Valid reports whether the figures could have been measured. The server of a
// one-way test answers with whatever its memory held.
func (r Row) Valid() bool {
	for _, v := range []float64{r.Peak, r.Average, r.Rate} {
		if !(v >= 0 && v < 1e15) {
			return false
		}
	}
	return r.Size <= math.MaxInt32 && r.Messages <= math.MaxInt64
}

// Report exchanges rows.
func (c *Channel) Report(ctx context.Context, mine Row) (Row, error) {
	words := [...]uint64{
		mine.Size, mine.Messages, math.Float64bits(mine.Peak), math.Float64bits(mine.Average), math.Float64bits(mine.Rate),
	}
	for i := range words {
		var err error
		if words[i], err = c.word(ctx, words[i]); err != nil {
			return Row{}, err
		}
	}
	return Row{
		words[0], words[1], math.Float64frombits(words[2]), math.Float64frombits(words[3]), math.Float64frombits(words[4]),
	}, nil
}

func (c *Channel) word(ctx context.Context, mine uint64) (uint64, error) {
	msg, err := c.step(ctx, binary.BigEndian.AppendUint64(nil, mine))
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(msg), nil
}

// Swap exchanges two values as JSON, with a peer that is not stock: first the
// lengths, then both texts in pieces, the shorter one padded.
func (c *Channel) Swap(ctx context.Context, mine, theirs any) error {
	out, err := json.Marshal(mine)
	if err != nil {
		return err
	}
	length, err := c.word(ctx, uint64(len(out)))
	if err != nil {
		return err
	}
	if length > maxDocument {
		return fmt.Errorf("%w: it announced %d bytes, but the limit is %d", ErrOutOfStep, length, maxDocument)
	}
	out = append(out, make([]byte, max(int(length)-len(out), 0))...)
	var in []byte
	for len(in) < len(out) {
		piece, err := c.step(ctx, out[len(in):min(len(in)+MaxMessage, len(out))])
		if err != nil {
			return err
		}
		in = append(in, piece...)
	}
	if err := json.Unmarshal(in[:length], theirs); err != nil {
		return fmt.Errorf("%w: %w", ErrOutOfStep, err)
	}
	return nil
}
