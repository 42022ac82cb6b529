package rdmap_test

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/ddp"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/rdmap"
)

func codeOf(c rdmap.Cause) wire.Code { return wire.Code{byte(c.Layer()), c.Type(), c.Code()} }

func vector(name string) []byte { return wire.Payload(wire.ULPDU(name)) }

// RFC 5040 figure 4 and RFC 7306 figure 2.
func TestOpcodes(t *testing.T) {
	const tagged = -1
	queues := []int{tagged, 1, tagged, 0, 0, 0, 0, 2, 0, 0, 1, 3}
	for op := range rdmap.Opcode(16) {
		for queue := tagged; queue < 5; queue++ {
			for version := range uint8(4) {
				// Bits 4 and 5 are reserved.
				h := ddp.Header{Version: 1, ULP: version<<6 | 0x30 | uint8(op), Tagged: queue == tagged, QN: ddp.QN(max(queue, 0))}
				got, err := rdmap.Classify(&h)
				require.Equal(t, op, got)
				switch h.ULP &^= 0x30; {
				case version != 1:
					require.Equal(t, rdmap.ErrVersion, err)
				case int(op) >= len(queues) || queues[op] != queue:
					require.Equal(t, rdmap.ErrOpcode, err)
				default:
					require.NoError(t, err)
					require.Equal(t, h, op.Header())
				}
			}
		}
		require.Equal(t, op >= 3 && op <= 6, op.IsSend())
		require.Equal(t, op == 8 || op == 9, op.IsImmediate())
		require.Equal(t, op == 5 || op == 6 || op == 9, op.Solicited())
		require.Equal(t, op == 4 || op == 6, op.Invalidates())
	}
}

// codec checks a fixed-length payload both ways.
func codec[T any](t *testing.T, b []byte, want T, parse func([]byte) (T, error), encode func(*T, []byte) []byte) {
	t.Helper()
	require.Equal(t, b, encode(&want, nil))
	got, err := parse(b)
	require.NoError(t, err)
	require.Equal(t, want, got)
	for _, wrong := range [][]byte{nil, b[1:], append(b[:len(b):len(b)], 0)} {
		_, err = parse(wrong)
		require.ErrorContains(t, err, fmt.Sprintf("of %d bytes", len(wrong)))
	}
}

func appendImmediate(v *uint64, b []byte) []byte { return rdmap.AppendImmediate(b, *v) }

func TestPayloadVectors(t *testing.T) {
	codec(t, vector("Read RTR"), rdmap.ReadRequest{SinkSTag: 1, SinkTO: 1, SourceSTag: 1, SourceTO: 1},
		rdmap.ParseReadRequest, (*rdmap.ReadRequest).Append)
	codec(t, wire.Hex("00000001 0000000200000003 00000004 00000005 0000000600000007"),
		rdmap.ReadRequest{SinkSTag: 1, SinkTO: 2<<32 | 3, Size: 4, SourceSTag: 5, SourceTO: 6<<32 | 7},
		rdmap.ParseReadRequest, (*rdmap.ReadRequest).Append)
	codec(t, vector("FetchAdd"), rdmap.AtomicRequest{ID: 7, STag: 0x100, TO: 0x1000, Data: 5, CompareMask: math.MaxUint64},
		rdmap.ParseAtomicRequest, (*rdmap.AtomicRequest).Append)
	codec(t, wire.Payload(wire.CmpSwap(1, 1, wire.Place{STag: 2, TO: 3}, 4, 5, 6, 7)),
		rdmap.AtomicRequest{Op: rdmap.CmpSwap, ID: 1, STag: 2, TO: 3, Data: 4, Mask: 5, Compare: 6, CompareMask: 7},
		rdmap.ParseAtomicRequest, (*rdmap.AtomicRequest).Append)
	codec(t, vector("Atomic Response"), rdmap.AtomicResponse{ID: 7, Original: 42},
		rdmap.ParseAtomicResponse, (*rdmap.AtomicResponse).Append)
	codec(t, vector("Immediate Data"), 0x05060708_01020304, rdmap.ParseImmediate, appendImmediate)
}

func TestTerminateVectors(t *testing.T) {
	hello := ddp.Header{Last: true, Version: 1, ULP: 0x43, MSN: 1}
	read := wire.ReadRequest(3, wire.Place{STag: 1, TO: 2}, 4, wire.Place{STag: 5, TO: 6})
	write := wire.Write(wire.Place{STag: 1, TO: 2}, make([]byte, 6))
	for _, c := range []struct {
		segment []byte
		want    rdmap.Terminate
		text    string
	}{
		{wire.ULPDU("Terminate no buffer"),
			rdmap.Terminate{Cause: rdmap.CauseOf(ddp.ErrNoBuffer), HasHeader: true, Header: hello, HasLength: true, Length: 23},
			"a message found no receive posted: Send with MSN 1"},
		{wire.ULPDU("Terminate CRC"), rdmap.Terminate{Cause: rdmap.CauseOf(mpa.ErrCRC)}, "an FPDU had a bad CRC"},
		{wire.Terminate(wire.Code{1, 1, 1}, write, wire.EchoTagged),
			rdmap.Terminate{Cause: rdmap.CauseOf(ddp.ErrBounds), HasHeader: true, HasLength: true, Length: 20,
				Header: ddp.Header{Tagged: true, Last: true, Version: 1, ULP: 0x40, STag: 1, TO: 2}},
			"a tagged segment fell outside its buffer: Write at 0x2, STag 0x1"},
		{wire.Terminate(wire.Code{0, 1, 2}, read, wire.EchoRead),
			rdmap.Terminate{Cause: rdmap.ErrAccess, HasHeader: true, HasLength: true, Length: 46, HasRequest: true,
				Header:  ddp.Header{Last: true, Version: 1, ULP: 0x41, QN: 1, MSN: 3},
				Request: rdmap.ReadRequest{SinkSTag: 1, SinkTO: 2, Size: 4, SourceSTag: 5, SourceTO: 6}},
			"a buffer's access rights did not allow the operation: Read Request for 4 bytes at 0x6, STag 0x5"},
	} {
		require.Equal(t, c.segment, c.want.AppendSegment(nil))
		payload := wire.Payload(c.segment)
		got, err := rdmap.ParseTerminate(payload)
		require.NoError(t, err)
		c.want.Control = [4]byte(payload)
		require.Equal(t, c.want, got)
		require.Equal(t, c.text, got.String())

		// Everything after the control word is optional.
		for short := range payload {
			got, err := rdmap.ParseTerminate(payload[:short:short])
			require.Equal(t, short < 4, err != nil)
			require.True(t, short < 4 || got.Cause == c.want.Cause)
		}
	}
}

// The control words were observed from Linux 6.12.
func TestSiwTerminates(t *testing.T) {
	for control, want := range map[string]wire.Code{
		"21020300": {1, 2, 2}, "21030300": {1, 2, 3}, "11000300": {1, 1, 0}, "11010300": {1, 1, 1},
		"10000700": {0, 1, 0}, "10010700": {0, 1, 1}, "10020700": {0, 1, 2}, "01000300": {1, 0, 0}, "02020000": {2, 0, 2},
	} {
		got, err := rdmap.ParseTerminate(wire.Hex(control))
		require.NoError(t, err)
		require.True(t, got.SIW, control)
		require.Equal(t, want, codeOf(got.Cause), control)
	}

	got, err := rdmap.ParseTerminate(vector("siw Terminate no buffer"))
	require.NoError(t, err)
	require.Equal(t, "a message found no receive posted: Send with MSN 1", got.String())

	// This one is defined in both layouts.
	got, err = rdmap.ParseTerminate(wire.Hex("20060000"))
	require.NoError(t, err)
	require.Equal(t, wire.Code{2, 0, 6}, codeOf(got.Cause))
	require.Contains(t, got.String(), "unexpected opcode")
}

// Every cause of RFC 6580 §3 has words, and is read in the RFC's layout even
// without flags.
func TestEveryCause(t *testing.T) {
	for _, c := range []struct {
		layer, typ byte
		codes      []byte
		errs       []error
	}{
		{0, 0, []byte{0}, []error{errors.New("any other error")}},
		{0, 1, []byte{0, 1, 2, 3, 4, 9, 0xFF}, []error{rdmap.ErrInvalidSTag, rdmap.ErrBounds, rdmap.ErrAccess, rdmap.ErrForeignSTag,
			rdmap.ErrTOWrap, rdmap.ErrCannotInvalidate, rdmap.ErrProtection}},
		{0, 2, []byte{5, 6, 7, 8, 9, 0xFF}, []error{rdmap.ErrVersion, rdmap.ErrOpcode, rdmap.ErrStream, rdmap.ErrGlobal,
			rdmap.ErrInvalidateOperation, rdmap.ErrOperation}},
		{1, 0, []byte{0}, []error{ddp.ErrCatastrophic}},
		{1, 1, []byte{0, 1, 2, 3, 4}, []error{ddp.ErrInvalidSTag, ddp.ErrBounds, ddp.ErrForeignSTag, ddp.ErrTOWrap, ddp.ErrTaggedVersion}},
		{1, 2, []byte{1, 2, 3, 4, 5, 6}, []error{ddp.ErrInvalidQN, ddp.ErrNoBuffer, ddp.ErrMSNRange, ddp.ErrInvalidMO, ddp.ErrTooLong,
			ddp.ErrUntaggedVersion}},
		{2, 0, []byte{1, 2, 3, 4, 5, 6, 7}, []error{mpa.ErrClosed, mpa.ErrCRC, mpa.ErrMarker, mpa.ErrSetup, mpa.ErrCatastrophic,
			mpa.ErrIRD, mpa.ErrRTR}},
	} {
		for i, code := range c.codes {
			sent := rdmap.Terminate{Cause: rdmap.CauseOf(fmt.Errorf("wrapped: %w", c.errs[i]))}
			require.Equal(t, wire.Terminate(wire.Code{c.layer, c.typ, code}, nil, wire.EchoNone), sent.AppendSegment(nil))
			require.NotContains(t, sent.Cause.Error(), "no RFC")
			require.Equal(t, c.typ == 1, sent.Cause.Protection())
			got, err := rdmap.ParseTerminate(sent.Append(nil))
			require.NoError(t, err)
			require.Equal(t, sent.Cause, got.Cause)
		}
	}
	require.EqualError(t, rdmap.Cause(0x7301), "an error that no RFC defines, 7/3/1")
}

func FuzzTerminate(f *testing.F) {
	for _, name := range []string{"Terminate no buffer", "Terminate CRC", "siw Terminate no buffer"} {
		f.Add(vector(name))
	}
	f.Add(wire.Payload(wire.Terminate(wire.Code{0, 1, 0}, wire.ULPDU("Read RTR"), wire.EchoRead)))
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := rdmap.ParseTerminate(b)
		require.Equal(t, len(b) < 4, err != nil)
		require.NotEmpty(t, first.String())
		again, err := rdmap.ParseTerminate(first.Append(nil))
		require.NoError(t, err)
		// With no flag, an undefined cause may be taken for siw's.
		if first.HasHeader || first.HasRequest || !again.SIW {
			again.Control, again.SIW = first.Control, first.SIW
			require.Equal(t, first, again)
		}
	})
}

// The fixed-length payloads survive a round trip, and atomics agree with the
// RFC's bit-by-bit definitions.
func FuzzPayloads(f *testing.F) {
	for _, name := range []string{"Read RTR", "Immediate Data", "FetchAdd", "Atomic Response"} {
		f.Add(vector(name), uint64(42))
	}
	const ones, bytewise = math.MaxUint64, 0x8080808080808080
	for _, request := range [][]byte{
		wire.FetchAdd(1, 1, wire.Place{}, 1, 0),
		wire.FetchAdd(1, 1, wire.Place{}, 0x0181018101810181, bytewise),
		wire.FetchAdd(1, 1, wire.Place{}, ones, ones),
		wire.CmpSwap(1, 1, wire.Place{}, 7, ones, ones, ones),
		wire.CmpSwap(1, 1, wire.Place{}, 7, ones, 0, ones),
		wire.CmpSwap(1, 1, wire.Place{}, 0x1234, 0xFF00, 0xFF, 0x0F),
	} {
		f.Add(wire.Payload(request), uint64(ones))
	}
	f.Fuzz(func(t *testing.T, b []byte, old uint64) {
		if r, err := rdmap.ParseReadRequest(b); err == nil {
			require.Equal(t, b, r.Append(nil))
		}
		if r, err := rdmap.ParseAtomicResponse(b); err == nil {
			require.Equal(t, b, r.Append(nil))
		}
		if v, err := rdmap.ParseImmediate(b); err == nil {
			require.Equal(t, b, rdmap.AppendImmediate(nil, v))
		}
		if r, err := rdmap.ParseAtomicRequest(b); err == nil {
			require.Equal(t, wire.With(b, 0, 0, 0, 0, b[3]&0x0F), r.Append(nil))
			want := old
			switch r.Op {
			case rdmap.FetchAdd:
				want = wire.MaskedAdd(old, r.Data, r.Mask)
			case rdmap.CmpSwap:
				want = wire.MaskedSwap(old, r.Data, r.Mask, r.Compare, r.CompareMask)
			}
			require.Equal(t, want, r.Apply(old))
		}
	})
}
