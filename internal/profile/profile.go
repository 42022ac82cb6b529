// Package profile describes real devices in the emulator's terms. The figures
// are from the drivers in Linux 6.12, and docs/profiles.md gives their sources.
package profile

import (
	"fmt"
	"strings"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

// A device is a profile, and the handshake that goes with it.
type device struct {
	emul.Profile
	crc      emul.CRCMode
	rtr      emul.RTR
	noRedial bool
}

// wrapsAt256 is the private data left by a driver that keeps the length of the
// field, with its 4-byte enhanced word, in 8 bits.
const wrapsAt256 = 251

var adapters = []device{{
	Profile: emul.Profile{
		Name: "siw", Transport: verbs.IWARP,
		Features: verbs.FeatureSRQ,
		Limits: verbs.Limits{
			MaxMessage: 1<<32 - 1, MaxQueueDepth: 32768, MaxCQDepth: 3276800, MaxSRQDepth: 327680,
			MaxSGE: 6, MaxReadSGE: 1, MaxInline: 80, MaxIRD: 128, MaxORD: 128,
			MaxConnectData: wrapsAt256, MaxAcceptData: wrapsAt256, MaxRejectData: wrapsAt256,
		},
		LaxReadSink: true, RefuseMarkers: true,
	},
	crc: emul.CRCOff, rtr: emul.NoRTR, noRedial: true,
}, {
	Profile: emul.Profile{
		Name: "t6", Transport: verbs.IWARP,
		Features: verbs.FeatureSRQ | verbs.FeatureWriteImm,
		Limits: verbs.Limits{
			MaxMessage: 1<<32 - 1, MaxQueueDepth: 8189, MaxCQDepth: 65518, MaxSRQDepth: 8189,
			MaxSGE: 4, MaxReadSGE: 1, MaxInline: 280, MaxIRD: 32, MaxORD: 32,
			MaxConnectData: wrapsAt256, MaxAcceptData: wrapsAt256, MaxRejectData: wrapsAt256,
		},
	},
	crc: emul.CRCOn, rtr: emul.RTRRead,
}, {
	Profile: emul.Profile{
		Name: "e810", Transport: verbs.IWARP,
		Features: verbs.FeatureWriteImm | verbs.FeatureMW,
		Limits: verbs.Limits{
			MaxMessage: 1<<31 - 1, MaxQueueDepth: 4063, MaxCQDepth: 1048574,
			MaxSGE: 13, MaxReadSGE: 13, MaxInline: 101, MaxIRD: 127, MaxORD: 255,
			MaxConnectData: 255, MaxAcceptData: 255, MaxRejectData: 255,
		},
		RequireRTR: true,
	},
	crc: emul.CRCOn, rtr: emul.RTRWrite | emul.RTRRead,
}, {
	// The queue limits are Soft-RoCE's, since adapters keep theirs in firmware.
	Profile: emul.Profile{
		Name: "roce", Transport: verbs.RoCE,
		Features: verbs.FeatureSRQ | verbs.FeatureAtomics | verbs.FeatureWriteImm | verbs.FeatureMW,
		Limits: verbs.Limits{
			MaxMessage: 1 << 31, MaxQueueDepth: 1 << 20, MaxCQDepth: 32767, MaxSRQDepth: 1 << 20,
			MaxSGE: 32, MaxReadSGE: 32, MaxInline: 512, MaxIRD: 128, MaxORD: 128,
			MaxConnectData: 56, MaxAcceptData: 196, MaxRejectData: 148,
		},
		LaxReadSink: true,
	},
}}

// all gives the adapters and then "portable", each within what the emulator can do.
func all() []device {
	own := emul.DefaultProfile()
	portable := device{Profile: own}
	portable.Name = "portable"
	var list []device
	for _, d := range adapters {
		most := own
		if d.Transport != verbs.IWARP {
			most.Limits.MaxReadSGE = most.Limits.MaxSGE
		}
		restrict(&d.Profile, &most)
		restrict(&portable.Profile, &d.Profile)
		portable.RequireRTR = portable.RequireRTR || d.RequireRTR
		portable.RefuseMarkers = portable.RefuseMarkers || d.RefuseMarkers
		list = append(list, d)
	}
	return append(list, portable)
}

// restrict cuts p's features and limits down to those that other has too.
func restrict(p, other *emul.Profile) {
	p.Features &= other.Features
	a, b := p.Limits, other.Limits
	p.Limits = verbs.Limits{
		MaxMessage:     min(a.MaxMessage, b.MaxMessage),
		MaxQueueDepth:  min(a.MaxQueueDepth, b.MaxQueueDepth),
		MaxCQDepth:     min(a.MaxCQDepth, b.MaxCQDepth),
		MaxSRQDepth:    min(a.MaxSRQDepth, b.MaxSRQDepth),
		MaxSGE:         min(a.MaxSGE, b.MaxSGE),
		MaxReadSGE:     min(a.MaxReadSGE, b.MaxReadSGE),
		MaxInline:      min(a.MaxInline, b.MaxInline),
		MaxIRD:         min(a.MaxIRD, b.MaxIRD),
		MaxORD:         min(a.MaxORD, b.MaxORD),
		MaxConnectData: min(a.MaxConnectData, b.MaxConnectData),
		MaxAcceptData:  min(a.MaxAcceptData, b.MaxAcceptData),
		MaxRejectData:  min(a.MaxRejectData, b.MaxRejectData),
	}
}

// Names lists the profiles.
func Names() []string {
	var names []string
	for _, d := range all() {
		names = append(names, d.Name)
	}
	return names
}

// Apply sets cfg.Profile, and those handshake options that cfg leaves zero.
func Apply(cfg *emul.Config, name string) error {
	for _, d := range all() {
		if d.Name != name {
			continue
		}
		cfg.Profile = &d.Profile
		if cfg.CRC == emul.CRCAuto {
			cfg.CRC = d.crc
		}
		if cfg.RTR == 0 {
			cfg.RTR = d.rtr
		}
		cfg.NoRedial = cfg.NoRedial || d.noRedial
		return nil
	}
	return fmt.Errorf("no device profile %q: want one of %s", name, strings.Join(Names(), ", "))
}
