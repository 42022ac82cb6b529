package emul_test

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/ib"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

type configTest = func(t *testing.T, cfg emul.Config)

// as runs a test on a fabric.
func as(fabric verbs.Transport, test configTest) configTest {
	return func(t *testing.T, cfg emul.Config) {
		cfg.Fabric = fabric
		test(t, cfg)
	}
}

// onFabrics is inBubble on RoCE and on InfiniBand. A wrong address leads nowhere there.
func onFabrics(t *testing.T, test configTest) {
	for _, fabric := range []verbs.Transport{verbs.RoCE, verbs.InfiniBand} {
		t.Run(fabric.String(), func(t *testing.T) { inBubble(t, as(fabric, test)) })
	}
}

// numbered makes a QP that connects by number, and the PD and CQs that the caller has not.
func (r *rig) numbered(pd verbs.PD, cfg verbs.QPConfig) *side {
	return r.furnish(verbs.PD.CreateQP, pd, cfg)
}

func (r *rig) furnish(create func(verbs.PD, verbs.QPConfig) (verbs.QP, error), pd verbs.PD, cfg verbs.QPConfig) *side {
	if pd == nil {
		pd = r.newPD()
	}
	if cfg.SendCQ == nil {
		cfg.SendCQ = r.newCQ(0)
	}
	if cfg.RecvCQ == nil {
		cfg.RecvCQ = r.newCQ(0)
	}
	qp, err := create(pd, cfg)
	require.NoError(r.t, err)
	return &side{rig: r, pd: pd, qp: qp, scq: cfg.SendCQ, rcq: cfg.RecvCQ}
}

func (s *side) connectTo(peer verbs.QPAddr, params verbs.QPParams) {
	s.t.Helper()
	require.NoError(s.t, s.qp.Connect(peer, params))
}

// impatient fails a request at the first refusal.
var impatient = verbs.QPParams{Timeout: time.Microsecond, RetryCount: verbs.None}

func connectBoth(a, b *side, params verbs.QPParams) {
	a.t.Helper()
	a.connectTo(b.qp.Addr(), params)
	b.connectTo(a.qp.Addr(), params)
}

// joinByNumber connects a new RC QP of each rig, which may be the same one.
func joinByNumber(from, to *rig, params verbs.QPParams) (a, b *side) {
	from.t.Helper()
	a, b = from.numbered(nil, verbs.QPConfig{}), to.numbered(nil, verbs.QPConfig{})
	connectBoth(a, b, params)
	return a, b
}

// destOf is the way from a UD QP to another.
func (s *side) destOf(peer verbs.QPAddr) verbs.Dest {
	ah, err := s.pd.CreateAH(peer, verbs.AHConfig{})
	require.NoError(s.t, err)
	return verbs.Dest{AH: ah, Num: peer.Num, QKey: peer.QKey}
}

func (s *side) counters() emul.Counters {
	c, err := emul.CountersOf(s.qp)
	require.NoError(s.t, err)
	return c
}

func (s *side) requireState(want verbs.QPState) {
	s.t.Helper()
	got, err := s.qp.State()
	require.NoError(s.t, err)
	require.Equal(s.t, want.String(), got.String())
}

var localhost = netip.MustParseAddr("127.0.0.1")

// portOf is where the device of a QP listens for it on this host.
func portOf(qp verbs.QP) netip.AddrPort { return netip.AddrPortFrom(localhost, uint16(qp.Num()>>8)) }

func (r *rig) network() emul.Network {
	if r.cfg.Network == nil {
		return emul.TCP(r.cfg)
	}
	return r.cfg.Network
}

// A scriptedPort plays another RoCE device, on a stream that it shares with a rig.
type scriptedPort struct {
	t       tester
	conn    net.Conn
	in      *bufio.Reader
	addr    verbs.QPAddr // of its first QP, whose PSN is 0
	attempt uint8        // of the packets that it makes
}

func shareFrame(device uint64, reply bool) []byte {
	setup := ib.Setup{Purpose: ib.ShareStream, Device: device, Keep: true}
	b, _ := (&mpa.Frame{Reply: reply, Revision: ib.Revision, CRC: true, PrivateData: setup.Append(nil, nil)}).Append(nil)
	return b
}

func (r *rig) newScriptedPort(conn net.Conn, err error) *scriptedPort {
	require.NoError(r.t, err)
	r.hasScriptedPeer.Store(true)
	r.t.Cleanup(func() { conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(patience)))
	return &scriptedPort{t: r.t, conn: conn, in: bufio.NewReaderSize(conn, mpa.MaxFPDU), addr: verbs.QPAddr{GID: localhost.As16()}}
}

// dialPort connects to the port of the side's QP, and says nothing.
func (s *side) dialPort() *scriptedPort {
	return s.newScriptedPort(s.network().Dial(s.ctx, netip.AddrPort{}, portOf(s.qp)))
}

// intrude opens a stream that no QP has asked for, as the nth of many devices.
func (s *side) intrude(nth int) *scriptedPort {
	p := s.dialPort()
	p.write(shareFrame(math.MaxUint64-uint64(nth), false))
	p.skipFrame()
	return p
}

// scriptedPort connects the side's QP to the first QP of a new scripted port.
func (s *side) scriptedPort(params verbs.QPParams) *scriptedPort {
	ln, err := s.network().Listen(netip.AddrPortFrom(localhost, 0))
	require.NoError(s.t, err)
	defer ln.Close()
	addr := verbs.QPAddr{GID: localhost.As16(), Num: uint32(netip.MustParseAddrPort(ln.Addr().String()).Port()) << 8}
	s.connectTo(addr, params)
	p := s.newScriptedPort(ln.Accept())
	p.addr = addr
	p.skipFrame()
	p.write(shareFrame(0, true))
	return p
}

func (p *scriptedPort) skipFrame() {
	p.t.Helper()
	_, err := p.in.Discard(len(shareFrame(0, false)))
	require.NoError(p.t, err)
}

func (p *scriptedPort) write(parts ...[]byte) {
	p.t.Helper()
	var all []byte
	for _, part := range parts {
		all = append(all, part...)
	}
	_, err := p.conn.Write(all)
	require.NoError(p.t, err)
}

// ulpdu is a packet from the port's QP in the given slot.
func (p *scriptedPort) ulpdu(slot int, to verbs.QPAddr, packet ib.Packet) []byte {
	e := ib.Envelope{
		GRH: ib.GRH{Source: p.addr.GID, Dest: to.GID}, Global: true, SourceQP: ib.QPN(p.addr.Num) + ib.QPN(slot),
		MTU: ib.MTU4096, Attempt: p.attempt,
	}
	encoded := e.Encode()
	packet.DestQP = ib.QPN(to.Num)
	return packet.Append(encoded[:])
}

func framed(ulpdu []byte) []byte { return (&mpa.Encoder{CRC: true}).Append(nil, ulpdu) }

// to is the FPDU of a packet from the port's first QP.
func (p *scriptedPort) to(s *side, packet ib.Packet) []byte {
	return framed(p.ulpdu(0, s.qp.Addr(), packet))
}

func sendOnly(psn ib.PSN) ib.Packet { return ib.Packet{Opcode: ib.RC.Op(ib.SendOnly), PSN: psn} }

func ackOf(psn ib.PSN) ib.Packet {
	return ib.Packet{Opcode: ib.RC.Op(ib.Acknowledge), PSN: psn, Syndrome: ib.Ack}
}

func (p *scriptedPort) recv() (e ib.Envelope, packet ib.Packet) {
	p.t.Helper()
	decoder := mpa.Decoder{CRC: true}
	head, err := p.in.Peek(mpa.LengthLen)
	require.NoError(p.t, err)
	n, _ := decoder.Peek(head)
	fpdu := make([]byte, n)
	_, err = io.ReadFull(p.in, fpdu)
	require.NoError(p.t, err)
	ulpdu, _, err := decoder.Next(fpdu)
	require.NoError(p.t, err)
	require.NoError(p.t, e.Parse(ulpdu, &packet))
	return e, packet
}

// expect requires the next packet to be an ACK or NAK of the current attempt.
func (p *scriptedPort) expect(psn ib.PSN, syndrome ib.Syndrome) {
	p.t.Helper()
	e, got := p.recv()
	require.Equal(p.t, []any{ib.RC.Op(ib.Acknowledge), psn, syndrome, p.attempt}, []any{got.Opcode, got.PSN, got.Syndrome, e.Attempt}, "%s", got.Payload)
}

// sync requires that the side's device has read all that was sent, and has said nothing more.
func (p *scriptedPort) sync(s *side) {
	p.t.Helper()
	nobody := s.qp.Addr()
	nobody.Num = 5
	p.attempt++
	p.write(framed(p.ulpdu(0, nobody, sendOnly(77))))
	p.expect(77, ib.NakSequence)
}

// expectEnd requires the stream to be closed or reset, after whatever is on its way.
func (p *scriptedPort) expectEnd() {
	p.t.Helper()
	_, err := io.Copy(io.Discard, p.in)
	timeout, _ := errors.AsType[net.Error](err)
	require.False(p.t, timeout != nil && timeout.Timeout(), "the stream stayed open")
}

func withFault(t tester, cfg emul.Config, spec string) emul.Config {
	fault, err := emultest.ParseFault(spec)
	require.NoError(t, err)
	require.NoError(t, emultest.ApplyFaults(&cfg, 0, fault))
	return cfg
}
