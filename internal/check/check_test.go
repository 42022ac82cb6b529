package check_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

// An opcode that package verbs gains has a name, and fails here until it has a row.
func TestOpcodeTableIsComplete(t *testing.T) {
	require.Contains(t, verbs.Opcode(255).String(), "255", "an unknown opcode goes by its number")
	for i := range 256 {
		op := verbs.Opcode(i)
		posted := !strings.HasPrefix(op.String(), "Opcode") && op != verbs.OpRecv && op != verbs.OpRecvImm
		row := check.Op(op)
		assert.Equal(t, posted, row.Kind != check.NotPosted, "%v", op)
		assert.True(t, row.Kind == check.Data || !row.UsesReceive && !row.Imm, "%v sends no data", op)
		assert.True(t, row.UsesReceive || !row.Imm, "%v has no receive for its immediate data", op)
		assert.True(t, row.Kind != check.Atomic || row.Needs != 0, "%v is optional", op)
	}
}

func TestSend(t *testing.T) {
	dev := &verbs.DeviceAttr{
		Name: "d0", Transport: verbs.IWARP, Features: verbs.FeatureAtomics | verbs.FeatureWriteImm | verbs.FeatureMW,
		Limits: verbs.Limits{MaxMessage: 100, MaxReadSGE: 1},
	}
	qp := &verbs.QPConfig{MaxSendSGE: 2, MaxInline: 10}
	list := func(sizes ...int) (sgl []verbs.SGE) {
		for _, n := range sizes {
			sgl = append(sgl, verbs.SGE{Buf: make([]byte, n)})
		}
		return sgl
	}
	for length, wr := range map[uint32]verbs.SendWR{
		100: {SGL: list(60, 40)},
		10:  {Op: verbs.OpWrite, Flags: verbs.Inline, SGL: list(10)},
		8:   {Op: verbs.OpCmpSwap, SGL: list(8)},
		0:   {Op: verbs.OpWriteImm, Imm: 1<<32 - 1},
	} {
		n, err := check.Send(dev, qp, &wr)
		assert.NoError(t, err)
		assert.Equal(t, length, n)
	}
	for words, wr := range map[string]verbs.SendWR{
		"not an opcode of the send queue": {Op: verbs.OpRecv},
		"unknown flags":                   {Flags: 0x80},
		"the device allows 100":           {SGL: list(60, 41)},
		"created for 2":                   {SGL: list(1, 1, 1)},
		"MaxInline is 10":                 {Flags: verbs.Inline, SGL: list(11)},
		"cannot be inline":                {Op: verbs.OpRead, Flags: verbs.Inline},
		"a Read with 2 SGEs":              {Op: verbs.OpRead, SGL: list(1, 1)},
		"one SGE of 8 bytes":              {Op: verbs.OpFetchAdd, SGL: list(4, 4)},
		"Imm is set":                      {Op: verbs.OpWrite, Imm: 1},
		"Invalidate is set":               {Invalidate: 1},
		"needs Bind.MW":                   {Op: verbs.OpBindMW},
	} {
		_, err := check.Send(dev, qp, &wr)
		assert.ErrorIs(t, err, verbs.ErrInvalid, words)
		assert.ErrorContains(t, err, words)
	}
	for _, wr := range []verbs.SendWR{{Op: verbs.OpMaskedCmpSwap, SGL: list(8)}, {Op: verbs.OpWriteImm, Imm: 1 << 32}} {
		_, err := check.Send(dev, qp, &wr)
		assert.ErrorIs(t, err, errors.ErrUnsupported, "%v", wr.Op)
	}
}

func TestRangeDoesNotOverflow(t *testing.T) {
	const huge = int(^uint(0) >> 1)
	for _, r := range [][2]int{{0, 10}, {10, 0}, {4, 6}} {
		assert.NoError(t, check.Range(r[0], r[1], 10), "%v", r)
	}
	for _, r := range [][2]int{{-1, 1}, {1, -1}, {11, 0}, {4, 7}, {1, huge}, {huge, huge}} {
		assert.ErrorIs(t, check.Range(r[0], r[1], 10), verbs.ErrInvalid, "%v", r)
	}
}

func TestAcceptDefaultsToThePeersDepths(t *testing.T) {
	dev := &verbs.DeviceAttr{Transport: verbs.IWARP, Limits: verbs.Limits{MaxIRD: 16, MaxORD: 8}}
	for _, c := range []struct {
		given    verbs.ConnParams
		peer     verbs.Peer
		ird, ord int
	}{
		{peer: verbs.Peer{IRD: 2, ORD: 3}, ird: 3, ord: 2},
		{peer: verbs.Peer{IRD: 100, ORD: 100}, ird: 16, ord: 8},
		{peer: verbs.Peer{IRD: verbs.None, ORD: verbs.None}, ird: 16, ord: 8},
		{given: verbs.ConnParams{IRD: verbs.None, ORD: 1}, peer: verbs.Peer{IRD: 2, ORD: 3}, ird: 0, ord: 1},
	} {
		require.NoError(t, check.Accept(dev, &c.given, c.peer))
		assert.Equal(t, [2]int{c.ird, c.ord}, [2]int{c.given.IRD, c.given.ORD}, "%+v", c.peer)
	}
}
