package bench

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/perf/benchmath"
)

// A Sweep is runs of one test, taken as one series of sizes. Results of the same
// size are repeats. Make one with [Sweeps].
type Sweep struct {
	// Runs share their test, backend and role.
	Runs []*Report
	// Points are in order of size.
	Points []Point
}

// A Point holds the repeats of one size.
type Point struct {
	Size    int
	Results []*Result
	// Settings are those of the repeats that can change a figure, as text.
	Settings map[string]string
}

// Sweeps gathers reports into as few sweeps as it can. Runs with unlike settings
// are never repeats of each other, and a run with an Err joins no other.
func Sweeps(reports ...*Report) []Sweep {
	var open []*openSweep
	for _, r := range reports {
		settings, whole := r.effectiveSettings(), r.Err() == nil
		var best *openSweep
		least := math.MaxInt
		for i := 0; i < len(open) && least > 0 && whole; i++ {
			if !open[i].takes(r, settings) {
				continue
			}
			if n := len(differingSettings(open[i].settings, settings, true)); n < least {
				best, least = open[i], n
			}
		}
		if best == nil {
			best = &openSweep{whole: whole, settings: settings, points: map[int]Point{}}
			open = append(open, best)
		}
		best.runs = append(best.runs, r)
		for i := range r.Results {
			size := r.Results[i].Size
			best.points[size] = Point{size, append(best.points[size].Results, &r.Results[i]), settings}
		}
	}
	sweeps := make([]Sweep, len(open))
	for i, s := range open {
		sweeps[i] = Sweep{s.runs, slices.SortedFunc(maps.Values(s.points), func(a, b Point) int { return cmp.Compare(a.Size, b.Size) })}
	}
	return sweeps
}

// An openSweep is one that more runs may join.
type openSweep struct {
	runs     []*Report
	whole    bool
	settings map[string]string // of the first run
	points   map[int]Point
}

// takes allows other settings at another size, since some defaults depend on it.
func (s *openSweep) takes(r *Report, settings map[string]string) bool {
	first := s.runs[0]
	return s.whole && first.Test == r.Test && first.Backend == r.Backend && first.Role == r.Role &&
		!slices.ContainsFunc(r.Results, func(res Result) bool {
			p, taken := s.points[res.Size]
			return taken && (first.Device != r.Device || !maps.Equal(p.Settings, settings))
		})
}

// inertSettings bear only on how a connection begins or ends, or are told by the
// results themselves.
var inertSettings = strings.Fields(`size sizes all_sizes
	emul-devices emul-address gid_index no-redial keepalive handshake-timeout max-handshakes linger refused-wait`)

func (r *Report) effectiveSettings() map[string]string {
	settings := map[string]string{}
	_, crcKnown := r.Config["crc_in_use"]
	for name, value := range r.Config {
		switch text := settingText(value); {
		case slices.Contains(inertSettings, name):
		case name == "log" && text != "debug": // only that level logs each message
		case name == "crc" && crcKnown: // what was asked for matters only through the outcome
		default:
			settings[name] = text
		}
	}
	return settings
}

// Settings returns the settings that can change a figure. One that varies with the
// size has each of its values, with slashes between them.
func (s Sweep) Settings() map[string]string {
	values := map[string][]string{}
	for _, r := range s.Runs {
		for name, text := range r.effectiveSettings() {
			if !slices.Contains(values[name], text) {
				values[name] = append(values[name], text)
			}
		}
	}
	settings := map[string]string{}
	for name, texts := range values {
		settings[name] = strings.Join(texts, "/")
	}
	return settings
}

// Unconfirmed reports whether any repeat is. See [Result.Unconfirmed].
func (p Point) Unconfirmed() bool {
	return slices.ContainsFunc(p.Results, func(res *Result) bool { return res.Unconfirmed })
}

// A Summary stands for the repeats of one figure.
type Summary struct {
	Repeats int     `json:"repeats"`
	Median  float64 `json:"median"`
	// Low and High bound the median with 95% confidence. With fewer than six repeats,
	// which cannot give that, they are the least and the greatest.
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Spread is the further of Low and High from the median, in percent of it.
func (s Summary) Spread() float64 {
	if s.Median == 0 {
		return 0
	}
	return 100 * max(s.High-s.Median, s.Median-s.Low) / s.Median
}

// Summarize gives the median of a figure over the repeats for which it is not NaN.
// If there are none, the median is NaN.
func (p Point) Summarize(figure func(*Result) float64) Summary { return summarize(p.sample(figure)) }

func (p Point) sample(figure func(*Result) float64) *benchmath.Sample {
	var values []float64
	for _, res := range p.Results {
		if v := figure(res); !math.IsNaN(v) {
			values = append(values, v)
		}
	}
	return benchmath.NewSample(values, &benchmath.DefaultThresholds)
}

func summarize(sample *benchmath.Sample) Summary {
	n := len(sample.Values)
	if n == 0 {
		return Summary{Median: math.NaN()}
	}
	s := benchmath.AssumeNothing.Summary(sample, 0.95)
	return Summary{n, s.Center, max(s.Lo, sample.Values[0]), min(s.Hi, sample.Values[n-1])}
}

// A Verdict says whether a change stands out from the noise.
type Verdict string

// The verdicts, by the Mann-Whitney test at the 5% level.
const (
	BeyondNoise   Verdict = "beyond noise"
	WithinNoise   Verdict = "within noise"
	TooFewRepeats Verdict = "too few repeats" // no figures could pass the test; four on each side can
)

// Noise holds a change against the variation between repeats.
type Noise struct {
	Base    Summary `json:"base"`
	New     Summary `json:"new"`
	P       float64 `json:"p"`
	Verdict Verdict `json:"verdict"`
}

func newNoise(base, next *benchmath.Sample) *Noise {
	test := benchmath.AssumeNothing.Compare(base, next)
	// The least p is that of the two most extreme of all the ways to order the repeats.
	leastP := 2.0
	for i := 1; i <= test.N1; i++ {
		leastP *= float64(i) / float64(test.N2+i)
	}
	noise := &Noise{summarize(base), summarize(next), test.P, WithinNoise}
	switch {
	case leastP > test.Alpha:
		noise.Verdict = TooFewRepeats
	case test.P <= test.Alpha:
		noise.Verdict = BeyondNoise
	}
	return noise
}
