package verbstest

import (
	"encoding/binary"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var udTests = []test{
	{"Sizes", udSizes},
	{"RouteHeader", udHeader},
	{"ImmediateInlineAndScatter", udVariants},
	{"QKey", udQKey},
	{"LongerThanMTU", udTooLong},
	{"NoReceiveDrops", udNoReceive},
	{"AbsentPeer", udAbsentPeer},
	{"ReplyToManyPeers", udReplies},
	{"SRQ", udSRQ},
	{"BadRequests", udBadRequests},
	{"BadHandles", udBadHandles},
	{"Drain", udDrain},
	{"CloseHandleUnderPosts", udCloseHandle},
	{"NoAllocation", udNoAllocation},
}

var datagrams = terms{qp: verbs.QPConfig{Type: verbs.UD}}

// dest is where e sends datagrams for peer.
func (e *end) dest(peer *end, route verbs.Route) verbs.Dest {
	e.f.Helper()
	addr := peer.qp.Addr()
	return verbs.Dest{AH: must(e.pd.CreateAH(addr, verbs.AHConfig{GID: e.qp.Config().GID, Route: route}))(e.f), Num: addr.Num}
}

func (f *fixture) datagramPair() (c, s *end, to verbs.Dest) {
	f.Helper()
	c, s = f.client.lone(datagrams), f.server.lone(datagrams)
	return c, s, c.dest(s, verbs.Route{})
}

// datagram sends size bytes, which must be the next that s gets. It returns their
// completion and route header.
func datagram(c, s *end, to verbs.Dest, size int) (wc verbs.Completion, grh []byte) {
	f := c.f
	f.Helper()
	data, dst := pattern(size+1, byte(size)), s.alloc(verbs.GRHLen+size+1)
	s.recv(9, whole(dst))
	c.do(verbs.SendWR{ID: 8, SGL: part(c.region(data, 0), 0, size), Dest: to})
	wc = s.received(9, verbs.GRHLen+size)
	f.holds(placed(size+1, 0, data[:size]), dst.Bytes()[verbs.GRHLen:], "the datagram")
	f.equal(c.qp.Num(), wc.Source.Num, "the sender's number")
	f.equal(c.qp.Addr().LID, wc.Source.LID, "the sender's LID")
	return wc, dst.Bytes()[:verbs.GRHLen]
}

func udSizes(f *fixture) {
	c, s, to := f.datagramPair()
	c.inState(verbs.QPReadyToSend)
	f.equal(verbs.DefaultQKey, c.qp.Addr().QKey)
	f.equal(verbs.DefaultQKey, c.qp.Config().QKey)
	for _, size := range []int{0, 1, 2, 3, 4, int(min(c.qp.Addr().MTU, s.qp.Addr().MTU))} {
		wc, _ := datagram(c, s, to, size)
		require.False(f, wc.HasImm)
	}
	datagram(c, c, c.dest(c, verbs.Route{}), 8)
}

func udHeader(f *fixture) {
	const (
		size, class, hops = 8, 0x28, 9
		packet            = 12 + 8 + size + 4 // BTH, DETH, data and ICRC
		udp, udpLen       = 17, 8
	)
	for _, gids := range f.sharedGIDs() {
		c := f.client.lone(terms{qp: verbs.QPConfig{Type: verbs.UD, GID: gids[0]}})
		s := f.server.lone(terms{qp: verbs.QPConfig{Type: verbs.UD, GID: gids[1]}})
		wc, grh := datagram(c, s, c.dest(s, verbs.Route{TrafficClass: class, HopLimit: hops}), size)
		f.equal(c.Transport == verbs.RoCE, wc.Source.HasGRH, "HasGRH")
		from, to := gids[0].GID, gids[1].GID
		limit := func(got byte) byte {
			if c.departs(replacesHopLimit) {
				return got
			}
			return hops
		}
		switch ip := grh[20:]; {
		case !wc.Source.HasGRH || gids[0].Type != verbs.GIDRoCEv2:
		case from.Addr().Is4():
			f.equal([]byte{0x45, class, 0, 20 + udpLen + packet}, ip[:4], "version, type of service and length")
			f.equal([]byte{limit(ip[8]), udp}, ip[8:10], "time to live and protocol")
			f.equal(append(from[12:], to[12:]...), ip[12:], "the addresses")
			sum := 0
			for i := 0; i < len(ip); i += 2 {
				sum += int(binary.BigEndian.Uint16(ip[i:]))
			}
			require.True(f, sum%0xffff == 0 || c.departs(noLoopbackChecksum), "the checksum of %x", ip)
		default:
			f.equal(uint16(6<<8|class), binary.BigEndian.Uint16(grh)>>4, "version and traffic class")
			f.equal([]byte{0, udpLen + packet, udp, limit(grh[7])}, grh[4:8], "length, next header and hop limit")
			f.equal(append(from[:], to[:]...), grh[8:], "the addresses")
		}
		datagram(s, c, verbs.Dest{AH: must(s.pd.CreateAHFrom(&wc, grh))(f), Num: wc.Source.Num}, size)
	}
}

func udVariants(f *fixture) {
	f.need(verbs.FeatureSendImm)
	inline := min(16, f.client.Limits.MaxInline)
	c := f.client.lone(terms{qp: verbs.QPConfig{Type: verbs.UD, MaxInline: inline}})
	s := f.server.lone(terms{qp: verbs.QPConfig{Type: verbs.UD, MaxRecvSGE: 2}})
	data, sgl := pattern(inline, 1), s.split(make([]byte, verbs.GRHLen+inline+1), verbs.GRHLen)
	s.recv(1, sgl)
	c.do(verbs.SendWR{Op: verbs.OpSendImm, Flags: verbs.Inline, SGL: []verbs.SGE{{Buf: data}}, Imm: 0x81020304, Dest: c.dest(s, verbs.Route{})})
	wc := s.received(1, verbs.GRHLen+inline)
	require.True(f, wc.HasImm)
	f.equal(uint64(0x81020304), wc.Imm)
	f.holds(data, sgl[1].Buf[:inline], "the datagram")
}

// dropped sends a datagram that s must not get, though it has a receive, and then
// one that it must.
func dropped(c, s *end, wr verbs.SendWR, good verbs.Dest) {
	c.f.Helper()
	s.recv(1, whole(s.alloc(verbs.GRHLen+len(joined(wr.SGL))+1)))
	c.do(wr)
	c.do(verbs.SendWR{SGL: whole(c.alloc(1)), Dest: good})
	s.received(1, verbs.GRHLen+1)
}

func udQKey(f *fixture) {
	const key = 0x1234
	keyed := terms{qp: verbs.QPConfig{Type: verbs.UD, QKey: key}}
	c, s := f.client.lone(datagrams), f.server.lone(keyed)
	f.equal(verbs.QKey(key), s.qp.Addr().QKey)
	to := c.dest(s, verbs.Route{})
	for _, wrong := range []verbs.QKey{0, key + 1} {
		dropped(c, s, verbs.SendWR{Dest: verbs.Dest{AH: to.AH, Num: to.Num, QKey: wrong}}, verbs.Dest{AH: to.AH, Num: to.Num, QKey: key})
	}
	c = f.client.lone(keyed)
	datagram(c, s, c.dest(s, verbs.Route{}), 8)
}

func udTooLong(f *fixture) {
	c, s, to := f.datagramPair()
	wr := verbs.SendWR{ID: 2, SGL: whole(c.alloc(int(c.qp.Addr().MTU) + 1)), Dest: to}
	if c.departs(dropsLongDatagram) {
		dropped(c, s, wr, to)
		return
	}
	s.recv(1, whole(s.alloc(verbs.GRHLen+len(wr.SGL[0].Buf))))
	c.post(wr, verbs.SendWR{ID: 3, Dest: to})
	require.Error(f, c.expect(c.scq, 2, verbs.StatusLocalLength).Cause)
	c.flushed(c.scq, 3)
	require.Contains(f, []verbs.QPState{verbs.QPSendError, verbs.QPError}, must(c.qp.State())(f))
	c.reset()
	c.do(verbs.SendWR{Dest: to})
	s.received(1, verbs.GRHLen)
}

func udNoReceive(f *fixture) {
	c, s, to := f.datagramPair()
	c.do(verbs.SendWR{Dest: to})
	// Only a later datagram by the same path can show that this one has come.
	witness := f.server.lone(datagrams)
	datagram(c, witness, verbs.Dest{AH: to.AH, Num: witness.qp.Num()}, 0)
	datagram(c, s, to, 8)
}

func udAbsentPeer(f *fixture) {
	c, s, to := f.datagramPair()
	gone := f.server.lone(datagrams)
	absent := c.dest(gone, verbs.Route{})
	f.close(gone.qp)
	dropped(c, s, verbs.SendWR{Dest: absent}, to)
	dropped(c, s, verbs.SendWR{Dest: c.dest(f.server.lone(terms{}), verbs.Route{})}, to) // an RC QP
	f.close(s.provider)
	for id := range uint64(3) {
		c.do(verbs.SendWR{ID: id, Dest: to})
	}
	c.inState(verbs.QPReadyToSend)
}

func udReplies(f *fixture) {
	const peers, slot = 12, verbs.GRHLen + 8
	s := f.server.lone(datagrams)
	inbox, clients := s.alloc(peers*slot), map[*end]verbs.MR{}
	for id := range peers {
		s.recv(uint64(id), part(inbox, id*slot, slot))
	}
	for range peers {
		c := f.client.lone(datagrams)
		clients[c] = c.alloc(slot)
		c.recv(1, whole(clients[c]))
		c.do(verbs.SendWR{SGL: whole(c.region(word(uint64(c.qp.Num())), 0)), Dest: c.dest(s, verbs.Route{})})
	}
	for id := range peers {
		wc := s.received(uint64(id), slot)
		ah := must(s.pd.CreateAHFrom(&wc, inbox.Bytes()[id*slot:]))(f)
		s.do(verbs.SendWR{SGL: part(inbox, id*slot+verbs.GRHLen, 8), Dest: verbs.Dest{AH: ah, Num: wc.Source.Num}})
		f.close(ah)
	}
	for c, reply := range clients {
		f.equal(s.qp.Num(), c.received(1, slot).Source.Num, "the sender's number")
		f.holds(word(uint64(c.qp.Num())), reply.Bytes()[verbs.GRHLen:], "the reply")
	}
}

func udSRQ(f *fixture) {
	srq, tm := f.newSRQ(0)
	tm.qp.Type = verbs.UD
	c := f.client.lone(datagrams)
	for id := range uint64(2) {
		s := f.server.lone(tm)
		must(srq.PostRecv([]verbs.RecvWR{{ID: id, SGL: whole(s.alloc(verbs.GRHLen))}}))(f)
		c.do(verbs.SendWR{Dest: c.dest(s, verbs.Route{})})
		f.equal(c.qp.Num(), s.received(id, verbs.GRHLen).Source.Num, "the sender's number")
	}
}

func udBadRequests(f *fixture) {
	c, s, to := f.datagramPair()
	closed := c.dest(s, verbs.Route{})
	f.close(closed.AH)
	f.is(c.tryPost(verbs.SendWR{Dest: closed}), verbs.ErrClosed, "a closed handle")
	for why, wr := range map[string]verbs.SendWR{
		"no handle":               {Dest: verbs.Dest{Num: to.Num}},
		"a handle of another PD":  {Dest: f.client.lone(datagrams).dest(s, verbs.Route{})},
		"another device's handle": {Dest: s.dest(s, verbs.Route{})},
		"a number of 25 bits":     {Dest: verbs.Dest{AH: to.AH, Num: to.Num | 1<<24}},
		"a Write":                 {Op: verbs.OpWrite, Dest: to},
		"a Read":                  {Op: verbs.OpRead, Dest: to},
	} {
		f.is(c.tryPost(wr), verbs.ErrInvalid, why)
	}
	f.is(c.qp.Connect(s.qp.Addr(), verbs.QPParams{}), verbs.ErrInvalid, "Connect")
	datagram(c, s, to, 8)
}

func udBadHandles(f *fixture) {
	c, s, to := f.datagramPair()
	wc, grh := datagram(c, s, to, 8)
	s.recv(1, whole(s.alloc(verbs.GRHLen)))
	sent := c.do(verbs.SendWR{Dest: to})
	bad := map[string]error{
		"no address":          errOf(c.pd.CreateAH(verbs.QPAddr{}, verbs.AHConfig{})),
		"a service level":     errOf(c.pd.CreateAH(s.qp.Addr(), verbs.AHConfig{Route: verbs.Route{ServiceLevel: 16}})),
		"no completion":       errOf(s.pd.CreateAHFrom(nil, grh)),
		"a Send's completion": errOf(c.pd.CreateAHFrom(&sent, grh)),
	}
	if wc.Source.HasGRH {
		bad["a short header"] = errOf(s.pd.CreateAHFrom(&wc, grh[:verbs.GRHLen-1]))
		bad["a header of zeros"] = errOf(s.pd.CreateAHFrom(&wc, make([]byte, verbs.GRHLen)))
	}
	for why, err := range bad {
		f.is(err, verbs.ErrInvalid, why)
	}
	pd := c.newPD()
	ah := must(pd.CreateAH(s.qp.Addr(), verbs.AHConfig{GID: c.hostGID()}))(f)
	f.busy(pd)
	f.close(ah, pd)
	f.is(errOf(pd.CreateAH(s.qp.Addr(), verbs.AHConfig{GID: c.hostGID()})), verbs.ErrClosed)
}

func udDrain(f *fixture) {
	c, _, to := f.datagramPair()
	c.recv(1, whole(c.alloc(verbs.GRHLen)))
	f.ok(c.qp.Drain(f.ctx))
	c.inState(verbs.QPError)
	f.is(c.expect(c.rcq, 1, verbs.StatusFlushed).Cause, verbs.ErrDisconnected)
	c.post(verbs.SendWR{ID: 2, Dest: to})
	c.flushed(c.scq, 2)
}

// That breaks the rule that a handle stays open, but must do no worse than fail.
func udCloseHandle(f *fixture) {
	c, _, to := f.datagramPair()
	flowing := make(chan struct{}, 1)
	failure := f.start(func() (err error) {
		defer close(flowing)
		for err == nil {
			if _, err = c.qp.PostSend([]verbs.SendWR{{Dest: to}}); err == nil {
				_, err = waitOne(f.ctx, c.scq)
			}
			select {
			case flowing <- struct{}{}:
			default:
			}
		}
		return err
	})
	<-flowing
	f.close(to.AH)
	var failed *verbs.CompletionError
	if err := failure(); !errors.As(err, &failed) {
		f.is(err, verbs.ErrClosed)
	}
}

func udNoAllocation(f *fixture) {
	c, s, to := f.datagramPair()
	allocatesNothing(c, s, true, []verbs.SendWR{{SGL: whole(c.alloc(span)), Dest: to}}, []verbs.RecvWR{{SGL: whole(s.alloc(verbs.GRHLen + span))}})
}
