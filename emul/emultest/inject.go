package emultest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// ErrInjected is wrapped by the errors that faults return from calls, and by
// the cause of a device's failure. A fault on the wire shows only as what it
// leads to.
var ErrInjected = errors.New("injected fault")

// ApplyFaults adds faults to cfg. The same seed makes the same choices. The
// counts belong to cfg, so providers that are opened from it share them.
//
// Faults from [Cut] to [IgnoreConnect] wrap cfg.Network, so set that first. If
// it is nil they wrap portable TCP, which by default does not ask for CRCs;
// with [Corrupt] it does. [Lose] and [NotReady] need cfg.Fabric or a profile that sets it.
func ApplyFaults(cfg *emul.Config, seed uint64, faults ...Fault) error {
	_, err := TrackFaults(cfg, seed, faults...)
	return err
}

// TrackFaults is [ApplyFaults] for a caller that must know whether the faults
// happened. unfired lists those that have not so far, each with the At that the
// seed chose. Delay and Bandwidth fire with the first connection.
func TrackFaults(cfg *emul.Config, seed uint64, faults ...Fault) (unfired func() []Fault, err error) {
	in := new(injector)
	rng := rand.New(rand.NewPCG(seed, 0))
	for _, f := range faults {
		if err := f.check(); err != nil {
			return nil, err
		}
		if f.Kind >= Lose && fabricOf(cfg) == verbs.IWARP {
			return nil, fmt.Errorf("fault %v: %w: iWARP has no datagrams and no retries; add --fabric roce", f, errors.ErrUnsupported)
		}
		t := &trigger{Fault: f, random: rng.Uint64()}
		if f.Kind != Delay && f.Kind != Bandwidth {
			t.At = max(f.At, 1)
		}
		if f.UpTo != 0 {
			t.At += rng.Int64N(f.UpTo - t.At + 1)
		}
		t.UpTo = 0
		in.triggers[f.Kind] = append(in.triggers[f.Kind], t)
		if f.Kind == Delay {
			in.delay += f.Duration
		}
		if f.Rate != 0 && (in.rate == 0 || f.Rate < in.rate) {
			in.rate = f.Rate
		}
	}
	if in.has(Cut, IgnoreConnect) {
		inner := cfg.Network
		if inner == nil {
			inner = emul.TCP(*cfg)
			if cfg.CRC == emul.CRCAuto && !in.has(Corrupt, Corrupt) {
				cfg.CRC = emul.CRCOff
			}
		}
		cfg.Network = &faultyNetwork{inner: inner, in: in}
	}
	if in.has(FailRegister, FailDevice) {
		// First, so that hooks which track requests never see one that is refused.
		cfg.Hooks = slices.Concat([]emul.Hooks{in.hooks()}, cfg.Hooks)
	}
	if in.has(Lose, NotReady) {
		r := &refuser{in: in, until: map[verbs.QP]time.Time{}}
		cfg.Hooks = append(slices.Clip(cfg.Hooks), emul.Hooks{Refuse: r.refuse})
	}
	return in.unfired, nil
}

func fabricOf(cfg *emul.Config) verbs.Transport {
	if cfg.Fabric == 0 && cfg.Profile != nil {
		return cmp.Or(cfg.Profile.Transport, verbs.IWARP)
	}
	return cmp.Or(cfg.Fabric, verbs.IWARP)
}

// A refuser keeps messages from their receives.
type refuser struct {
	in    *injector
	mu    sync.Mutex
	until map[verbs.QP]time.Time // for each QP whose next message is one that was refused
}

func (r *refuser) refuse(qp verbs.QP) bool {
	if qp.Config().Type != verbs.RC {
		return r.in.count(Lose, 1) != nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if until, retry := r.until[qp]; retry {
		if time.Now().Before(until) {
			return true
		}
		delete(r.until, qp)
		return false
	}
	t := r.in.count(NotReady, 1)
	if t != nil {
		r.until[qp] = time.Now().Add(t.Duration)
	}
	return t != nil
}

// A trigger is a fault whose At has been chosen.
type trigger struct {
	Fault
	random uint64
	fired  atomic.Bool
}

func (t *trigger) err() error { return fmt.Errorf("%w %v", ErrInjected, t.Fault) }

type injector struct {
	triggers [len(faultNames)][]*trigger
	counts   [len(faultNames)]atomic.Int64
	delay    time.Duration
	rate     int64
}

// has reports whether there is a fault of a kind from first to last.
func (in *injector) has(first, last FaultKind) bool {
	return slices.ContainsFunc(in.triggers[first:last+1], func(ts []*trigger) bool { return ts != nil })
}

func (in *injector) unfired() (faults []Fault) {
	for _, t := range slices.Concat(in.triggers[:]...) {
		if !t.fired.Load() {
			faults = append(faults, t.Fault)
		}
	}
	return faults
}

// take uses up the earliest fault of a kind that lies in events after+1 to upTo.
func (in *injector) take(kind FaultKind, after, upTo int64) *trigger {
	for {
		var next *trigger
		for _, t := range in.triggers[kind] {
			if after < t.At && t.At <= upTo && !t.fired.Load() && (next == nil || t.At < next.At) {
				next = t
			}
		}
		if next == nil || !next.fired.Swap(true) {
			return next
		}
	}
}

// count notes n more events of a kind that counts over the provider.
func (in *injector) count(kind FaultKind, n int) *trigger {
	total := in.counts[kind].Add(int64(n))
	return in.take(kind, total-int64(n), total)
}

func (in *injector) refuse(kind FaultKind) error {
	if t := in.count(kind, 1); t != nil {
		return fmt.Errorf("%w: %w", t.err(), syscall.ENOMEM)
	}
	return nil
}

func (in *injector) hooks() emul.Hooks {
	return emul.Hooks{
		Created: func(object any) error {
			if _, ok := object.(verbs.MR); ok {
				return in.refuse(FailRegister)
			}
			return nil
		},
		Posting: func(dev verbs.Device, qp verbs.QP, wrs []verbs.SendWR) {
			// Fail refuses only objects that are closed, and the post then says so.
			if t := in.count(OverrunCQ, len(wrs)); t != nil {
				_ = emul.Fail(qp.Config().SendCQ, t.err())
			}
			if t := in.count(FailDevice, len(wrs)); t != nil {
				_ = emul.Fail(dev, t.err())
			}
		},
		PostSend: func(verbs.QP, uint64, *verbs.SendWR) error { return in.refuse(FailPost) },
		PostRecv: func(any, uint64, *verbs.RecvWR) error { return in.refuse(FailPostRecv) },
		Retire: func(r emul.Retired) verbs.Status {
			kind := FailCompletion
			if r.Recv {
				kind = FailReceive
			}
			if r.Status == verbs.StatusOK && in.count(kind, 1) != nil {
				return verbs.StatusGeneralError
			}
			return r.Status
		},
	}
}
