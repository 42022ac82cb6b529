package mpa_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/mpa"
)

const (
	p2p   = wire.PeerToPeer
	every = mpa.RTRSend | mpa.RTRWrite | mpa.RTRRead
	fixed = wire.Fixed
)

func parse(t *testing.T, b []byte) *mpa.Frame {
	t.Helper()
	f, n, err := mpa.ParseFrame(b)
	require.NoError(t, err)
	require.Len(t, b, n)
	return &f
}

func encode(t *testing.T, f mpa.Frame) []byte {
	t.Helper()
	b, err := f.Append(nil)
	require.NoError(t, err)
	return b
}

func enhanced(key string, flags byte, control uint32, ird, ord int) []byte {
	return wire.Setup(key, flags|wire.S, 2, wire.Word(control, ird, ord))
}

func TestFrames(t *testing.T) {
	none, most := []byte{}, counting(512)
	for _, c := range []struct {
		bytes []byte
		frame mpa.Frame
	}{
		{wire.Hex(wire.RequestVector),
			mpa.Frame{CRC: true, Revision: 2, Enhanced: true, PeerToPeer: true, RTR: mpa.RTRRead, IRD: 16, ORD: 16, PrivateData: none}},
		{wire.Setup(wire.RequestKey, wire.M, 1, most), mpa.Frame{Markers: true, Revision: 1, PrivateData: most}},
		{wire.Setup(wire.ReplyKey, wire.R, 2), mpa.Frame{Reply: true, Reject: true, Revision: 2, PrivateData: none}},
		{wire.Setup(wire.ReplyKey, wire.S, 2, wire.Word(p2p|wire.SendRTR, fixed, 1), most[:508]),
			mpa.Frame{Reply: true, Revision: 2, Enhanced: true, PeerToPeer: true, RTR: mpa.RTRSend, IRD: mpa.NotNegotiated, ORD: 1, PrivateData: most[:508]}},
		{enhanced(wire.RequestKey, 0, p2p|wire.WriteRTR, 0, fixed),
			mpa.Frame{Revision: 2, Enhanced: true, PeerToPeer: true, RTR: mpa.RTRWrite, ORD: mpa.NotNegotiated, PrivateData: none}},
	} {
		require.Equal(t, c.bytes, encode(t, c.frame))
		require.Equal(t, c.frame, *parse(t, c.bytes))
		for short := range c.bytes {
			_, need, err := mpa.ParseFrame(c.bytes[:short:short])
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			require.True(t, need > short && need <= len(c.bytes), "asks for %d bytes, given %d", need, short)
		}
	}
}

func TestReservedFrameBitsAreIgnored(t *testing.T) {
	for _, c := range [][2][]byte{
		{wire.Setup(wire.RequestKey, wire.R|0x0F, 2), wire.Setup(wire.RequestKey, 0, 2)},
		{wire.Setup(wire.ReplyKey, wire.S, 1, []byte("data")), wire.Setup(wire.ReplyKey, 0, 1, []byte("data"))},
		{enhanced(wire.ReplyKey, 0, wire.SendRTR|wire.WriteRTR|wire.ReadRTR, 1, 2), enhanced(wire.ReplyKey, 0, 0, 1, 2)},
	} {
		require.Equal(t, c[1], encode(t, *parse(t, c[0])))
	}
}

func TestBadFrames(t *testing.T) {
	for want, b := range map[string][]byte{
		`"G"`:                  []byte("G"),
		`"\x1b"`:               []byte("\x1b"),
		"MPA ID Req Framf":     wire.Setup("MPA ID Req Framf", 0, 1),
		"513 bytes":            wire.Setup(wire.ReplyKey, 0, 1, make([]byte, 513))[:20],
		"3 bytes of private d": wire.Setup(wire.RequestKey, wire.S, 2, make([]byte, 3)),
	} {
		_, _, err := mpa.ParseFrame(b)
		require.ErrorIs(t, err, mpa.ErrFrame)
		require.ErrorContains(t, err, want)
	}
	for _, f := range []mpa.Frame{
		{PrivateData: make([]byte, 513)},
		{Enhanced: true, PrivateData: make([]byte, 509)},
		{Enhanced: true, IRD: 0x4000},
		{Enhanced: true, ORD: 0x4000},
	} {
		_, err := f.Append(nil)
		require.ErrorIs(t, err, mpa.ErrFrame)
	}
}

func TestCapturedSetup(t *testing.T) {
	for _, c := range wire.Captures(t) {
		req, rep := parse(t, c.Setup[0]), parse(t, c.Setup[1])
		require.Equal(t, c.Name == "reject", rep.Reject)
		require.Equal(t, c.Name != "pingpong-mpa1", req.Enhanced)

		// Given siw's terms, we say what siw said.
		initiator := mpa.Offer{Revision: req.Revision, CRC: c.CRC, RTR: req.RTR, IRD: req.IRD, ORD: req.ORD}
		require.Equal(t, c.Setup[0], encode(t, initiator.Request(req.PrivateData)), c.Name)
		responder := mpa.Offer{Revision: 2, RTR: mpa.RTRWrite, IRD: rep.IRD, ORD: rep.ORD}
		require.NoError(t, responder.CheckRequest(req))
		ours, _ := responder.Reply(req, rep.PrivateData)
		ours.Reject = rep.Reject
		require.Equal(t, c.Setup[1], encode(t, ours), c.Name)

		terms, err := initiator.Conclude(rep)
		require.NoError(t, err)
		require.Equal(t, c.CRC, terms.CRC)
		require.Equal(t, c.Name == "rping-crc-p2p", terms.RTR == mpa.RTRWrite)
	}
}

func TestResponderNegotiation(t *testing.T) {
	type word struct {
		control  uint32
		ird, ord int
	}
	for name, c := range map[string]struct {
		offer    mpa.Offer
		req, rep word
		ird, ord mpa.Depth
	}{
		"ORD is capped":         {mpa.Offer{IRD: 8, ORD: 8}, word{0, 2, 4}, word{0, 8, 2}, 8, 2},
		"IRD is not raised":     {mpa.Offer{IRD: 1, ORD: 1}, word{0, 9, 9}, word{0, 1, 1}, 1, 1},
		"fixed ORD":             {mpa.Offer{IRD: 8, ORD: 8}, word{0, 2, fixed}, word{0, fixed, 2}, 8, 2},
		"fixed IRD":             {mpa.Offer{IRD: 8, ORD: 7}, word{0, fixed, 2}, word{0, 8, fixed}, 8, 7},
		"our depths are fixed":  {mpa.Offer{IRD: 8, ORD: 7, FixedDepths: true}, word{0, 9, 9}, word{0, fixed, fixed}, 8, 7},
		"kinds without A":       {mpa.Offer{}, word{wire.ReadRTR, 0, 0}, word{}, 0, 0},
		"Read RTR raises IRD":   {mpa.Offer{}, word{p2p | wire.WriteRTR | wire.ReadRTR, 0, 0}, word{p2p | wire.ReadRTR, 1, 0}, 1, 0},
		"Write before Send":     {mpa.Offer{}, word{p2p | wire.SendRTR | wire.WriteRTR, 0, 0}, word{p2p | wire.WriteRTR, 0, 0}, 0, 0},
		"the common kind":       {mpa.Offer{RTR: mpa.RTRSend | mpa.RTRRead}, word{p2p | wire.SendRTR | wire.WriteRTR, 0, 0}, word{p2p | wire.SendRTR, 0, 0}, 0, 0},
		"no common kind":        {mpa.Offer{RTR: mpa.RTRWrite}, word{p2p | wire.SendRTR, 0, 0}, word{p2p | wire.WriteRTR, 0, 0}, 0, 0},
		"A without any kind":    {mpa.Offer{IRD: 2}, word{p2p, 0, 0}, word{p2p | wire.ReadRTR, 2, 0}, 2, 0},
		"client-server is kept": {mpa.Offer{RTR: every}, word{}, word{}, 0, 0},
	} {
		rep, terms := c.offer.Reply(parse(t, enhanced(wire.RequestKey, 0, c.req.control, c.req.ird, c.req.ord)), nil)
		require.Equal(t, enhanced(wire.ReplyKey, 0, c.rep.control, c.rep.ird, c.rep.ord), encode(t, rep), name)
		require.Equal(t, mpa.Terms{Revision: 2, RTR: rep.RTR, IRD: c.ird, ORD: c.ord}, terms, name)
	}
}

func TestInitiatorNegotiation(t *testing.T) {
	offer := mpa.Offer{Revision: 2, RTR: mpa.RTRWrite | mpa.RTRRead, IRD: 4, ORD: 6, MaxIRD: 16}
	reply := func(control uint32, ird, ord int) []byte { return enhanced(wire.ReplyKey, 0, control, ird, ord) }
	for name, c := range map[string]struct {
		rep      []byte
		rtr      mpa.RTR
		ird, ord mpa.Depth
		err      error
	}{
		"as offered":         {rep: reply(p2p|wire.WriteRTR|wire.ReadRTR, 6, 4), rtr: mpa.RTRRead, ird: 4, ord: 6},
		"ORD is capped":      {rep: reply(p2p|wire.WriteRTR|wire.SendRTR, 2, 1), rtr: mpa.RTRWrite, ird: 4, ord: 2},
		"IRD is raised":      {rep: reply(0, 100, 16), ird: 16, ord: 6},
		"fixed depths":       {rep: reply(0, fixed, fixed), ird: 4, ord: 6},
		"kinds without A":    {rep: reply(wire.ReadRTR, 6, 4), ird: 4, ord: 6},
		"revision 1":         {rep: wire.Setup(wire.ReplyKey, 0, 1), ird: 4, ord: 6},
		"too large an ORD":   {rep: reply(0, 6, 17), err: mpa.ErrIRD},
		"no common kind":     {rep: reply(p2p|wire.SendRTR, 6, 4), err: mpa.ErrRTR},
		"A without any kind": {rep: reply(p2p, 6, 4), err: mpa.ErrRTR},
		"revision 0":         {rep: wire.Setup(wire.ReplyKey, 0, 0), err: mpa.ErrFrame},
		"revision 3":         {rep: wire.Setup(wire.ReplyKey, 0, 3), err: mpa.ErrFrame},
		"two initiators":     {rep: wire.Hex(wire.RequestVector), err: mpa.ErrFrame},
	} {
		terms, err := offer.Conclude(parse(t, c.rep))
		require.ErrorIs(t, err, c.err, name)
		if err == nil {
			require.Equal(t, mpa.Terms{Revision: c.rep[17], Initiator: true, RTR: c.rtr, IRD: c.ird, ORD: c.ord}, terms, name)
		}
	}
}

func TestUnusableRequests(t *testing.T) {
	for _, c := range []struct {
		highest uint8
		req     []byte
	}{
		{2, wire.Setup(wire.RequestKey, 0, 0)},
		{2, wire.Setup(wire.RequestKey, 0, 3)},
		{2, wire.Setup(wire.ReplyKey, 0, 1)},
		{1, wire.Hex(wire.RequestVector)},
	} {
		require.ErrorIs(t, (&mpa.Offer{Revision: c.highest}).CheckRequest(parse(t, c.req)), mpa.ErrFrame)
	}
}

// CRCs are on if either side asks, and markers go only to a side that asks.
func TestCRCAndMarkerNegotiation(t *testing.T) {
	for bits := range 32 {
		a := mpa.Offer{Revision: uint8(1 + bits>>4), CRC: bits&1 != 0, Markers: bits&2 != 0}
		b := mpa.Offer{Revision: 2, CRC: bits&4 != 0, Markers: bits&8 != 0}
		rep, atB := b.Reply(parse(t, encode(t, a.Request(nil))), nil)
		require.Equal(t, a.Revision == 2, rep.Enhanced)
		atA, err := a.Conclude(parse(t, encode(t, rep)))
		require.NoError(t, err)
		crc := a.CRC || b.CRC
		require.Equal(t, mpa.Terms{Revision: a.Revision, Initiator: true, CRC: crc, SendMarkers: b.Markers, RecvMarkers: a.Markers}, atA)
		require.Equal(t, mpa.Terms{Revision: a.Revision, CRC: crc, SendMarkers: a.Markers, RecvMarkers: b.Markers}, atB)
	}
}

// Whatever parses must encode to the same frame, and negotiate within the rules.
func FuzzSetupFrame(f *testing.F) {
	f.Add(wire.Hex(wire.RequestVector), uint8(0), uint8(1), uint8(1))
	for _, c := range wire.Captures(f) {
		f.Add(c.Setup[0], uint8(every), uint8(0), uint8(128))
		f.Add(c.Setup[1], uint8(mpa.RTRRead), uint8(4), uint8(4))
	}
	f.Fuzz(func(t *testing.T, b []byte, kinds, ird, ord uint8) {
		frame, n, err := mpa.ParseFrame(b)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			require.True(t, n > len(b) && n <= mpa.FrameHeaderLen+mpa.MaxPrivateData)
			return
		} else if err != nil {
			require.ErrorIs(t, err, mpa.ErrFrame)
			return
		}
		require.True(t, bytes.HasSuffix(b[:n], frame.PrivateData))
		require.Equal(t, frame, *parse(t, encode(t, frame)))

		offer := mpa.Offer{Revision: 2, RTR: mpa.RTR(kinds) & every, IRD: mpa.Depth(ird), ORD: mpa.Depth(ord), MaxIRD: 255}
		terms, err := offer.Conclude(&frame)
		if offer.CheckRequest(&frame) == nil {
			var rep mpa.Frame
			rep, terms = offer.Reply(&frame, nil)
			require.True(t, rep.Enhanced == frame.Enhanced && rep.PeerToPeer == frame.PeerToPeer)
			require.Equal(t, rep.RTR, parse(t, encode(t, rep)).RTR)
		} else if err != nil {
			return
		}
		require.Equal(t, frame.PeerToPeer, terms.RTR != 0)
		require.Zero(t, terms.RTR&(terms.RTR-1), "one kind of RTR")
		require.True(t, terms.ORD <= offer.ORD && terms.IRD <= offer.MaxIRD)
		require.True(t, !frame.Enhanced || terms.ORD <= frame.IRD)
	})
}
