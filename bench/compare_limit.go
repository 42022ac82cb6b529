package bench

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A metric is one figure of a result.
type metric struct {
	name  string
	scale *scale
	value func(*Result) float64 // NaN if the result lacks it
}

// A scale is the kind of quantity that a metric is.
type scale struct {
	unit    string             // of the metric's values
	units   map[string]float64 // how a limit may be written
	example string
	higher  bool // is better
}

var (
	latencyScale = &scale{unit: "us", example: "20us",
		units: map[string]float64{"ns": 1e-3, "us": 1, "µs": 1, "μs": 1, "ms": 1e3, "s": 1e6}}
	rateScale = &scale{unit: "msg/s", example: "1.5M/s", higher: true,
		units: map[string]float64{"": 1, "/s": 1, "k/s": 1e3, "M/s": 1e6, "Mpps": 1e6}}
	bandwidthScale = &scale{unit: "MiB/s", example: "900MiB/s", higher: true,
		units: map[string]float64{"B/s": 1. / mib, "KiB/s": 1. / 1024, "MiB/s": 1, "GiB/s": 1024,
			"kB/s": 1e3 / mib, "MB/s": 1e6 / mib, "GB/s": 1e9 / mib, "Mb/s": 1e6 / 8 / mib, "Gb/s": 1e9 / 8 / mib}}
)

const mib = 1 << 20

func latencyMetric(name string, field func(*Latency) float64) metric {
	return metric{name, latencyScale, func(r *Result) float64 {
		if r.Latency == nil || r.Latency.Partial && field(r.Latency) == 0 {
			return math.NaN()
		}
		return field(r.Latency)
	}}
}

// rate is NaN in place of a zero that only means that a latency came with no rates.
func (r *Result) rate(v float64) float64 {
	if v == 0 && r.Latency != nil && r.MessagesPerSecond == 0 {
		return math.NaN()
	}
	return v
}

var standardMetrics = []metric{
	latencyMetric("mean", func(l *Latency) float64 { return l.Mean }),
	latencyMetric("min", func(l *Latency) float64 { return l.Min }),
	latencyMetric("p50", func(l *Latency) float64 { return l.P50 }),
	latencyMetric("p99", func(l *Latency) float64 { return l.P99 }),
	latencyMetric("p999", func(l *Latency) float64 { return l.P999 }),
	latencyMetric("max", func(l *Latency) float64 { return l.Max }),
	{"rate", rateScale, func(r *Result) float64 { return r.rate(r.MessagesPerSecond) }},
	{"bandwidth", bandwidthScale, func(r *Result) float64 { return r.rate(r.BytesPerSecond / mib) }},
}

var (
	// p100 is left out because it would read as 10.0 in the manner of p999.
	percentileName = regexp.MustCompile(`^p(?:(\d\d?)(?:\.(\d+))?|(99)(\d+))$`)
	limitText      = regexp.MustCompile(`^([+-]?)(\d+\.?\d*(?:e\d+)?|\.\d+) *(\S*)$`)
)

func findMetric(name string) (metric, error) {
	switch name {
	case "median":
		name = "p50"
	case "p99.9":
		name = "p999"
	}
	for _, m := range standardMetrics {
		if m.name == name {
			return m, nil
		}
	}
	parts := percentileName.FindStringSubmatch(name)
	if parts == nil {
		return metric{}, fmt.Errorf("there is no figure %q; use mean, min, max, a percentile such as p50 or p99.99, rate or bandwidth", name)
	}
	p, err := strconv.ParseFloat(parts[1]+parts[3]+"."+parts[2]+parts[4]+"0", 64)
	return metric{name, latencyScale, func(r *Result) float64 { return r.Percentile(p) }}, err
}

// A Limit bounds one figure of a new run. Make one with [AtMost] or [AtLeast].
type Limit struct {
	text   string
	metric metric
	// The bound is base*factor + offset.
	factor, offset float64
	// If oneSize is set, the limit holds only at size.
	oneSize bool
	size    int
}

// At returns the limit for one size only.
func (l Limit) At(size int) Limit {
	l.oneSize, l.size = true, size
	return l
}

// MarshalText gives the bound as it was written.
func (l Limit) MarshalText() ([]byte, error) { return []byte(l.text), nil }

// AtMost parses a bound on a latency: "p99=20us", or relative to the base run,
// "p99=+10%" or "p99=+2us". The figure is mean, min, max or any percentile.
func AtMost(text string) (Limit, error) { return parseLimit(text, false) }

// AtLeast parses a bound on "rate" or "bandwidth": "rate=1.5M/s",
// "bandwidth=20Gb/s", or relative to the base run, "bandwidth=-5%".
func AtLeast(text string) (Limit, error) { return parseLimit(text, true) }

func parseLimit(text string, atLeast bool) (l Limit, err error) {
	name, bound, found := strings.Cut(text, "=")
	if !found {
		return l, errors.New("it must be FIGURE=BOUND, such as p99=+10%")
	}
	if l.metric, err = findMetric(strings.ToLower(strings.TrimSpace(name))); err != nil {
		return l, err
	}
	l.text = strings.TrimSpace(bound)
	scale, worse, takes := l.metric.scale, "+", "a maximum"
	if scale.higher {
		worse, takes = "-", "a minimum"
	}
	if scale.higher != atLeast {
		return l, fmt.Errorf("%s takes %s", l.metric.name, takes)
	}
	bad := fmt.Errorf("the bound on %s must be a value such as %s, or a change such as %s10%%", l.metric.name, scale.example, worse)
	parts := limitText.FindStringSubmatch(l.text)
	if parts == nil {
		return l, bad
	}
	amount, err := strconv.ParseFloat(parts[1]+parts[2], 64)
	unit, known := scale.units[parts[3]]
	switch relative := parts[1] != ""; {
	case err != nil:
		return l, bad
	case parts[3] == "%" && relative:
		l.factor = 1 + amount/100
	case !known:
		return l, bad
	case relative:
		l.factor, l.offset = 1, amount*unit
	default:
		l.offset = amount * unit
	}
	return l, nil
}

// String gives the bound as it was written.
func (l Limit) String() string { return l.text }

func (l Limit) allows(base, value float64) bool {
	// Rounding must not fail a figure that is exactly at its bound.
	bound := base*l.factor + l.offset
	slack := math.Abs(bound) * 1e-12
	if l.metric.scale.higher {
		return value >= bound-slack
	}
	return value <= bound+slack
}
