package verbstest

import (
	"errors"
	"net"
	"slices"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/verbs"
)

var deviceTests = []test{
	{"Listed", devicesListed},
	{"Defaults", defaults},
	{"SizesGranted", sizesGranted},
	{"LimitsRefused", limitsRefused},
	{"MissingFeaturesRefused", missingFeatures},
	{"NoEventWhenAllIsWell", noEvent},
	{"ObjectsOfOtherDevicesRefused", foreignObjects},
	{"BusyUntilChildrenClose", busyParents},
	{"UseAfterClose", useAfterClose},
	{"ProviderClose", providerClose},
}

func devicesListed(f *fixture) {
	c, s := f.pair()
	for _, e := range []*end{c, s} {
		require.Contains(f, []string{"emul", "ibv"}, e.provider.Name())
		devs := must(e.provider.Devices())(f)
		require.True(f, slices.Contains(devs, e.ep.Device()), "Devices lacks the endpoint's device")
		require.True(f, slices.Equal(devs, must(e.provider.Devices())(f)), "Devices gave new values")
		f.same(e.dev, e.pd.Device(), "PD.Device")
		require.NotEmpty(f, e.Name)
		require.Contains(f, []verbs.Transport{verbs.IWARP, verbs.RoCE, verbs.InfiniBand}, e.Transport)
		lim := e.Limits
		require.Positive(f, min(e.Port, lim.MaxQueueDepth, lim.MaxCQDepth, lim.MaxSGE, lim.MaxReadSGE, lim.MaxIRD,
			lim.MaxORD, lim.MaxConnectData, lim.MaxAcceptData, lim.MaxRejectData), "%+v", e.DeviceAttr)
		require.Positive(f, lim.MaxMessage)
	}
}

func defaults(f *fixture) {
	n := f.client
	cq := n.newCQ(verbs.CQConfig{})
	require.GreaterOrEqual(f, cq.Depth(), min(verbs.DefaultCQDepth, n.Limits.MaxCQDepth))
	got := must(n.resolve(verbs.ResolveConfig{}).CreateQP(n.newPD(), verbs.QPConfig{SendCQ: cq}))(f).Config()
	f.same(cq, got.SendCQ, "SendCQ")
	f.same(cq, got.RecvCQ, "RecvCQ")
	require.Nil(f, got.SRQ)
	require.GreaterOrEqual(f, min(got.SendDepth, got.RecvDepth), min(verbs.DefaultQueueDepth, n.Limits.MaxQueueDepth))
	require.GreaterOrEqual(f, min(got.MaxSendSGE, got.MaxRecvSGE), 1)
}

func sizesGranted(f *fixture) {
	lim := f.client.Limits
	a := f.dial(terms{qp: verbs.QPConfig{
		SendDepth: 300, RecvDepth: 5, MaxSendSGE: lim.MaxSGE, MaxRecvSGE: lim.MaxSGE, MaxInline: lim.MaxInline,
	}})
	got := a.qp.Config()
	require.GreaterOrEqual(f, got.SendDepth, 300)
	require.GreaterOrEqual(f, got.RecvDepth, 5)
	require.GreaterOrEqual(f, min(got.MaxSendSGE, got.MaxRecvSGE), lim.MaxSGE)
	require.GreaterOrEqual(f, got.MaxInline, lim.MaxInline)
	require.GreaterOrEqual(f, a.scq.Depth(), 600)
	require.NotEqual(f, a.qp.Num(), f.dial(terms{}).qp.Num(), "two live QPs have one number")
}

// beyond checks the error for a value that is over a limit.
func beyond[T int | int64](f *fixture, err error, limit T) {
	f.Helper()
	f.is(err, verbs.ErrInvalid)
	f.is(err, syscall.EINVAL)
	require.ErrorContains(f, err, itoa(limit), "the message must give the limit")
}

func limitsRefused(f *fixture) {
	n, lim := f.client, f.client.Limits
	beyond(f, errOf(n.dev.CreateCQ(verbs.CQConfig{Depth: lim.MaxCQDepth + 1})), lim.MaxCQDepth)
	beyond(f, errOf(n.dev.CreateCQ(verbs.CQConfig{Depth: -2})), lim.MaxCQDepth)

	ep, pd, cq := n.resolve(verbs.ResolveConfig{}), n.newPD(), n.newCQ(verbs.CQConfig{})
	create := func(cfg verbs.QPConfig) error {
		cfg.SendCQ = cq
		return errOf(ep.CreateQP(pd, cfg))
	}
	beyond(f, create(verbs.QPConfig{SendDepth: lim.MaxQueueDepth + 1}), lim.MaxQueueDepth)
	beyond(f, create(verbs.QPConfig{RecvDepth: lim.MaxQueueDepth + 1}), lim.MaxQueueDepth)
	beyond(f, create(verbs.QPConfig{SendDepth: -2}), lim.MaxQueueDepth)
	beyond(f, create(verbs.QPConfig{MaxSendSGE: lim.MaxSGE + 1}), lim.MaxSGE)
	beyond(f, create(verbs.QPConfig{MaxRecvSGE: lim.MaxSGE + 1}), lim.MaxSGE)
	beyond(f, create(verbs.QPConfig{MaxInline: lim.MaxInline + 1}), lim.MaxInline)
	f.is(errOf(ep.CreateQP(pd, verbs.QPConfig{})), verbs.ErrInvalid, "no CQ")
	f.is(errOf(ep.CreateQP(nil, verbs.QPConfig{SendCQ: cq})), verbs.ErrInvalid, "no PD")
	f.ok(create(verbs.QPConfig{}))
	f.is(create(verbs.QPConfig{}), verbs.ErrInvalid, "a second QP")
}

func missingFeatures(f *fixture) {
	c, s := f.pair()
	local, remote := whole(c.alloc(8)), s.alloc(8).Remote()
	post := func(op verbs.Opcode, imm uint64) func() error {
		return func() error { return c.tryPost(verbs.SendWR{Op: op, SGL: local, Remote: remote, Imm: imm}) }
	}
	tried := false
	for _, use := range []struct {
		feature verbs.Features
		try     func() error
	}{
		{verbs.FeatureSRQ, func() error { return errOf(c.pd.CreateSRQ(verbs.SRQConfig{})) }},
		{verbs.FeatureMW, func() error { return errOf(c.pd.AllocMW()) }},
		{verbs.FeatureAtomics, post(verbs.OpFetchAdd, 0)},
		{verbs.FeatureAtomics, post(verbs.OpCmpSwap, 0)},
		{verbs.FeatureMaskedAtomics, post(verbs.OpMaskedFetchAdd, 0)},
		{verbs.FeatureMaskedAtomics, post(verbs.OpMaskedCmpSwap, 0)},
		{verbs.FeatureWriteImm, post(verbs.OpWriteImm, 1)},
		{verbs.FeatureSendImm, func() error { return c.tryPost(verbs.SendWR{Op: verbs.OpSendImm}) }},
		{verbs.FeatureImm64, post(verbs.OpWriteImm, 1<<32)},
	} {
		if !c.Features.Has(use.feature) {
			f.is(use.try(), errors.ErrUnsupported, "%v", use.feature)
			tried = true
		}
	}
	if !tried {
		f.Skipf("%s has every feature", c.Name)
	}
	barrier(c, s)
}

func noEvent(f *fixture) {
	c, s := f.pair()
	barrier(c, s)
	f.ok(c.ep.Disconnect())
	f.is(s.ended(), verbs.ErrDisconnected)
	silent(f, c.dev.NextEvent, "an orderly close is no event")
	silent(f, s.dev.NextEvent, "an orderly close is no event")
}

// The two providers' devices stand in for two devices of one provider.
func foreignObjects(f *fixture) {
	own, other := f.client, f.server
	if !own.emulated() && !other.emulated() {
		f.Skip("both ends are on the same real device")
	}
	ep, pd, cq := own.resolve(verbs.ResolveConfig{}), own.newPD(), own.newCQ(verbs.CQConfig{})
	otherPD, otherCQ := other.newPD(), other.newCQ(verbs.CQConfig{})
	f.is(errOf(ep.CreateQP(otherPD, verbs.QPConfig{SendCQ: cq})), verbs.ErrInvalid, "PD")
	f.is(errOf(ep.CreateQP(pd, verbs.QPConfig{SendCQ: otherCQ, RecvCQ: cq})), verbs.ErrInvalid, "send CQ")
	f.is(errOf(ep.CreateQP(pd, verbs.QPConfig{SendCQ: cq, RecvCQ: otherCQ})), verbs.ErrInvalid, "receive CQ")
	channel := must(other.dev.CreateCompChannel())(f)
	f.is(errOf(own.dev.CreateCQ(verbs.CQConfig{Channel: channel})), verbs.ErrInvalid, "channel")
	if other.Features.Has(verbs.FeatureSRQ) {
		srq := must(otherPD.CreateSRQ(verbs.SRQConfig{}))(f)
		f.is(errOf(ep.CreateQP(pd, verbs.QPConfig{SendCQ: cq, SRQ: srq})), verbs.ErrInvalid, "SRQ")
	}
	f.is(errOf(own.provider.Resolve(f.ctx, f.address(), verbs.ResolveConfig{Device: other.dev})), verbs.ErrInvalid, "device")
}

type closer interface{ Close() error }

func (f *fixture) busy(objects ...closer) {
	f.Helper()
	for _, object := range objects {
		err := object.Close()
		f.is(err, verbs.ErrBusy, "%T", object)
		f.is(err, syscall.EBUSY)
	}
}

// close closes each object twice, since Close can be repeated.
func (f *fixture) close(objects ...closer) {
	f.Helper()
	for _, object := range objects {
		require.NoError(f, object.Close(), "%T", object)
		require.NoError(f, object.Close(), "second Close of %T", object)
	}
}

func busyParents(f *fixture) {
	channel := must(f.client.dev.CreateCompChannel())(f)
	c, s := f.connect(terms{qp: verbs.QPConfig{RecvCQ: f.client.newCQ(verbs.CQConfig{Channel: channel})}}, terms{})
	f.busy(c.pd, c.scq, c.rcq, channel)
	barrier(c, s)
	mr := c.alloc(8)
	f.close(c.qp, c.ep, c.scq)
	f.busy(c.pd, channel)
	f.close(c.rcq, channel, mr, c.pd)
}

func useAfterClose(f *fixture) {
	n := f.client
	c, _ := f.pair()
	mr, channel := c.region(pattern(8, 1), 0), must(n.dev.CreateCompChannel())(f)
	armable := n.newCQ(verbs.CQConfig{Channel: channel})
	f.close(mr)
	f.is(c.qp.Peek(mr, 0, make([]byte, 1)), verbs.ErrClosed, "Peek at a closed region")
	f.close(c.ep, c.scq, c.rcq, c.pd, armable, channel)

	spare, unused := n.resolve(verbs.ResolveConfig{}), n.resolve(verbs.ResolveConfig{})
	f.close(unused)
	pd, cq, wcs := n.newPD(), n.newCQ(verbs.CQConfig{}), make([]verbs.Completion, 1)
	for call, err := range map[string]error{
		"PostSend":              errOf(c.qp.PostSend([]verbs.SendWR{{}})),
		"PostRecv":              errOf(c.qp.PostRecv([]verbs.RecvWR{{}})),
		"Poll":                  errOf(c.scq.Poll(wcs)),
		"Wait":                  errOf(c.scq.Wait(f.ctx, wcs)),
		"Arm":                   armable.Arm(verbs.NotifyAll),
		"CompChannel.Next":      errOf(channel.Next(f.ctx)),
		"Alloc":                 errOf(c.pd.Alloc(8, 0)),
		"Register":              errOf(c.pd.Register(make([]byte, 8), 0)),
		"CreateCQ on a channel": errOf(n.dev.CreateCQ(verbs.CQConfig{Channel: channel})),
		"CreateQP with a PD":    errOf(spare.CreateQP(c.pd, verbs.QPConfig{SendCQ: cq})),
		"CreateQP with a CQ":    errOf(spare.CreateQP(pd, verbs.QPConfig{SendCQ: c.scq})),
		"CreateQP":              errOf(unused.CreateQP(pd, verbs.QPConfig{SendCQ: cq})),
		"Connect":               errOf(unused.Connect(f.ctx, verbs.ConnParams{})),
	} {
		f.is(err, verbs.ErrClosed, call)
		f.is(err, net.ErrClosed, call)
	}
	f.close(pd, cq) // the calls that failed kept no hold on them
}

func providerClose(f *fixture) {
	c, s := f.pair()
	c.recv(1, nil)
	mr, idle := s.alloc(8), s.newCQ(verbs.CQConfig{})
	channel := must(s.dev.CreateCompChannel())(f)
	waiting := map[string]func() error{
		"Wait":             f.blocked(func() error { return errOf(idle.Wait(f.ctx, make([]verbs.Completion, 1))) }),
		"CompChannel.Next": f.blocked(func() error { return errOf(channel.Next(f.ctx)) }),
		"NextEvent":        f.blocked(func() error { return errOf(s.dev.NextEvent(f.ctx)) }),
		"Listener.Next":    f.blocked(func() error { return errOf(f.ln.Next(f.ctx)) }),
	}
	address := f.address()
	f.close(s.provider)
	for call, wait := range waiting {
		f.is(wait(), verbs.ErrClosed, call)
	}
	_ = s.ended()
	c.flushed(c.rcq, 1)
	for call, err := range map[string]error{
		"Devices":           errOf(s.provider.Devices()),
		"Resolve":           errOf(s.provider.Resolve(f.ctx, address, verbs.ResolveConfig{})),
		"Listen":            errOf(s.provider.Listen(address, verbs.ListenConfig{})),
		"AllocPD":           errOf(s.dev.AllocPD()),
		"CreateCQ":          errOf(s.dev.CreateCQ(verbs.CQConfig{})),
		"CreateCompChannel": errOf(s.dev.CreateCompChannel()),
		"Alloc":             errOf(s.pd.Alloc(8, 0)),
		"PostRecv":          errOf(s.qp.PostRecv([]verbs.RecvWR{{}})),
	} {
		f.is(err, verbs.ErrClosed, call)
	}
	f.close(s.pd, mr, idle, s.qp, s.ep, channel, f.ln)
}
