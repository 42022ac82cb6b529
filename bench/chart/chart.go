package chart

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot/plotter"

	"github.com/goiwarp/iwarp/bench"
)

// A Run is a report and what to call it. Runs of one name are drawn as one
// [bench.Sweep], as far as their settings allow.
type Run struct {
	Name   string
	Report *bench.Report
}

// Kind names a chart.
type Kind string

// The charts.
const (
	Latency     Kind = "latency"     // the median and p99 against size
	Bandwidth   Kind = "bandwidth"   // against size
	Percentiles Kind = "percentiles" // the distribution of latency at one size
)

// Options adjust a chart or page.
type Options struct {
	// Title replaces the heading.
	Title string
	// Size is the message size whose percentiles are plotted. Nil means each run's
	// smallest.
	Size *int
}

// WriteSVG writes one chart. An empty kind means latency for a sweep of sizes,
// percentiles for a single size, and bandwidth if no run has a latency.
func WriteSVG(w io.Writer, kind Kind, runs []Run, opts Options) error {
	entries, err := gather(runs)
	if err != nil {
		return err
	}
	if kind == "" {
		kind = suitable(entries, opts)
	}
	f, err := layOut(kind, entries, opts)
	if err != nil {
		return err
	}
	if len(f.series) == 0 {
		return fmt.Errorf("the runs have no figures for a %s chart", kind)
	}
	f.title = cmp.Or(opts.Title, f.title)
	svg, err := f.svg()
	if err == nil {
		_, err = io.WriteString(w, svg)
	}
	return err
}

func suitable(entries []entry, opts Options) Kind {
	kind := Bandwidth
	for _, e := range entries {
		switch points := e.timed(); {
		case len(points) > 1 && opts.Size == nil, len(points) == 1 && points[0].Results[0].Latency.Partial:
			return Latency
		case len(points) > 0:
			kind = Percentiles
		}
	}
	return kind
}

func layOut(kind Kind, entries []entry, opts Options) (*figure, error) {
	switch kind {
	case Latency:
		return latencyFigure(entries), nil
	case Bandwidth:
		return bandwidthFigure(entries), nil
	case Percentiles:
		return percentileFigure(entries, opts.Size)
	}
	return nil, fmt.Errorf("there is no chart %q", kind)
}

func summary(p bench.Point, figure string) bench.Summary {
	return p.Summarize(func(r *bench.Result) float64 { return r.Figure(figure) })
}

// addLine draws the medians of a figure against size, with a bar for each spread.
// It reports whether the points had that figure.
func (f *figure) addLine(s series, points []bench.Point, figure string) bool {
	for _, p := range points {
		x, y := sizeX(p.Size), summary(p, figure)
		if y.Repeats > 0 {
			s.points = append(s.points, plotter.XY{X: x, Y: y.Median})
		}
		if y.Repeats > 1 {
			f.add(series{run: s.run, points: plotter.XYs{{X: x, Y: y.Low}, {X: x, Y: y.High}}})
		}
	}
	s.marks = true
	f.add(s)
	return len(s.points) > 0
}

func span(kind bench.LatencyKind) string {
	return map[bench.LatencyKind]string{bench.HalfRoundTrip: "half round trip", bench.RoundTrip: "whole round trip"}[kind]
}

// sizeX places a size on a scale of powers of two, with 0 one step before 1.
func sizeX(size int) float64 { return math.Log2(max(float64(size), 0.5)) }

func sizeText(size int64) string {
	unit := 0
	for ; size >= 1024 && size%1024 == 0 && unit < 3; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%d %s", size, []string{"B", "KiB", "MiB", "GiB"}[unit])
}

func latencyFigure(entries []entry) *figure {
	f := &figure{title: "Latency against size: median (solid) and p99 (dashed)", x: "Message size", y: "Latency (µs)", xTicks: sizeTicks}
	for i, e := range entries {
		points := e.timed()
		if !f.addLine(series{run: i, label: e.label(e.Span())}, points, "p50") {
			f.addLine(series{run: i, label: e.label(e.Span(), "mean")}, points, "mean")
		}
		f.addLine(series{run: i, dashed: true}, points, "p99")
	}
	return f
}

func bandwidthFigure(entries []entry) *figure {
	f := &figure{title: "Bandwidth against size", x: "Message size", y: "Bandwidth (MiB/s)", xTicks: sizeTicks, linear: true}
	// Beside a bandwidth test, the throughput of a latency test would only mislead.
	streams := slices.ContainsFunc(entries, func(e entry) bool { return len(e.Points) > 0 && len(e.timed()) == 0 })
	for i, e := range entries {
		if !streams || len(e.timed()) == 0 {
			f.addLine(series{run: i, label: e.label()}, e.Points, "bandwidth")
		}
	}
	return f
}

func percentileFigure(entries []entry, size *int) (*figure, error) {
	f := &figure{title: "Latency by percentile", x: "Percentile", y: "Latency (µs)", xTicks: percentileTicks}
	for i, e := range entries {
		points := e.timed()
		at := slices.IndexFunc(points, func(p bench.Point) bool { return size == nil || p.Size == *size })
		if at < 0 {
			continue
		}
		// Of several repeats, the one with the middle median stands for all.
		repeats := slices.SortedFunc(slices.Values(points[at].Results), func(a, b *bench.Result) int {
			return cmp.Compare(a.Latency.P50, b.Latency.P50)
		})
		r := repeats[(len(repeats)-1)/2]
		f.add(series{run: i, label: e.label(sizeText(int64(r.Size)), span(r.LatencyKind)),
			points: distribution(r), marks: len(r.Histogram) == 0})
	}
	if size != nil && len(f.series) == 0 {
		return nil, fmt.Errorf("no run has a latency at size %d", *size)
	}
	return f, nil
}

// distribution gives latency against the number of nines in the percentile, which
// gives the tail as much room as the body.
func distribution(r *bench.Result) plotter.XYs {
	l := r.Latency
	if len(r.Histogram) == 0 {
		return plotter.XYs{{X: 0, Y: l.Min}, {X: math.Log10(2), Y: l.P50}, {X: 2, Y: l.P99}, {X: 3, Y: l.P999}}
	}
	var samples float64
	for _, b := range r.Histogram {
		samples += float64(b.Count)
	}
	// Of n samples, the longest stands for the last nth.
	const steps = 240
	end := math.Log10(max(samples, 2))
	points := make(plotter.XYs, steps+1)
	for i := range points {
		x := end * float64(i) / steps
		points[i] = plotter.XY{X: x, Y: r.Percentile(100 * (1 - math.Pow(10, -x)))}
	}
	points[steps].Y = l.Max
	return points
}
