package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// ErrIncomparable means that two runs did not measure the same thing, or not
// what a limit is about.
var ErrIncomparable = errors.New("the runs cannot be compared")

// A Change is one figure at one size, in two runs or sweeps.
type Change struct {
	Size   int    `json:"size"`
	Figure string `json:"figure"` // such as "p99" or "bandwidth"
	Unit   string `json:"unit"`
	// Base and New are medians, if there are repeats.
	Base float64 `json:"base"`
	New  float64 `json:"new"`
	// Noise is nil if neither side has repeats.
	Noise *Noise `json:"noise,omitempty"`
	// Unconfirmed is set if either figure is. See [Result.Unconfirmed].
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Limits are those on this figure, and Broken is set if New is beyond any.
	Limits []Limit `json:"limits,omitempty"`
	Broken bool    `json:"broken"`
}

// Err says why the report is not that of a whole, successful run, or is nil.
func (r *Report) Err() error {
	switch {
	case r.Error != "":
		return fmt.Errorf("the run failed: %s", r.Error)
	case r.Interrupted:
		return errors.New("the run was interrupted")
	case len(r.Results) == 0 || slices.ContainsFunc(r.Results, func(res Result) bool { return res.Iterations == 0 }):
		return errors.New("the run measured nothing")
	}
	return nil
}

// Unconfirmed reports whether any result is. See [Result.Unconfirmed].
func (r *Report) Unconfirmed() bool {
	return slices.ContainsFunc(r.Results, func(res Result) bool { return res.Unconfirmed })
}

// Compare sets the figures of a new run beside those of a base run, and holds
// them to the limits. It fails if either report has an Err, and with
// [ErrIncomparable] if they have any [Differences] or [CompareSweeps] does.
func Compare(base, next *Report, limits ...Limit) ([]Change, error) {
	if err := cmp.Or(base.Err(), next.Err()); err != nil {
		return nil, err
	}
	a, b := Sweeps(base)[0], Sweeps(next)[0]
	if err := Incomparable(Differences(a, b)); err != nil {
		return nil, err
	}
	return CompareSweeps(a, b, limits...)
}

// Incomparable returns an [ErrIncomparable] that names the differences, or nil if
// there are none.
func Incomparable(differences []Difference) error {
	if len(differences) == 0 {
		return nil
	}
	texts := make([]string, len(differences))
	for i, d := range differences {
		texts[i] = d.String()
	}
	return fmt.Errorf("%w: %s", ErrIncomparable, strings.Join(texts, "; "))
}

// CompareSweeps is [Compare] at the sizes that two sweeps share, whatever their
// [Differences]. If each has one size, those are compared, under the new one. It fails
// with [ErrIncomparable] if they share no size, if only one measured latency, or if
// the figure of a limit is missing or unconfirmed.
func CompareSweeps(base, next Sweep, limits ...Limit) (changes []Change, err error) {
	for _, r := range slices.Concat(base.Runs, next.Runs) {
		if err := r.Err(); err != nil {
			return nil, err
		}
	}
	pairs := pairPoints(base, next)
	if len(pairs) == 0 {
		return nil, fmt.Errorf("%w: they share no size: %v and %v", ErrIncomparable, base.sizes(), next.sizes())
	}
	if a, b := base.Runs[0].Test, next.Runs[0].Test; strings.HasSuffix(a, "_bw") != strings.HasSuffix(b, "_bw") {
		return nil, fmt.Errorf("%w: only one measures latency: %v", ErrIncomparable, Difference{"test", a, b})
	}
	metrics := slices.Clone(standardMetrics)
	for _, l := range limits {
		switch {
		case l.metric.scale == nil:
			return nil, errors.New("a Limit must come from AtMost or AtLeast")
		case l.oneSize && !slices.ContainsFunc(pairs, func(pair [2]Point) bool { return pair[1].Size == l.size }):
			return nil, fmt.Errorf("%w: there is a limit on %s at size %d, which they do not share", ErrIncomparable, l.metric.name, l.size)
		case !slices.ContainsFunc(metrics, func(m metric) bool { return m.name == l.metric.name }):
			metrics = append(metrics, l.metric)
		}
	}
	for _, pair := range pairs {
		for _, m := range metrics {
			c, err := compareFigure(pair[0], pair[1], m, limits)
			if err != nil {
				return nil, err
			}
			if !math.IsNaN(c.Base) && !math.IsNaN(c.New) {
				changes = append(changes, c)
			}
		}
	}
	return changes, nil
}

func compareFigure(base, next Point, m metric, limits []Limit) (Change, error) {
	a, b := base.sample(m.value), next.sample(m.value)
	c := Change{
		Size: next.Size, Figure: m.name, Unit: m.scale.unit, Base: summarize(a).Median, New: summarize(b).Median,
		Unconfirmed: base.Unconfirmed() || next.Unconfirmed(),
	}
	missing := len(a.Values) == 0 || len(b.Values) == 0
	if !missing && len(a.Values)+len(b.Values) > 2 {
		c.Noise = newNoise(a, b)
	}
	for _, l := range limits {
		switch {
		case l.metric.name != m.name || l.oneSize && l.size != c.Size:
			continue
		case next.Unconfirmed() || base.Unconfirmed() && l.factor != 0:
			return c, fmt.Errorf("%w: there is a limit on %s, but at size %d that figure is unconfirmed: "+
				"it may count data that had not arrived; measure with iwarp at both ends", ErrIncomparable, m.name, c.Size)
		case missing:
			return c, fmt.Errorf("%w: there is a limit on %s, but no such figure at size %d", ErrIncomparable, m.name, c.Size)
		}
		c.Limits, c.Broken = append(c.Limits, l), c.Broken || !l.allows(c.Base, c.New)
	}
	return c, nil
}
