package emultest

import (
	"cmp"
	"errors"
	"io"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// QPPairConfig configures [NewQPPair].
type QPPairConfig struct {
	// Client and Server are as in [PairConfig].
	Client, Server Config
	// Fabric is that of each end whose Emul names none. Zero means verbs.RoCE.
	Fabric verbs.Transport
	// QP configures both QPs. Leave out the CQs and the SRQ.
	QP verbs.QPConfig
	// Params are the terms of both, unless they are UD.
	Params verbs.QPParams
}

// A QPPair is two QPs of RoCE or InfiniBand that reach each other by number, each on
// its own provider.
type QPPair struct{ Client, Server *QPEnd }

// A QPEnd is one side of a [QPPair]. No receive has been posted.
type QPEnd struct {
	Provider       *emul.Provider
	PD             verbs.PD
	SendCQ, RecvCQ verbs.CQ
	QP             verbs.QP
	// Dest is the other end, for the requests of a UD QP.
	Dest verbs.Dest

	t TB
}

// NewQPPair makes a pair that is closed when the test ends.
func NewQPPair(t TB, cfg QPPairConfig) *QPPair {
	t.Helper()
	a, b := &QPEnd{t: t}, &QPEnd{t: t}
	a.Provider, b.Provider = openBoth(t, cfg.Client, cfg.Server, cmp.Or(cfg.Fabric, verbs.RoCE))
	err := errors.Join(a.create(cfg.QP), b.create(cfg.QP))
	if err == nil {
		err = errors.Join(a.reach(b, cfg.Params), b.reach(a, cfg.Params))
	}
	if err != nil {
		t.Fatalf("emultest: %v", err)
	}
	return &QPPair{a, b}
}

// Alloc is PD.Alloc for a region that is closed with the pair.
func (e *QPEnd) Alloc(size int, access verbs.Access) (verbs.MR, error) {
	mr, err := e.PD.Alloc(size, access)
	if err == nil {
		e.keep(mr)
	}
	return mr, err
}

// keep closes an object with the test, after the QP, whose work may use it.
func (e *QPEnd) keep(object io.Closer) {
	e.t.Cleanup(func() {
		var err error
		if e.QP != nil {
			err = e.QP.Close()
		}
		// What is busy holds something of the test's, which strict mode names next.
		if err = cmp.Or(err, object.Close()); err != nil && !errors.Is(err, verbs.ErrBusy) {
			e.t.Errorf("emultest: %v", err)
		}
	})
}

func (e *QPEnd) create(cfg verbs.QPConfig) error {
	if cfg.SendCQ != nil || cfg.RecvCQ != nil || cfg.SRQ != nil {
		return errors.New("QPPairConfig.QP must have no CQ or SRQ, since each end has a provider of its own")
	}
	devices, err := e.Provider.Devices()
	if err != nil {
		return err
	}
	if e.PD, err = devices[0].AllocPD(); err != nil {
		return err
	}
	e.keep(e.PD)
	for _, cq := range []*verbs.CQ{&e.SendCQ, &e.RecvCQ} {
		if *cq, err = devices[0].CreateCQ(verbs.CQConfig{Depth: max(cfg.SendDepth, cfg.RecvDepth, verbs.DefaultQueueDepth)}); err != nil {
			return err
		}
		e.keep(*cq)
	}
	cfg.SendCQ, cfg.RecvCQ = e.SendCQ, e.RecvCQ
	e.QP, err = e.PD.CreateQP(cfg)
	return err
}

func (e *QPEnd) reach(peer *QPEnd, params verbs.QPParams) error {
	addr := peer.QP.Addr()
	if e.QP.Config().Type != verbs.UD {
		return e.QP.Connect(addr, params)
	}
	ah, err := e.PD.CreateAH(addr, verbs.AHConfig{Route: params.Route})
	if err == nil {
		e.Dest = verbs.Dest{AH: ah, Num: addr.Num, QKey: addr.QKey}
		e.keep(ah)
	}
	return err
}
