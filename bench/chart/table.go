package chart

import (
	"fmt"
	"math"
	"slices"

	"github.com/goiwarp/iwarp/bench"
)

// A table has the figures of a page, without the columns that would be empty.
type table struct {
	Header []string
	Rows   [][][]cell // by entry, then by size
}

type cell struct {
	Text, Spread string
	Unconfirmed  bool
}

type column struct {
	name string
	cell func(entry, bench.Point) cell
}

// figureColumn shows a figure's median, and its spread if there are repeats.
func figureColumn(name, figure string, decimals int) column {
	return column{name, func(_ entry, p bench.Point) (c cell) {
		s := summary(p, figure)
		if s.Repeats > 0 {
			c = cell{Text: grouped(s.Median, decimals), Unconfirmed: figure == "bandwidth" && p.Unconfirmed()}
		}
		if s.Repeats > 1 {
			c.Spread = fmt.Sprintf("±%.0f%%", s.Spread())
		}
		return c
	}}
}

// useColumn shows what the process spent, which perftest's output does not tell.
func useColumn(name string, value func(*bench.Result) float64) column {
	return column{name, func(e entry, p bench.Point) cell {
		if e.First().Host == (bench.Host{}) {
			return cell{}
		}
		return cell{Text: grouped(math.Round(p.Summarize(value).Median), 0)}
	}}
}

var columns = []column{
	{"Size", func(_ entry, p bench.Point) cell { return cell{Text: sizeText(int64(p.Size))} }},
	{"Repeats", func(_ entry, p bench.Point) cell {
		if len(p.Results) == 1 {
			return cell{}
		}
		return cell{Text: fmt.Sprint(len(p.Results))}
	}},
	{"Iterations", func(_ entry, p bench.Point) cell {
		return cell{Text: grouped(p.Summarize(func(r *bench.Result) float64 { return float64(r.Iterations) }).Median, 0)}
	}},
	figureColumn("Min µs", "min", 2),
	figureColumn("Median µs", "p50", 2),
	figureColumn("Mean µs", "mean", 2),
	figureColumn("p99 µs", "p99", 2),
	figureColumn("p99.9 µs", "p999", 2),
	figureColumn("Max µs", "max", 2),
	figureColumn("Messages/s", "rate", 0),
	figureColumn("MiB/s", "bandwidth", 2),
	useColumn("CPU %", func(r *bench.Result) float64 { return r.CPUPercent }),
	useColumn("GCs", func(r *bench.Result) float64 { return float64(r.GCCount) }),
}

func newTable(entries []entry) table {
	shown := slices.DeleteFunc(slices.Clone(columns), func(c column) bool {
		return !slices.ContainsFunc(entries, func(e entry) bool {
			return slices.ContainsFunc(e.Points, func(p bench.Point) bool { return c.cell(e, p).Text != "" })
		})
	})
	t := table{Rows: make([][][]cell, len(entries))}
	for _, c := range shown {
		t.Header = append(t.Header, c.name)
	}
	for i, e := range entries {
		for _, p := range e.Points {
			var row []cell
			for _, c := range shown {
				row = append(row, c.cell(e, p))
			}
			t.Rows[i] = append(t.Rows[i], row)
		}
	}
	return t
}
