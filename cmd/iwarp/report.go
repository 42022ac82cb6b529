package main

import (
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/bench/chart"
)

func init() { register(newReportCommand) }

var chartKinds = []string{string(chart.Latency), string(chart.Bandwidth), string(chart.Percentiles)}

type reportCommand struct {
	path, kind string
	size       int
	opts       chart.Options
}

func newReportCommand() *cobra.Command {
	c := new(reportCommand)
	cmd := &cobra.Command{
		Use:     "report RESULT... [flags]",
		GroupID: groupResults,
		Short:   "Turn results into a page, a chart or a spreadsheet",
		Long: `Compare results in one self-contained file. The name of the output says which:
.html for a page with charts and a table, .svg for one chart, .csv for the table.
A result is a file of --json or --out_json, or perftest's JSON or saved table.`,
		Example: `  iwarp report emul.json tcp.json -o report.html
  iwarp report emul.json tcp.json --chart percentiles -o tail.svg`,
		Args:              argCount(1, math.MaxInt, "at least one result file"),
		ValidArgsFunction: completeResults,
		RunE:              c.run,
	}
	fs := cmd.Flags()
	fs.StringVarP(&c.path, "output", "o", "report.html", "the `file` to write")
	fs.StringVar(&c.kind, "chart", "", "the `kind` of chart in an SVG file: "+strings.Join(chartKinds, ", ")+" (default: what suits the runs)")
	fs.StringVar(&c.opts.Title, "title", "", "the heading of the page or chart")
	sizeFlag(fs, &c.size, "size", "s", 0, math.MaxInt32, "the size whose percentiles are plotted (default: each run's smallest)")
	_ = cmd.RegisterFlagCompletionFunc("chart", cobra.FixedCompletions(chartKinds, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return cmd
}

func (c *reportCommand) run(cmd *cobra.Command, paths []string) error {
	format := strings.ToLower(filepath.Ext(c.path))
	switch {
	case !slices.Contains([]string{".html", ".htm", ".svg", ".csv"}, format):
		return usageErrorf("the name after -o must end in .html, .svg or .csv, and %q does not", c.path)
	case c.kind != "" && format != ".svg":
		return usageErrorf("--chart is for an .svg output")
	case c.kind != "" && !slices.Contains(chartKinds, c.kind):
		return usageErrorf("--chart must be one of %s", strings.Join(chartKinds, ", "))
	}
	if cmd.Flags().Changed("size") {
		c.opts.Size = &c.size
	}
	var runs []chart.Run
	var all []*bench.Report
	for _, path := range paths {
		reports, err := readResults(cmd, path)
		if err != nil {
			return err
		}
		name := runName(path, paths)
		for _, report := range reports {
			if err := report.Err(); err != nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s: %s\n", printable(path), printable(err.Error()))
			}
			runs, all = append(runs, chart.Run{Name: name, Report: report}), append(all, report)
		}
		if slices.ContainsFunc(reports, (*bench.Report).Unconfirmed) {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s: the rates are unconfirmed: they may count data that had not arrived\n", printable(path))
		}
	}
	return replaceFile(c.path, func(w io.Writer) error {
		switch format {
		case ".svg":
			return chart.WriteSVG(w, chart.Kind(c.kind), runs, c.opts)
		case ".csv":
			return bench.WriteCSV(w, all...)
		}
		return chart.WriteHTML(w, runs, c.opts)
	})
}

// runName is the file's name, with its folder only if that tells it from another.
func runName(path string, paths []string) string {
	if path == "-" {
		return "stdin"
	}
	short := func(path string) string { return strings.TrimSuffix(filepath.Base(path), ".json") }
	for _, other := range paths {
		if other != path && short(other) == short(path) {
			if filepath.Dir(other) == filepath.Dir(path) {
				return path
			}
			return strings.TrimSuffix(path, ".json")
		}
	}
	return short(path)
}
