package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/goiwarp/iwarp/bench/internal/perftest"
	"github.com/goiwarp/iwarp/verbs"
)

// A Path holds the settings of a RoCE or InfiniBand path. Zero and nil mean that the
// flag was not given. They are for [Suite.RunByNumber]: rdma_cm chooses the path from
// the address, and takes only RetryCount. PKeyIndex, FlowLabels and LinkLayer have no effect.
type Path struct {
	UseCM        bool   // -R, which rules out UC and UD
	Connection   string // -c: "RC", "UC" or "UD"
	DevicePort   int    // -i
	MTU          int    // -m, in bytes
	GIDIndex     *int   // -x
	Timeout      *int   // -u: 4.096 µs times 2 to this power
	ServiceLevel int    // -S
	TrafficClass int    // --tclass
	HopLimit     *int   // -L
	PKeyIndex    int    // --pkey_index
	DestLID      int    // --dlid
	FlowLabels   []int  // --flow_label, for the QPs in turn
	LinkLayer    string // --force-link: "IB" or "Ethernet"
	IPv6GID      bool   // --ipv6
	RetryCount   int    // --retry_count, as in [verbs.ConnParams]
}

func (p Path) qpType() verbs.QPType {
	return map[string]verbs.QPType{"UC": verbs.UC, "UD": verbs.UD}[p.Connection]
}

// valueOr is for the settings in which zero is a value.
func valueOr(p *int, otherwise int) int {
	if p == nil {
		return otherwise
	}
	return *p
}

var errNeedsNumbers = errors.New("UC and UD (-c) need a RoCE or InfiniBand device, such as --fabric roce gives, and no -R")

func (p Path) check() error {
	switch {
	case p.qpType() == verbs.RC && cmp.Or(p.Connection, "RC") != "RC":
		return fmt.Errorf("-c (--connection) must be RC, UC or UD, not %q", p.Connection)
	case p.qpType() != verbs.RC && p.UseCM:
		return errNeedsNumbers
	case !slices.Contains([]int{0, 256, 512, 1024, 2048, largestMTU}, p.MTU):
		return fmt.Errorf("the MTU (-m) is %d, but must be 256, 512, 1024, 2048 or 4096", p.MTU)
	}
	return checkBounds([]bounded{
		{"the GID index (-x)", valueOr(p.GIDIndex, 0), 0, math.MaxUint8},
		{"the timeout (-u)", valueOr(p.Timeout, 0), 0, math.MaxUint8},
		{"the service level (-S)", p.ServiceLevel, 0, 15},
		{"the traffic class (--tclass)", p.TrafficClass, 0, math.MaxUint8},
		{"the hop limit (-L)", valueOr(p.HopLimit, 0), 0, math.MaxUint8},
		{"the peer's LID (--dlid)", p.DestLID, 0, math.MaxUint16},
		{"the retry count (--retry_count)", p.RetryCount, verbs.None, 7},
	})
}

// engine is for a Path that has been checked.
func (p Path) engine() perftest.Path {
	const timeoutUnit, defaultTimeout, longestTimeout = 4096 * time.Nanosecond, 14, 31
	timeout := time.Duration(verbs.None)
	if n := valueOr(p.Timeout, defaultTimeout); n > 0 {
		timeout = timeoutUnit << min(n, longestTimeout)
	}
	route := verbs.Route{
		ServiceLevel: uint8(p.ServiceLevel), TrafficClass: uint8(p.TrafficClass), HopLimit: uint8(valueOr(p.HopLimit, math.MaxUint8)),
	}
	return perftest.Path{
		Params:   verbs.QPParams{MTU: p.MTU, Route: route, Timeout: timeout, RetryCount: p.RetryCount},
		GIDIndex: p.GIDIndex, IPv6: p.IPv6GID, DestLID: verbs.LID(p.DestLID),
	}
}
