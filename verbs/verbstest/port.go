package verbstest

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var portTests = []test{
	{"Attributes", portAttributes},
	{"StatesOfEndpointsQP", endpointStates},
	{"IWARPNamesTheRemedy", iwarpRefuses},
}

var gidTests = []test{
	{"Table", gidTable},
	{"ForOwnAddress", gidForOwnAddress},
	{"Default", defaultGID},
	{"NotInTable", gidNotInTable},
}

func portAttributes(f *fixture) {
	for _, n := range []*node{f.client, f.server} {
		port := must(n.dev.Port())(f)
		f.equal(verbs.PortActive, port.State)
		require.Contains(f, []int{256, 512, 1024, 2048, 4096}, port.MTU)
		require.GreaterOrEqual(f, port.Gbps, 0.0)
		link := verbs.LinkEthernet
		if n.Transport == verbs.InfiniBand {
			link = verbs.LinkInfiniBand
		}
		f.equal(link, port.LinkLayer)
		f.equal(link == verbs.LinkInfiniBand, port.LID != 0, "the LID is %d", port.LID)
	}
	f.close(f.client.provider)
	f.is(errOf(f.client.dev.Port()), verbs.ErrClosed)
}

func (e *end) inState(want verbs.QPState) {
	e.f.Helper()
	e.f.equal(want.String(), must(e.qp.State())(e.f).String(), "the QP's state")
}

func endpointStates(f *fixture) {
	fresh := terms{prepare: func(e *end) { e.inState(verbs.QPInit) }}
	c, s := f.connect(fresh, fresh)
	barrier(c, s)
	for _, e := range []*end{c, s} {
		e.inState(verbs.QPReadyToSend)
		require.Zero(f, e.qp.Addr())
	}
	f.ok(c.ep.Disconnect())
	for _, e := range []*end{c, s} {
		_ = e.ended()
		e.inState(verbs.QPError)
		f.close(e.qp)
		f.is(errOf(e.qp.State()), verbs.ErrClosed)
	}
}

func iwarpRefuses(f *fixture) {
	if f.client.Transport != verbs.IWARP {
		f.Skipf("%s is %v", f.client.Name, f.client.Transport)
	}
	c, s := f.pair()
	peer := verbs.QPAddr{GID: netip.IPv6Loopback().As16(), Num: 2}
	for call, err := range map[string]error{
		"GIDs":                errOf(c.dev.GIDs()),
		"GIDFor":              errOf(c.dev.GIDFor(netip.Addr{})),
		"PD.CreateQP":         errOf(c.pd.CreateQP(verbs.QPConfig{SendCQ: c.scq})),
		"an endpoint's UD QP": errOf(c.resolve(verbs.ResolveConfig{}).CreateQP(c.pd, verbs.QPConfig{SendCQ: c.scq, Type: verbs.UD})),
		"CreateAH":            errOf(c.pd.CreateAH(peer, verbs.AHConfig{})),
		"CreateAHFrom":        errOf(c.pd.CreateAHFrom(&verbs.Completion{}, nil)),
		"Connect":             c.qp.Connect(peer, verbs.QPParams{}),
		"Reset":               c.qp.Reset(),
		"OpSendImm":           c.tryPost(verbs.SendWR{Op: verbs.OpSendImm}),
	} {
		f.is(err, errors.ErrUnsupported, call)
		require.ErrorContains(f, err, "--fabric roce", call)
	}
	barrier(c, s)
}

// hostGID is the entry for Config.Host.
func (n *node) hostGID() verbs.GIDEntry {
	n.f.Helper()
	if n.gid == (verbs.GIDEntry{}) {
		n.gid = must(n.dev.GIDFor(must(netip.ParseAddr(n.f.cfg.Host))(n.f)))(n.f)
	}
	return n.gid
}

// sharedGIDs gives the best entry for each address that both devices have. Packets
// between them stay on this host.
func (f *fixture) sharedGIDs() (pairs [][2]verbs.GIDEntry) {
	f.Helper()
	host := [2]verbs.GIDEntry{f.client.hostGID(), f.server.hostGID()}
	pairs = append(pairs, host)
	servers := must(f.server.dev.GIDs())(f)
	for _, own := range must(f.client.dev.GIDs())(f) {
		i := slices.IndexFunc(servers, func(e verbs.GIDEntry) bool { return e.GID == own.GID && e.Type == own.Type })
		if i >= 0 && own.Type == verbs.GIDRoCEv2 && !slices.ContainsFunc(pairs, func(p [2]verbs.GIDEntry) bool { return p[0].GID == own.GID }) {
			pairs = append(pairs, [2]verbs.GIDEntry{own, servers[i]})
		}
	}
	return pairs
}

func gidTable(f *fixture) {
	n := f.client
	table := must(n.dev.GIDs())(f)
	require.NotEmpty(f, table)
	f.equal(0, table[0].Index, "the first index")
	_, unlisted := net.Interfaces() // as under qemu-user for a big-endian processor
	for i, e := range table {
		require.NotZero(f, e.GID, "%+v", e)
		require.True(f, i == 0 || e.Index > table[i-1].Index, "the indices rise: %+v", table)
		if n.Transport == verbs.InfiniBand {
			f.equal(verbs.GIDInfiniBand, e.Type)
		} else {
			require.Contains(f, []verbs.GIDType{verbs.GIDRoCEv1, verbs.GIDRoCEv2}, e.Type)
			// An emulator on a Network of its own has addresses that are on no interface.
			require.True(f, e.Interface != "" || n.emulated() && (unlisted != nil || !e.GID.Addr().IsLoopback()), "%+v has no interface", e)
		}
	}
	f.close(n.provider)
	f.is(errOf(n.dev.GIDs()), verbs.ErrClosed)
	f.is(errOf(n.dev.GIDFor(netip.Addr{})), verbs.ErrClosed)
}

func gidForOwnAddress(f *fixture) {
	n := f.server
	entry := n.hostGID()
	table := must(n.dev.GIDs())(f)
	require.Contains(f, table, entry)
	if n.Transport == verbs.InfiniBand {
		return // its GIDs are not IP addresses
	}
	f.equal(f.cfg.Host, entry.GID.Addr().String())
	for _, e := range table {
		got := must(n.dev.GIDFor(netip.AddrFrom16(e.GID)))(f)
		f.equal(e.GID, got.GID)
		require.GreaterOrEqual(f, got.Type, e.Type, "RoCE v2 is preferred")
	}
}

func defaultGID(f *fixture) {
	n := f.client
	want := must(n.dev.GIDFor(netip.Addr{}))(f)
	require.Contains(f, must(n.dev.GIDs())(f), want)
	e := &end{node: n, pd: n.newPD(), scq: n.newCQ(verbs.CQConfig{}), rcq: n.newCQ(verbs.CQConfig{})}
	e.qp = must(e.pd.CreateQP(verbs.QPConfig{SendCQ: e.scq, RecvCQ: e.rcq}))(f)
	f.equal(want.GID, e.qp.Addr().GID)
	f.equal(want, e.qp.Config().GID)
	e.join(e, verbs.QPParams{})
	barrier(e, e)
}

func gidNotInTable(f *fixture) {
	e := f.client.lone(terms{})
	moved, other := e.hostGID(), e.hostGID()
	moved.Index = 1 << 20
	other.GID[15] ^= 0x40
	for _, entry := range []verbs.GIDEntry{moved, other, {Index: -1, GID: moved.GID}} {
		f.is(errOf(e.pd.CreateQP(verbs.QPConfig{SendCQ: e.scq, GID: entry})), verbs.ErrInvalid, "%+v", entry)
		f.is(errOf(e.pd.CreateAH(e.qp.Addr(), verbs.AHConfig{GID: entry})), verbs.ErrInvalid, "%+v", entry)
	}
}
