package bench

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// ErrIncomparable means that two runs did not measure the same thing, or not
// what a limit is about.
var ErrIncomparable = errors.New("the runs cannot be compared")

// A Change is one figure at one size, in two runs.
type Change struct {
	Size      int
	Figure    string // such as "p99" or "bandwidth"
	Unit      string
	Base, New float64
	// Unconfirmed is set if either figure is. See [Result.Unconfirmed].
	Unconfirmed bool
	// Limits are those on this figure, and Broken is set if New is beyond any.
	Limits []Limit
	Broken bool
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
// them to the limits at every size. It fails if either report has an Err, and
// with [ErrIncomparable] if their test, backend, role, settings or sizes differ.
// The hosts may differ. It also fails with [ErrIncomparable] if a limit would rest
// on an unconfirmed figure.
func Compare(base, next *Report, limits ...Limit) ([]Change, error) {
	if err := cmp.Or(base.Err(), next.Err()); err != nil {
		return nil, err
	}
	if differ := differences(base, next); differ != nil {
		return nil, fmt.Errorf("%w: %s", ErrIncomparable, strings.Join(differ, "; "))
	}
	metrics := slices.Clone(standardMetrics)
	for _, l := range limits {
		if l.metric.scale == nil {
			return nil, errors.New("a Limit must come from AtMost or AtLeast")
		}
		if !slices.ContainsFunc(metrics, func(m metric) bool { return m.name == l.metric.name }) {
			metrics = append(metrics, l.metric)
		}
	}
	var changes []Change
	for i := range base.Results {
		for _, m := range metrics {
			c := Change{Size: base.Results[i].Size, Figure: m.name, Unit: m.scale.unit,
				Base: m.value(&base.Results[i]), New: m.value(&next.Results[i])}
			inBase, inNew := base.Results[i].Unconfirmed, next.Results[i].Unconfirmed
			c.Unconfirmed = inBase || inNew
			for _, l := range limits {
				if l.metric.name != m.name {
					continue
				}
				if inNew || inBase && l.factor != 0 {
					return nil, fmt.Errorf("%w: there is a limit on %s, but at size %d that figure is unconfirmed: "+
						"it may count data that had not arrived; measure with iwarp at both ends", ErrIncomparable, m.name, c.Size)
				}
				c.Limits, c.Broken = append(c.Limits, l), c.Broken || !l.allows(c.Base, c.New)
			}
			if !math.IsNaN(c.Base) && !math.IsNaN(c.New) {
				changes = append(changes, c)
			} else if c.Limits != nil {
				return nil, fmt.Errorf("%w: there is a limit on %s, but no such figure at size %d", ErrIncomparable, m.name, c.Size)
			}
		}
	}
	return changes, nil
}

func differences(base, next *Report) (differ []string) {
	check := func(what, a, b string) {
		if a != b {
			differ = append(differ, fmt.Sprintf("%s is %s in the base run and %s in the new one", what, a, b))
		}
	}
	if check("the test", base.Test, next.Test); differ != nil {
		return differ
	}
	check("the backend", base.Backend, next.Backend)
	if base.Role != "" && next.Role != "" {
		check("the role", base.Role, next.Role)
	}
	setting := func(r *Report, name string) string {
		if value, ok := r.Config[name]; ok {
			return settingText(value)
		}
		return "unset"
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(base.Config)), maps.Keys(next.Config))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		check("the setting "+name, setting(base, name), setting(next, name))
	}
	if differ != nil {
		return differ
	}
	if check("the list of sizes", sizeList(base), sizeList(next)); differ != nil {
		return differ
	}
	for i, res := range base.Results {
		if kind := next.Results[i].LatencyKind; kind != "" && res.LatencyKind != "" && differ == nil {
			check("the latency", string(res.LatencyKind), string(kind))
		}
	}
	return differ
}

func sizeList(r *Report) string {
	var sizes []int
	for _, res := range r.Results {
		sizes = append(sizes, res.Size)
	}
	return fmt.Sprint(sizes)
}
