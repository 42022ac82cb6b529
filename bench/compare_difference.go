package bench

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// A Difference is one way in which two sweeps did not measure the same thing.
type Difference struct {
	// Name is a key of [Report.Config], or "test", "backend", "role", "sizes" or "latency".
	Name string `json:"name"`
	// A setting that one side lacks is "unset" there.
	Base string `json:"base"`
	New  string `json:"new"`
}

func (d Difference) String() string {
	what := map[string]string{"test": "test", "backend": "backend", "role": "role", "sizes": "list of sizes", "latency": "latency"}
	return fmt.Sprintf("the %s is %s in the base run and %s in the new one", cmp.Or(what[d.Name], "setting "+d.Name), d.Base, d.New)
}

// Differences lists what sets two sweeps apart, other than their hosts and figures.
// A setting that cannot change a figure is no difference.
func Differences(base, next Sweep) (differ []Difference) {
	seen := map[Difference]bool{}
	add := func(d Difference) {
		if d.Base != d.New && !seen[d] {
			differ, seen[d] = append(differ, d), true
		}
	}
	a, b := base.Runs[0], next.Runs[0]
	add(Difference{"test", a.Test, b.Test})
	add(Difference{"backend", a.Backend, b.Backend})
	if a.Role != "" && b.Role != "" {
		add(Difference{"role", a.Role, b.Role})
	}
	add(Difference{"sizes", fmt.Sprint(base.sizes()), fmt.Sprint(next.sizes())})
	// Another test or tool records other settings, so one that it lacks says nothing.
	alike := a.Test == b.Test && (a.Backend == Perftest) == (b.Backend == Perftest)
	for _, pair := range pairPoints(base, next) {
		for _, d := range differingSettings(pair[0].Settings, pair[1].Settings, alike) {
			add(d)
		}
		if x, y := pair[0].Results[0].LatencyKind, pair[1].Results[0].LatencyKind; x != "" && y != "" {
			add(Difference{"latency", string(x), string(y)})
		}
	}
	return differ
}

func differingSettings(base, next map[string]string, unsetToo bool) (differ []Difference) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(base)), maps.Keys(next))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		a, b := base[name], next[name]
		if a != b && (unsetToo || a != "" && b != "") {
			differ = append(differ, Difference{name, cmp.Or(a, "unset"), cmp.Or(b, "unset")})
		}
	}
	return differ
}

func (s Sweep) sizes() (sizes []int) {
	for _, p := range s.Points {
		sizes = append(sizes, p.Size)
	}
	return sizes
}

// pairPoints matches equal sizes. Two sweeps of one size each are always a pair.
func pairPoints(base, next Sweep) (pairs [][2]Point) {
	if len(base.Points) == 1 && len(next.Points) == 1 {
		return [][2]Point{{base.Points[0], next.Points[0]}}
	}
	sizes := next.sizes()
	for _, p := range base.Points {
		if i, ok := slices.BinarySearch(sizes, p.Size); ok {
			pairs = append(pairs, [2]Point{p, next.Points[i]})
		}
	}
	return pairs
}
