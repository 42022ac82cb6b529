package emul_test

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	wire "github.com/goiwarp/iwarp/internal/wiretest"
	"github.com/goiwarp/iwarp/verbs"
)

// A peer is the other end of a connection, played by the test on a bare net.Conn.
type peer struct {
	t       tester
	conn    net.Conn
	in, out wire.Stream
}

// elsewhere is a place in the scripted peer's imaginary memory.
var elsewhere = wire.Place{STag: 0x11223344, TO: 0x5566778899aabb00}

var remoteElsewhere = verbs.Remote{RKey: verbs.RKey(elsewhere.STag), Addr: verbs.Addr(elsewhere.TO)}

func (r *rig) newPeer(conn net.Conn, err error) *peer {
	r.t.Helper()
	require.NoError(r.t, err)
	r.hasScriptedPeer.Store(true)
	r.t.Cleanup(func() { conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(patience)))
	return &peer{t: r.t, conn: conn}
}

// dialRaw opens a connection to the rig's listener and sends nothing.
func (r *rig) dialRaw() *peer {
	r.t.Helper()
	if r.cfg.Network != nil {
		return r.newPeer(r.cfg.Network.Dial(r.ctx, netip.AddrPort{}, r.ln.Addr()))
	}
	return r.newPeer(net.Dial("tcp", r.ln.Addr().String()))
}

// listenRaw makes a listener for the test to answer on, and a side aimed at it.
func (r *rig) listenRaw() (*side, net.Listener) {
	var ln net.Listener
	var err error
	if r.cfg.Network != nil {
		ln, err = r.cfg.Network.Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	} else {
		ln, err = net.Listen("tcp", "127.0.0.1:0")
	}
	require.NoError(r.t, err)
	timer := time.AfterFunc(patience, func() { ln.Close() })
	r.t.Cleanup(func() {
		timer.Stop()
		ln.Close()
	})
	return r.equip(r.resolve(ln.Addr().String()), nil, verbs.QPConfig{}), ln
}

// request returns an enhanced Request.
func request(flags byte, control uint32, ird, ord int, private ...byte) []byte {
	return wire.Setup(wire.RequestKey, flags|wire.S, 2, wire.Word(control, ird, ord), private)
}

// reply returns an enhanced Reply.
func reply(flags byte, control uint32, ird, ord int, private ...byte) []byte {
	return wire.Setup(wire.ReplyKey, flags|wire.S, 2, wire.Word(control, ird, ord), private)
}

// agree sets up the peer's streams from the frame that it sent and the one it got.
func (p *peer) agree(sent, got []byte) {
	crc := (sent[16]|got[16])&wire.C != 0
	p.in = wire.Stream{CRC: crc, Markers: sent[16]&wire.M != 0}
	p.out = wire.Stream{CRC: crc, Markers: got[16]&wire.M != 0}
}

func (p *peer) readSetup() []byte {
	p.t.Helper()
	frame, err := wire.ReadSetup(p.conn)
	require.NoError(p.t, err)
	return frame
}

// answer has a scripted peer send a Request that the rig accepts, and returns the Reply.
func (r *rig) answer(req []byte, params verbs.ConnParams) (*side, *peer, []byte) {
	r.t.Helper()
	p := r.dialRaw()
	p.write(req)
	s := r.equip(r.next(), nil, verbs.QPConfig{})
	s.accept(params)
	rep := p.readSetup()
	p.agree(req, rep)
	return s, p, rep
}

// scriptedDepth is the IRD and ORD of a connection made by scripted.
const scriptedDepth = 4

// scripted returns an open connection from a scripted peer, with no MSN used.
func (r *rig) scripted() (*side, *peer) { return r.scriptedOn(nil, verbs.QPConfig{}) }

func (r *rig) scriptedOn(pd verbs.PD, cfg verbs.QPConfig) (*side, *peer) {
	r.t.Helper()
	p := r.dialRaw()
	req := request(0, wire.PeerToPeer|wire.WriteRTR, scriptedDepth, scriptedDepth)
	p.write(req)
	s := r.equip(r.next(), pd, cfg)
	s.accept(verbs.ConnParams{})
	p.agree(req, p.readSetup())
	require.Equal(r.t, r.cfg.CRC == emul.CRCOn, p.in.CRC)
	p.send(wire.Write(wire.Place{STag: 1}, nil))
	return s, p
}

func (p *peer) write(b []byte) {
	p.t.Helper()
	_, err := p.conn.Write(b)
	require.NoError(p.t, err)
}

// send frames the segments and writes them at once.
func (p *peer) send(segments ...[]byte) {
	p.t.Helper()
	p.write(p.out.Frame(segments...))
}

// recv returns the next segment, having checked its pad, markers and CRC.
func (p *peer) recv() []byte {
	p.t.Helper()
	segment, err := p.in.Read(p.conn)
	require.NoError(p.t, err)
	return segment
}

func (p *peer) expect(segments ...[]byte) {
	p.t.Helper()
	for _, want := range segments {
		require.Equal(p.t, want, p.recv())
	}
}

// expectMessage requires a message in segments of any size, each with the right
// header, and returns the size of the largest.
func (p *peer) expectMessage(want []byte) (largest int) {
	p.t.Helper()
	header := wire.HeaderLen(want)
	for done, total := 0, len(want)-header; ; {
		got := p.recv()
		n := len(got) - header
		require.True(p.t, n <= total-done && (n > 0 || total == 0), "%d bytes at %d of %d", n, done, total)
		segment := wire.Advance(append(bytes.Clone(want[:header]), want[header+done:][:n]...), done)
		if done += n; done < total {
			segment = wire.More(segment)
		}
		sameBytes(p.t, segment, got, "a segment")
		if largest = max(largest, len(got)); done == total {
			return largest
		}
	}
}

// sync returns once all that the peer has sent is placed, and requires that
// nothing else has been sent to it. It uses an MSN of queue 1.
func (p *peer) sync(msn uint32) {
	p.t.Helper()
	p.send(wire.ReadRequest(msn, elsewhere, 0, wire.Place{}))
	p.expect(wire.ReadResponse(elsewhere, nil))
}

// expectFIN requires an orderly end of the stream, with nothing before it.
func (p *peer) expectFIN() {
	p.t.Helper()
	rest, err := io.ReadAll(p.conn)
	require.NoError(p.t, err)
	require.Empty(p.t, rest)
}

// expectDropped requires a FIN or a reset, with nothing before it, and reports which.
func (p *peer) expectDropped() (reset bool) {
	p.t.Helper()
	rest, err := io.ReadAll(p.conn)
	require.NotErrorIs(p.t, err, os.ErrDeadlineExceeded)
	require.Empty(p.t, rest)
	return err != nil
}

// expectSilence requires that nothing arrives for d. It is for use in a bubble.
func (p *peer) expectSilence(d time.Duration) {
	p.t.Helper()
	require.NoError(p.t, p.conn.SetReadDeadline(time.Now().Add(d)))
	_, err := p.conn.Read(make([]byte, 1))
	require.ErrorIs(p.t, err, os.ErrDeadlineExceeded)
	require.NoError(p.t, p.conn.SetReadDeadline(time.Now().Add(patience)))
}

func (p *peer) closeWrite() {
	require.NoError(p.t, p.conn.(interface{ CloseWrite() error }).CloseWrite())
}

func (p *peer) reset() {
	require.NoError(p.t, p.conn.(interface{ SetLinger(int) error }).SetLinger(0))
	require.NoError(p.t, p.conn.Close())
}

// shrinkWindow keeps the peer's kernel from acknowledging much that it has not read.
func (p *peer) shrinkWindow() {
	if tcp, ok := p.conn.(*net.TCPConn); ok {
		require.NoError(p.t, tcp.SetReadBuffer(4<<10))
	}
}
