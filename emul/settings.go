package emul

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/emul/internal/link"
	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/mpa"
	"github.com/goiwarp/iwarp/verbs"
)

const (
	defaultHandshakeTimeout = 10 * time.Second
	defaultMaxHandshakes    = 1024
	defaultKeepAlive        = 30 * time.Second
	// defaultSpin is some tens of microseconds: a few round trips on loopback.
	defaultSpin = 256
	// maxSGE bounds the lists of any profile.
	maxSGE = 64
)

// settle checks the config and fills in its defaults.
func (c *Config) settle() error {
	switch {
	case c.Fabric > verbs.InfiniBand:
		return check.Invalid("Fabric is %d, not verbs.IWARP, verbs.RoCE or verbs.InfiniBand", c.Fabric)
	case c.CRC > CRCOff:
		return check.Invalid("CRC is %d, not CRCAuto, CRCOn or CRCOff", c.CRC)
	case c.Revision < 0 || c.Revision > 2:
		return check.Invalid("Revision is %d, not 1 or 2", c.Revision)
	case c.RTR > NoRTR:
		return check.Invalid("RTR is %#x, not NoRTR alone or a set of RTRSend, RTRWrite and RTRRead", c.RTR)
	case c.MSS < 0 || c.MSS > 1<<16-1:
		return check.Invalid("MSS is %d, not 0 to 65535", c.MSS)
	case c.SocketBuffer < 0 || c.SocketBuffer > 1<<30:
		return check.Invalid("SocketBuffer is %d, not 0 to 1 GiB", c.SocketBuffer)
	case c.MaxHandshakes < 0:
		return check.Invalid("MaxHandshakes is negative")
	case c.Spin < verbs.None:
		return check.Invalid("Spin is %d, not a count or verbs.None", c.Spin)
	case c.HandshakeTimeout < 0 || c.Linger < 0 || c.RecvWait < 0 || c.RefusedWait < 0:
		return check.Invalid("HandshakeTimeout, Linger, RecvWait and RefusedWait must not be negative")
	}
	c.CRC = cmp.Or(c.CRC, CRCOn)
	c.Linger = cmp.Or(c.Linger, DefaultLinger)
	if c.KeepAlive = cmp.Or(c.KeepAlive, defaultKeepAlive); c.KeepAlive > 0 {
		c.KeepAlive = max(c.KeepAlive, time.Second)
	}
	c.Revision = cmp.Or(c.Revision, 2)
	c.HandshakeTimeout = cmp.Or(c.HandshakeTimeout, defaultHandshakeTimeout)
	c.MaxHandshakes = cmp.Or(c.MaxHandshakes, defaultMaxHandshakes)
	c.Spin = cmp.Or(c.Spin, defaultSpin)
	c.Hooks = slices.Clone(c.Hooks)
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	profile := DefaultProfile()
	if c.Profile != nil {
		profile = *c.Profile
	}
	c.Fabric = cmp.Or(c.Fabric, profile.Transport, verbs.IWARP)
	if profile.Transport = c.Fabric; c.Fabric != verbs.IWARP {
		fitToFabric(&profile, c.Profile == nil)
	} else if profile.Features &^= verbs.FeatureSendImm; len(c.Addresses) > 0 {
		return check.Invalid("Addresses are for RoCE and InfiniBand; iWARP listens where the program says")
	}
	c.Profile = &profile
	if len(c.Devices) == 0 {
		c.Devices = []DeviceConfig{{Name: "emul0"}}
	}
	for i, d := range c.Devices {
		if d.Name == "" || slices.ContainsFunc(c.Devices[:i], func(e DeviceConfig) bool { return e.Name == d.Name }) {
			return check.Invalid("device %d needs a name of its own, not %q", i, d.Name)
		}
	}
	return checkLimits(&profile.Limits)
}

// fitToFabric gives a profile what all RoCE and InfiniBand devices have, and takes
// away what their packets cannot carry.
func fitToFabric(p *Profile, isDefault bool) {
	p.Features = p.Features&^(verbs.FeatureMaskedAtomics|verbs.FeatureImm64) | verbs.FeatureSendImm
	l := &p.Limits
	l.MaxMessage, l.MaxIRD, l.MaxORD = min(l.MaxMessage, 1<<31), min(l.MaxIRD, math.MaxUint8), min(l.MaxORD, math.MaxUint8)
	l.MaxConnectData, l.MaxAcceptData = min(l.MaxConnectData, connectData), min(l.MaxAcceptData, acceptData)
	l.MaxRejectData = min(l.MaxRejectData, rejectData)
	if isDefault {
		l.MaxReadSGE = l.MaxSGE
	}
}

func (c *Config) tracing() bool { return c.Logger.Enabled(context.Background(), slog.LevelDebug) }

// checkLimits refuses a profile that the wire or the engine cannot honour.
func checkLimits(l *verbs.Limits) error {
	const (
		maxDepth   = int64(mpa.NotNegotiated - 1)
		maxPrivate = mpa.MaxPrivateData
	)
	for _, limit := range []struct {
		name           string
		value, low, hi int64
	}{
		{"MaxMessage", l.MaxMessage, 1, 1<<32 - 1},
		{"MaxQueueDepth", int64(l.MaxQueueDepth), 1, 1 << 20},
		{"MaxCQDepth", int64(l.MaxCQDepth), 1, 1 << 24},
		{"MaxSRQDepth", int64(l.MaxSRQDepth), 0, 1 << 20},
		{"MaxSGE", int64(l.MaxSGE), 1, maxSGE},
		{"MaxReadSGE", int64(l.MaxReadSGE), 0, maxSGE},
		{"MaxInline", int64(l.MaxInline), 0, 4096},
		{"MaxIRD", int64(l.MaxIRD), 0, maxDepth},
		{"MaxORD", int64(l.MaxORD), 0, maxDepth},
		{"MaxConnectData", int64(l.MaxConnectData), 0, maxPrivate},
		{"MaxAcceptData", int64(l.MaxAcceptData), 0, maxPrivate},
		{"MaxRejectData", int64(l.MaxRejectData), 0, maxPrivate},
	} {
		if limit.value < limit.low || limit.value > limit.hi {
			return check.Invalid("the profile's %s is %d, not %d to %d", limit.name, limit.value, limit.low, limit.hi)
		}
	}
	return nil
}

// offer is this side's part in MPA setup, for params that package check has settled.
func (c *Config) offer(params verbs.ConnParams, initiator bool) mpa.Offer {
	o := mpa.Offer{
		Revision: uint8(c.Revision), CRC: c.CRC == CRCOn, Markers: c.Markers, RTR: mpa.RTR(c.RTR &^ NoRTR),
		IRD: mpa.Depth(params.IRD), ORD: mpa.Depth(params.ORD), MaxIRD: mpa.Depth(c.Profile.Limits.MaxIRD),
		FixedDepths: c.FixedDepths,
	}
	// Read alone is the one offer that siw, Chelsio and Intel all take.
	if initiator && c.RTR == 0 {
		o.RTR = mpa.RTRRead
	}
	return o
}

// links is what package link needs of a config that has been settled.
func (c *Config) links() link.Config {
	kind := link.Native
	if c.Network != nil {
		kind = link.Goroutines
	} else if c.Portable {
		kind = link.Portable
	}
	return link.Config{Kind: kind, KeepAlive: c.KeepAlive, Linger: c.Linger, Spin: max(c.Spin, 0), Taps: c.taps}
}

func (c *Config) taps(local, remote netip.AddrPort, initiator bool) (all []link.Tap) {
	for i := range c.Hooks {
		if open := c.Hooks[i].Tap; open != nil {
			if t := open(local, remote, initiator); t != nil {
				all = append(all, t)
			}
		}
	}
	return all
}
