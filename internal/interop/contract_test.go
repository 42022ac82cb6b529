package interop

import (
	"context"
	"testing"
	"time"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/verbstest"
)

func TestContract(t *testing.T) {
	run := func(t *testing.T, client, server stack) {
		backend := func(s stack) verbstest.Backend {
			b := verbstest.Backend{Open: func() (verbs.Provider, error) {
				p, err := iwarp.Open(s.cfg)
				if err == nil && s.emulated() && !server.emulated() {
					p = patientProvider{p}
				}
				return p, err
			}}
			if !s.emulated() {
				b.Driver = realDevice(t).driver
			}
			return b
		}
		verbstest.Run(t, verbstest.Config{
			Client: backend(client), Server: backend(server), Host: deviceAddr(t), Timeout: patience / 3,
		})
	}
	eachPair(t, run)
	t.Run("emul-emul", func(t *testing.T) { run(t, onEmulator, onEmulator) })
}

// A patientProvider is an emulator whose Connect waits for the answer to its RTR.
// Many of the contract's tests open with a faulty request, and if siw reads one
// together with the RTR, Linux 6.12 stops at a BUG in iwcm.c.
type patientProvider struct{ verbs.Provider }

func (p patientProvider) Resolve(ctx context.Context, address string, cfg verbs.ResolveConfig) (verbs.ActiveEndpoint, error) {
	ep, err := p.Provider.Resolve(ctx, address, cfg)
	if err != nil {
		return nil, err
	}
	return &patientEndpoint{ActiveEndpoint: ep}, nil
}

type patientEndpoint struct {
	verbs.ActiveEndpoint
	qp verbs.QP
}

func (e *patientEndpoint) CreateQP(pd verbs.PD, cfg verbs.QPConfig) (verbs.QP, error) {
	qp, err := e.ActiveEndpoint.CreateQP(pd, cfg)
	if err == nil {
		e.qp = qp
	}
	return qp, err
}

func (e *patientEndpoint) Connect(ctx context.Context, params verbs.ConnParams) (verbs.Peer, error) {
	peer, err := e.ActiveEndpoint.Connect(ctx, params)
	for err == nil && e.Info().MPA.RTR == "read" && e.Err() == nil {
		var counters emul.Counters
		if counters, err = emul.CountersOf(e.qp); err != nil || counters.Received.WireBytes > 0 {
			break
		}
		time.Sleep(time.Millisecond) // no event tells
		err = context.Cause(ctx)
	}
	return peer, err
}
