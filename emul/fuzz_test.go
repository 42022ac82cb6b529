package emul_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// The options of FuzzConnection.
const (
	fuzzInitiator = 1 << iota // the emulator connects
	fuzzCRC
	fuzzMarkers
	fuzzUnframed // the script is the byte stream itself
	fuzzReset
)

// STags are unpredictable, so a script names the regions by these numbers.
const (
	fuzzOpen = iota + 1
	fuzzReadOnly
	fuzzSecret
	fuzzForeign
	fuzzSink

	fuzzBase, fuzzSize = 0x1000, 64
)

// substitute puts the real STags into the fields of a segment that hold one.
func substitute(segment []byte, regions map[uint32]*region) {
	const header = 2
	const readSource, atomicTarget = wire.EchoUntagged + 16, wire.EchoUntagged + 8
	at := header
	if len(segment) > header {
		switch wire.Opcode(segment) {
		case wire.OpReadRequest:
			at = readSource
		case wire.OpAtomicRequest:
			at = atomicTarget
		}
	}
	if len(segment) >= at+4 {
		if g := regions[binary.BigEndian.Uint32(segment[at:])]; g != nil {
			binary.BigEndian.PutUint32(segment[at:], g.place().STag)
		}
	}
}

// FuzzConnection plays a peer from its first byte to its last, against a QP with
// work of every kind outstanding.
func FuzzConnection(f *testing.F) {
	at := func(stag uint32, offset int) wire.Place { return wire.Place{STag: stag, TO: fuzzBase}.Add(offset) }
	for _, script := range [][][]byte{
		{writeRTR, wire.Send(1, eight), wire.Write(at(fuzzOpen, 56), eight), wire.Untagged(wire.OpImmediateSE, 0, 0, 2, 0, eight)},
		{readRTRAnswer, wire.ReadResponse(at(fuzzSink, 0), eight), wire.AtomicResponse(1, 3, 0), wire.ULPDU("siw Terminate no buffer")},
		{wire.ReadRequest(1, elsewhere, fuzzSize, at(fuzzReadOnly, 0)), wire.FetchAdd(2, 1, at(fuzzOpen, 8), 1, 0), sendInvalidate(fuzzOpen)},
		{wire.ReadResponse(at(fuzzSink, 0), eight), wire.AtomicResponse(1, 2, 0), wire.ReadRequest(1, elsewhere, 16, at(fuzzSecret, 0))},
		append(wire.Split(wire.CmpSwap(1, 1, at(fuzzOpen, 0), 1, 2, 3, 4), 20), wire.Write(at(fuzzForeign, 0), eight)),
	} {
		f.Add(uint8(fuzzCRC), request(0, p2p|wire.WriteRTR, 2, 2), wire.Script(script...), uint8(0))
		f.Add(uint8(fuzzMarkers|fuzzReset), legacy(wire.RequestKey, wire.M, 1, "hi"), wire.Script(script...), uint8(7))
		f.Add(uint8(fuzzInitiator), reply(0, p2p|wire.ReadRTR, 4, 4), wire.Script(script...), uint8(1))
		f.Add(uint8(fuzzUnframed), request(0, 0, 2, 2), new(wire.Stream).Frame(script...), uint8(30))
	}
	f.Fuzz(func(t *testing.T, options uint8, setup, script []byte, piece uint8) {
		inBubble(t, func(t *testing.T, cfg emul.Config) {
			cfg.Markers, cfg.NoRedial, cfg.Spin = options&fuzzMarkers != 0, true, verbs.None
			if options&fuzzCRC == 0 {
				cfg.CRC = emul.CRCOff
			}
			r := newRig(t, cfg)
			s, p := fuzzSetup(r, options&fuzzInitiator != 0, setup)
			if s != nil {
				fuzzTraffic(s, p, options, script, int(piece))
			}
		})
	})
}

// fuzzSetup returns a nil side if no connection comes of the frame.
func fuzzSetup(r *rig, initiator bool, frame []byte) (*side, *peer) {
	if whole, err := wire.ReadSetup(bytes.NewReader(frame)); err == nil {
		frame = whole
	}
	if initiator {
		s, p, req, connected := r.call(verbs.ConnParams{})
		_, _ = p.conn.Write(frame) // the emulator may hang up first
		if _, err := connected(); err != nil {
			return nil, nil
		}
		p.agree(frame, req)
		return s, p
	}
	p := r.dialRaw()
	_, _ = p.conn.Write(frame)
	ep, err := r.ln.Next(r.ctx)
	if err != nil {
		require.NoError(r.t, p.conn.SetDeadline(time.Now().Add(patience)))
		p.expectDropped()
		return nil, nil
	}
	s := r.equip(ep, nil, verbs.QPConfig{})
	s.accept(verbs.ConnParams{})
	p.agree(frame, p.readSetup())
	return s, p
}

func fuzzTraffic(s *side, p *peer, options uint8, script []byte, piece int) {
	public, secret := noise(1, fuzzSize), noise(2, fuzzSize)
	regions := map[uint32]*region{
		fuzzOpen:     s.register(s.pd, public, fuzzBase, allAccess),
		fuzzReadOnly: s.register(s.pd, public, fuzzBase, verbs.RemoteRead),
		fuzzSecret:   s.register(s.pd, secret, fuzzBase, verbs.LocalWrite),
		fuzzForeign:  s.register(s.newPD(), secret, fuzzBase, allAccess),
		fuzzSink:     s.register(s.pd, public, fuzzBase, verbs.LocalWrite|verbs.RemoteWrite),
	}
	const receives = 3
	for id := range uint64(receives) {
		s.postRecv(id, fuzzSize)
	}
	work := []verbs.SendWR{{ID: 0, SGL: regions[fuzzReadOnly].whole()}}
	if s.ep.Info().ORD > 0 {
		work = append(work,
			verbs.SendWR{ID: 1, Op: verbs.OpRead, SGL: regions[fuzzSink].sgl(0, 8)},
			verbs.SendWR{ID: 2, Op: verbs.OpFetchAdd, SGL: regions[fuzzSink].sgl(8, 8)},
			verbs.SendWR{ID: 3, Op: verbs.OpWrite, Flags: verbs.Fence, SGL: regions[fuzzReadOnly].whole()})
	}
	s.post(work...)

	output := make(chan []byte, 1)
	go func() {
		b, _ := io.ReadAll(p.conn)
		output <- b
	}()
	stream := script
	if options&fuzzUnframed == 0 {
		segments := wire.Segments(script)
		for _, segment := range segments {
			substitute(segment, regions)
		}
		stream = p.out.Frame(segments...)
	}
	if piece == 0 {
		piece = max(len(stream), 1)
	}
	for b := range slices.Chunk(stream, piece) {
		synctest.Wait()
		if _, err := p.conn.Write(b); err != nil {
			break
		}
	}
	synctest.Wait()
	if options&fuzzReset != 0 {
		p.reset()
	} else {
		p.closeWrite()
	}

	// All work completes once and in order, and none succeeds after one has failed.
	require.Error(s.t, s.ended())
	for cq, count := range map[verbs.CQ]int{s.scq: len(work), s.rcq: receives} {
		wcs := make([]verbs.Completion, count+1)
		n, err := cq.Poll(wcs)
		require.NoError(s.t, err)
		require.Equal(s.t, count, n)
		for i, wc := range wcs[:n] {
			require.EqualValues(s.t, i, wc.ID)
			require.False(s.t, i > 0 && wcs[i-1].Status != verbs.StatusOK && wc.Status == verbs.StatusOK)
		}
	}
	require.Equal(s.t, public, regions[fuzzReadOnly].Bytes())
	require.Equal(s.t, secret, regions[fuzzSecret].Bytes())
	require.Equal(s.t, secret, regions[fuzzForeign].Bytes())

	// What we sent is well framed, gives nothing away, and stops at a Terminate.
	for sent := bytes.NewReader(<-output); sent.Len() > 0; {
		segment, err := p.in.Read(sent)
		require.NoError(s.t, err)
		require.False(s.t, wire.Opcode(segment) == wire.OpTerminate && sent.Len() > 0)
		for _, private := range [][]byte{secret, guard} {
			for word := range slices.Chunk(private, 8) {
				require.False(s.t, bytes.Contains(segment, word) && !bytes.Contains(script, word[:1]), "%x", segment)
			}
		}
	}
}
