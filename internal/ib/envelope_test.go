package ib_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/ib"
	wt "github.com/goiwarp/iwarp/internal/wiretest"
)

func gid(address string) [16]byte { return netip.MustParseAddr(address).As16() }

var (
	route    = ib.GRH{Source: gid("fe80::1"), Dest: gid("fe80::2"), FlowLabel: 0xABCDE, TrafficClass: 0x68, HopLimit: 9}
	envelope = ib.Envelope{
		GRH: route, SourceQP: 0x123456, MTU: 3, ServiceLevel: 5, Attempt: 7, Refusal: ib.RefusedForGood, Global: true, NoRNRRetry: true,
	}
	setup = ib.Setup{
		Purpose: ib.Connect, InfiniBand: true, Device: 0x0102030405060708, Keep: true, Service: ib.UD, QPN: 0x123456, PSN: 0xABCDEF,
		QKey: 0x11223344, MTU: 5, IRD: 16, ORD: 8, RetryCount: 6, RNRRetryCount: 7,
	}
)

func sealed(e *ib.Envelope, p *ib.Packet) []byte {
	header := e.Encode()
	return p.Append(header[:])
}

func TestEnvelope(t *testing.T) {
	packet := ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), Syndrome: ib.NakAccess, Payload: []byte("why")}
	wire := sealed(&envelope, &packet)
	assert.Equal(t, wt.Hex("03 03 07 02 05 123456 668abcde 0004 1b 09"), wire[:16])
	var e ib.Envelope
	var p ib.Packet
	require.NoError(t, e.Parse(wire, &p))
	assert.Equal(t, envelope, e)
	assert.Equal(t, packet, p)

	(*ib.EncodedEnvelope)(wire).SetAttempt(200)
	require.NoError(t, e.Parse(wire, &p))
	assert.EqualValues(t, 200, e.Attempt)

	for _, bad := range [][]byte{wire[:ib.EnvelopeLen-1], wire[:ib.EnvelopeLen], wt.With(wire, 1, 0), wt.With(wire, 1, 6), wt.With(wire, 3, 0xFF)} {
		assert.ErrorIs(t, e.Parse(bad, &p), ib.ErrPacket)
	}
}

func TestSetup(t *testing.T) {
	wire := setup.Append(nil, []byte("rest"))
	got, rest, err := ib.ParseSetup(wire)
	require.NoError(t, err)
	assert.Equal(t, setup, got)
	assert.Equal(t, "rest", string(rest))
	for n := range len(wire) - len(rest) {
		_, _, err := ib.ParseSetup(wire[:n])
		assert.ErrorContains(t, err, "has only")
	}
	for i, spoil := range []func(*ib.Setup){
		func(s *ib.Setup) { s.Purpose = 0 },
		func(s *ib.Setup) { s.Purpose = 0xFF },
		func(s *ib.Setup) { s.QPN = 1 << 24 },
		func(s *ib.Setup) { s.PSN = 1 << 24 },
		func(s *ib.Setup) { s.MTU = 6 },
		func(s *ib.Setup) { s.RetryCount = 8 },
		func(s *ib.Setup) { s.RNRRetryCount = 8 },
	} {
		bad := setup
		spoil(&bad)
		_, _, err := ib.ParseSetup(bad.Append(nil, nil))
		assert.Error(t, err, "case %d", i)
	}
}

func TestReceived(t *testing.T) {
	ipv6 := route
	ipv6.UDP = true
	ipv4 := ib.GRH{Source: gid("192.0.2.1"), Dest: gid("192.0.2.2"), TrafficClass: 4, HopLimit: 64, UDP: true}
	for _, want := range []ib.GRH{route, ipv6, ipv4} {
		got, err := ib.ParseReceived(new(want.Received(100)))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}

	b := ipv4.Received(100)
	b[0] = 0x60 // an adapter leaves anything there
	got, err := ib.ParseReceived(&b)
	require.NoError(t, err)
	assert.Equal(t, ipv4, got)
	b[0], b[39] = 0, 3
	_, err = ib.ParseReceived(&b)
	assert.Error(t, err, "its checksum is wrong")
}

func FuzzEnvelope(f *testing.F) {
	for op := range headerLens {
		f.Add(sealed(&envelope, &ib.Packet{Opcode: op, Payload: make([]byte, 300)}))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var e, e2 ib.Envelope
		var p, p2 ib.Packet
		if err := e.Parse(wire, &p); err != nil {
			require.ErrorIs(t, err, ib.ErrPacket)
			return
		}
		require.NoError(t, e2.Parse(sealed(&e, &p), &p2))
		require.Equal(t, []any{e, p}, []any{e2, p2})
		p.Cut(e.MTU, func(part *ib.Packet) { require.LessOrEqual(t, len(part.Payload), e.MTU.Bytes()) })
	})
}

func FuzzSetup(f *testing.F) {
	f.Add(setup.Append(nil, []byte("rest")))
	f.Fuzz(func(t *testing.T, wire []byte) {
		if s, rest, err := ib.ParseSetup(wire); err == nil {
			again, rest2, err := ib.ParseSetup(s.Append(nil, rest))
			require.NoError(t, err)
			require.Equal(t, []any{s, rest}, []any{again, rest2})
		}
	})
}

func FuzzReceived(f *testing.F) {
	f.Add(route.Append(nil, 12))
	f.Add(slices.Concat(make([]byte, 20), rxePackets(f, "unreliable")[0].ip))
	f.Fuzz(func(t *testing.T, wire []byte) {
		var b [ib.GRHLen]byte
		copy(b[:], wire)
		if g, err := ib.ParseReceived(&b); err == nil && b[0]>>4 != 6 {
			again, err := ib.ParseReceived(new(g.Received(12)))
			require.NoError(t, err)
			require.Equal(t, g, again)
		} else if err == nil && !g.IPv4() {
			require.Equal(t, b[8:], g.Append(nil, 12)[8:])
		}
	})
}
