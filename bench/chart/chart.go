package chart

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot/plotter"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/internal/capacity"
)

// A Run is a report and what to call it.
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
	if kind == "" {
		kind = suitable(runs, opts)
	}
	f, err := layOut(kind, runs, opts)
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

func suitable(runs []Run, opts Options) Kind {
	kind := Bandwidth
	for _, run := range runs {
		if n := len(timed(run)); n > 1 && opts.Size == nil {
			return Latency
		} else if n > 0 {
			kind = Percentiles
		}
	}
	return kind
}

func layOut(kind Kind, runs []Run, opts Options) (*figure, error) {
	if len(runs) == 0 {
		return nil, errors.New("there are no runs to draw")
	}
	if err := capacity.CheckMemory("drawing the runs", drawingMemory(runs)); err != nil {
		return nil, err
	}
	switch kind {
	case Latency:
		return latencyFigure(runs), nil
	case Bandwidth:
		return bandwidthFigure(runs), nil
	case Percentiles:
		return percentileFigure(runs, opts.Size)
	}
	return nil, fmt.Errorf("there is no chart %q", kind)
}

// drawingMemory is a generous estimate of what one chart takes.
func drawingMemory(runs []Run) (bytes int64) {
	const perRun, perResult = 128 << 10, 8 << 10
	for _, run := range runs {
		bytes += perRun + perResult*int64(len(run.Report.Results))
	}
	return bytes
}

func bySize(run Run) []bench.Result {
	return slices.SortedStableFunc(slices.Values(run.Report.Results), func(a, b bench.Result) int { return cmp.Compare(a.Size, b.Size) })
}

// timed returns the results that have a latency.
func timed(run Run) []bench.Result {
	return slices.DeleteFunc(bySize(run), func(r bench.Result) bool { return r.Latency == nil })
}

// label always names the backend, so that an emulator's line cannot pass for an
// adapter's.
func label(run Run, details ...string) string {
	text := fmt.Sprintf("%s: %s on %s", shorten(run.Name, 36), shorten(run.Report.Test, 16), shorten(run.Report.Backend, 8))
	if run.Report.Err() != nil {
		details = append(details, "incomplete")
	}
	if run.Report.Unconfirmed() {
		details = append(details, "unconfirmed")
	}
	for _, detail := range details {
		if detail != "" {
			text += ", " + detail
		}
	}
	return text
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

func latencyFigure(runs []Run) *figure {
	f := &figure{title: "Latency against size: median (solid) and p99 (dashed)", x: "Message size", y: "Latency (µs)", xTicks: sizeTicks}
	for i, run := range runs {
		var median, p99 plotter.XYs
		var kind bench.LatencyKind
		for _, r := range timed(run) {
			median = append(median, plotter.XY{X: sizeX(r.Size), Y: r.Latency.P50})
			p99 = append(p99, plotter.XY{X: sizeX(r.Size), Y: r.Latency.P99})
			kind = r.LatencyKind
		}
		f.add(series{run: i, label: label(run, span(kind)), points: median, marks: true})
		f.add(series{run: i, points: p99, marks: true, dashed: true})
	}
	return f
}

func bandwidthFigure(runs []Run) *figure {
	f := &figure{title: "Bandwidth against size", x: "Message size", y: "Bandwidth (MiB/s)", xTicks: sizeTicks, linear: true}
	// Beside a bandwidth test, the throughput of a latency test would only mislead.
	streams := slices.ContainsFunc(runs, func(run Run) bool { return len(run.Report.Results) > 0 && len(timed(run)) == 0 })
	for i, run := range runs {
		if streams && len(timed(run)) > 0 {
			continue
		}
		var points plotter.XYs
		for _, r := range bySize(run) {
			points = append(points, plotter.XY{X: sizeX(r.Size), Y: r.BytesPerSecond / (1 << 20)})
		}
		f.add(series{run: i, label: label(run), points: points, marks: true})
	}
	return f
}

func percentileFigure(runs []Run, size *int) (*figure, error) {
	f := &figure{title: "Latency by percentile", x: "Percentile", y: "Latency (µs)", xTicks: percentileTicks}
	for i, run := range runs {
		results := timed(run)
		at := slices.IndexFunc(results, func(r bench.Result) bool { return size == nil || r.Size == *size })
		if at < 0 {
			continue
		}
		r := &results[at]
		f.add(series{run: i, label: label(run, sizeText(int64(r.Size)), span(r.LatencyKind)),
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
