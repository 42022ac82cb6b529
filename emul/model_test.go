package emul_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/check"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// choppy is a network whose reads return pieces of the given sizes, in turn.
type choppy struct {
	emul.Network
	sizes []int
}

func (n choppy) Dial(ctx context.Context, local, remote netip.AddrPort) (net.Conn, error) {
	return n.wrap(n.Network.Dial(ctx, local, remote))
}

func (n choppy) Listen(addr netip.AddrPort) (net.Listener, error) {
	ln, err := n.Network.Listen(addr)
	return choppyListener{ln, n}, err
}

func (n choppy) wrap(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &choppyConn{Conn: conn, sizes: n.sizes}, nil
}

type choppyListener struct {
	net.Listener
	network choppy
}

func (l choppyListener) Accept() (net.Conn, error) { return l.network.wrap(l.Listener.Accept()) }

type choppyConn struct {
	net.Conn
	sizes []int
	reads int
}

func (c *choppyConn) Read(b []byte) (int, error) {
	c.reads++
	return c.Conn.Read(b[:min(len(b), c.sizes[c.reads%len(c.sizes)])])
}

func pick[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func upTo(t *rapid.T, label string, n int) int { return rapid.IntRange(0, n).Draw(t, label) }

func drawConfig(t *rapid.T, network emul.Network) emul.Config {
	return emul.Config{
		Network:      network,
		Portable:     pick(t, "portable", false, true),
		CRC:          pick(t, "CRC", emul.CRCOff, emul.CRCOff, emul.CRCOn),
		Markers:      pick(t, "markers", false, false, true),
		Unaligned:    pick(t, "unaligned", false, true),
		MSS:          pick(t, "MSS", 0, 1460, 1399, 536, 9000),
		SocketBuffer: pick(t, "socket buffer", 0, 32<<10),
		Spin:         pick(t, "spin", verbs.None, 20),
	}
}

const (
	targetSize = 160 << 10
	maxPieces  = 4
	maxInline  = 64
)

// A plan is one side's work, and what a simple model says must come of it. The
// model runs requests one at a time, in the order posted.
type plan struct {
	from, to *side
	source   *region
	target   *region // at the far side
	model    []byte  // what target should hold
	unfenced [][2]int

	wrs          []verbs.SendWR
	sends, recvs []verbs.Completion
	buffers      map[*region][]byte // what each sink and receive should hold

	// On RoCE and InfiniBand receives can be late, so the test posts them.
	onFabric bool
	receives []verbs.RecvWR
	inboxes  []*region
}

// scatter cuts n bytes of a region into pieces, and lists them backwards.
func scatter(t *rapid.T, g *region, offset, n int) (sgl []verbs.SGE) {
	for range upTo(t, "cuts", maxPieces-1) {
		piece := upTo(t, "piece", n)
		sgl = append(sgl, g.sgl(offset, piece)...)
		offset, n = offset+piece, n-piece
	}
	sgl = append(sgl, g.sgl(offset, n)...)
	slices.Reverse(sgl)
	return sgl
}

// receive posts the receive that a message consumes.
func (p *plan) receive(t *rapid.T, want verbs.Completion, data []byte) {
	size := len(data) + upTo(t, "spare", 9)
	g, expected := p.to.blank(size+1), make([]byte, size+1)
	sgl := scatter(t, g, 0, size)
	offset := size
	for _, sge := range sgl {
		offset -= len(sge.Buf)
		data = data[copy(expected[offset:][:len(sge.Buf)], data):]
	}
	p.buffers[g] = expected
	p.recvs, p.inboxes = append(p.recvs, want), append(p.inboxes, g)
	if p.receives = append(p.receives, verbs.RecvWR{ID: want.ID, SGL: sgl}); !p.onFabric {
		p.postReceives(1)
	}
}

func (p *plan) postReceives(n int) {
	_, err := p.to.qp.PostRecv(p.receives[:n])
	require.NoError(p.to.t, err)
	p.receives = p.receives[n:]
}

// fetch gives a Read or atomic a sink, which should get the target's bytes.
func (p *plan) fetch(wr *verbs.SendWR, offset, n int) {
	sink := p.from.blank(n + 1)
	wr.SGL = sink.sgl(0, n)
	p.buffers[sink] = append(bytes.Clone(p.model[offset:][:n]), 0)
	p.unfenced = append(p.unfenced, [2]int{offset, offset + n})
}

func (p *plan) add(t *rapid.T, op verbs.Opcode, flags verbs.SendFlags) {
	n := upTo(t, "size", pick(t, "scale", maxInline, 1100, 5000, targetSize))
	if check.Op(op).Kind == check.Atomic {
		n = 8
	}
	// Small requests crowd together, so that they overlap.
	offset := upTo(t, "offset", min(targetSize-n, 64+n))
	if check.Op(op).Kind == check.Atomic {
		offset &^= 7
	}
	wr := verbs.SendWR{ID: uint64(len(p.wrs)), Op: op, Flags: flags, Remote: p.target.Remote().Add(offset)}
	var data []byte
	if check.Op(op).Kind == check.Data {
		wr.SGL = scatter(t, p.source, upTo(t, "source", targetSize-n), n)
		for _, sge := range wr.SGL {
			data = append(data, sge.Buf...)
		}
		if n <= maxInline {
			wr.Flags |= pick(t, "inline", 0, verbs.Inline)
		}
	}
	// A Write may overtake an earlier Read or atomic unless it is fenced (RFC 5040 §5.5).
	// On InfiniBand an atomic may too.
	writes := op == verbs.OpWrite || op == verbs.OpWriteImm || p.onFabric && check.Op(op).Kind == check.Atomic
	if writes && slices.ContainsFunc(p.unfenced, func(r [2]int) bool { return r[0] < offset+n && offset < r[1] }) {
		wr.Flags |= verbs.Fence
	}
	if wr.Flags&verbs.Fence != 0 {
		p.unfenced = nil
	}

	arrival := verbs.Completion{ID: wr.ID, Op: verbs.OpRecv, Length: uint32(n)}
	if op == verbs.OpWriteImm || op == verbs.OpSendImm {
		if wr.Imm = rapid.Uint64().Draw(t, "immediate"); p.onFabric {
			wr.Imm &= math.MaxUint32
		}
		arrival.HasImm, arrival.Imm = true, wr.Imm
	}
	switch op {
	case verbs.OpLocalInvalidate:
		wr.Invalidate = p.from.blank(1).Remote().RKey
	case verbs.OpBindMW:
		mw, err := p.from.pd.AllocMW()
		require.NoError(t, err)
		wr.Bind = verbs.Bind{MW: mw, MR: p.source.MR, Length: 1, Access: verbs.RemoteRead}
	case verbs.OpSendInvalidate:
		wr.Invalidate = p.to.blank(1).Remote().RKey
		arrival.Invalidated, arrival.InvalidatedKey = true, wr.Invalidate
		fallthrough
	case verbs.OpSend, verbs.OpSendImm:
		p.receive(t, arrival, data)
	case verbs.OpWriteImm:
		arrival.Op = verbs.OpRecvImm
		p.receive(t, arrival, nil)
		fallthrough
	case verbs.OpWrite:
		copy(p.model[offset:], data)
	case verbs.OpRead:
		p.fetch(&wr, offset, n)
	default:
		p.fetch(&wr, offset, n)
		p.atomic(t, &wr, p.model[offset:])
	}
	p.wrs = append(p.wrs, wr)
	if flags&verbs.Unsignaled == 0 {
		p.sends = append(p.sends, verbs.Completion{ID: wr.ID, Op: op})
	}
}

func (p *plan) atomic(t *rapid.T, wr *verbs.SendWR, word []byte) {
	old := binary.NativeEndian.Uint64(word)
	value, mask := rapid.Uint64().Draw(t, "operand"), rapid.Uint64().Draw(t, "mask")
	a := verbs.Atomic{Add: value, AddMask: mask, Swap: value, SwapMask: mask, CompareMask: ^mask, Compare: old ^ pick(t, "miss", 0, mask, 1)}
	wr.Atomic = a
	binary.NativeEndian.PutUint64(word, map[verbs.Opcode]uint64{
		verbs.OpFetchAdd:       old + value,
		verbs.OpMaskedFetchAdd: wire.MaskedAdd(old, value, mask),
		verbs.OpCmpSwap:        wire.MaskedSwap(old, value, math.MaxUint64, a.Compare, math.MaxUint64),
		verbs.OpMaskedCmpSwap:  wire.MaskedSwap(old, value, mask, a.Compare, a.CompareMask),
	}[wr.Op])
}

var modelSource, modelTarget = noise(1, targetSize), noise(2, targetSize)

func newPlan(from, to *side) *plan {
	return &plan{from: from, to: to, source: from.region(modelSource), target: to.region(modelTarget), model: bytes.Clone(modelTarget), buffers: map[*region][]byte{}}
}

func drawPlan(t *rapid.T, from, to *side) *plan {
	p := newPlan(from, to)
	for range upTo(t, "requests", 40) {
		p.add(t,
			pick(t, "op", verbs.OpWrite, verbs.OpRead, verbs.OpSend, verbs.OpWriteImm, verbs.OpSendInvalidate,
				verbs.OpFetchAdd, verbs.OpCmpSwap, verbs.OpMaskedFetchAdd, verbs.OpMaskedCmpSwap),
			pick(t, "flags", 0, verbs.Unsignaled, verbs.Solicited, verbs.Fence, verbs.Fence|verbs.Unsignaled))
	}
	// Its completions, at both ends, vouch for all before it.
	p.add(t, verbs.OpSend, 0)
	return p
}

// check collects the plan's completions, and compares them and memory with the model.
func (p *plan) check(t *rapid.T) {
	for _, want := range p.sends {
		got := p.from.expect(p.from.scq, want.ID, verbs.StatusOK)
		require.Equal(t, want.Op, got.Op)
		if want.Op == verbs.OpRead {
			require.Len(t, p.wrs[want.ID].SGL[0].Buf, int(got.Length))
		}
	}
	for _, want := range p.recvs {
		got := p.to.expect(p.to.rcq, want.ID, verbs.StatusOK)
		require.True(t, got.QP == p.to.qp)
		got.QP = nil
		require.Equal(t, want, got)
	}
	p.from.expectEmpty(p.from.scq)
	p.to.expectEmpty(p.to.rcq)
	p.checkMemory(t)
}

func (p *plan) checkMemory(t *rapid.T) {
	sameBytes(t, p.model, p.target.Bytes(), "the target")
	sameBytes(t, modelSource, p.source.Bytes(), "the source")
	for g, want := range p.buffers {
		sameBytes(t, want, g.Bytes(), "a sink or receive")
	}
}

// A failure prints its seed. Run longer with -rapid.checks.
func TestRandomTrafficAgreesWithModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var network emul.Network
		if pick(t, "in memory", false, true) {
			sizes := rapid.SliceOfN(rapid.IntRange(1, 600), 0, 5).Draw(t, "read sizes")
			buffer := pick(t, "buffer", 0, 1000, 20000)
			network = choppy{emultest.NewNetwork(emultest.NetworkConfig{Buffer: buffer}), append(sizes, pick(t, "long read", 3001, 1<<20))}
		}
		initiator := drawConfig(t, network)
		initiator.Revision = pick(t, "revision", 2, 2, 1)
		initiator.RTR = pick(t, "RTR", emul.RTRRead, emul.RTRWrite, emul.RTRSend, emul.NoRTR)
		var depths verbs.ConnParams
		if initiator.Revision == 2 { // revision 1 cannot tell them to the responder
			depths.IRD, depths.ORD = pick(t, "IRD", 0, 1, 3), pick(t, "ORD", 0, 1, 2)
		}
		a, b := joinWith(newRig(t, initiator), newRig(t, drawConfig(t, network)),
			verbs.QPConfig{MaxSendSGE: maxPieces, MaxRecvSGE: maxPieces, MaxInline: maxInline}, depths)

		plans := []*plan{drawPlan(t, a, b), drawPlan(t, b, a)}
		for rest := [][]verbs.SendWR{plans[0].wrs, plans[1].wrs}; len(rest[0])+len(rest[1]) > 0; {
			i := upTo(t, "side", 1)
			if len(rest[i]) == 0 {
				i = 1 - i
			}
			n := 1 + upTo(t, "batch", len(rest[i])-1)
			plans[i].from.post(rest[i][:n]...)
			rest[i] = rest[i][n:]
		}
		first := upTo(t, "polled first", 1)
		plans[first].check(t)
		plans[1-first].check(t)
	})
}
