package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
)

func init() { register(newCompareCommand) }

type compareCommand struct {
	limits  []bench.Limit
	allowed []string
	json    bool
}

func newCompareCommand() *cobra.Command {
	c := new(compareCommand)
	cmd := &cobra.Command{
		Use:     "compare BASE NEW [flags]",
		GroupID: groupResults,
		Short:   "Compare two results, and gate a CI job on the difference",
		Long: `Set the figures of two results side by side, name the settings that differ, and hold the
new figures to limits. A result is a file of --json or --out_json, or perftest's JSON or
saved table. Several runs in a file are one sweep, and repeats of a size give a median.
A bound with a sign is a change from the base run, and one without is absolute.

Exit status: 0 within the limits, 1 a run failed or a file cannot be read, 2 a bad
command line, 3 a regression, 4 the runs cannot be compared: there is a limit and
they differ, or a figure with a limit is missing or unconfirmed.`,
		Example: `  iwarp compare crc.json nocrc.json
  iwarp compare base.json new.json --max p99=+10% --max p999=20us
  iwarp compare base.json new.json --min bandwidth@64K=-5% --json`,
		Args:              argCount(2, 2, "two result files, the base and the new"),
		ValidArgsFunction: completeResults,
		RunE:              c.run,
	}
	fs := cmd.Flags()
	fs.Func("max", "a `limit` on mean, min, max or a percentile: p99=+10%, p99=+2us, p999@64=20us; repeatable",
		func(text string) error { return c.addLimit(bench.AtMost, text) })
	fs.Func("min", "a `limit` on rate or bandwidth: bandwidth=-5%, bandwidth@1M=20Gb/s, rate=1M/s; repeatable",
		func(text string) error { return c.addLimit(bench.AtLeast, text) })
	fs.StringSliceVar(&c.allowed, "allow", nil, "apply the limits even if the runs differ in these `names`, or in all")
	fs.BoolVar(&c.json, "json", false, "print the outcome as one JSON object, and nothing else, on stdout")
	return cmd
}

// addLimit takes FIGURE=BOUND or FIGURE@SIZE=BOUND.
func (c *compareCommand) addLimit(parse func(string) (bench.Limit, error), text string) error {
	name, bound, _ := strings.Cut(text, "=")
	name, sizeText, oneSize := strings.Cut(name, "@")
	if oneSize {
		text = name + "=" + bound
	}
	limit, err := parse(text)
	if err != nil {
		return err
	}
	if oneSize {
		size := intValue{p: new(int), hi: math.MaxInt32, size: true}
		if err := size.Set(sizeText); err != nil {
			return fmt.Errorf("the size after @: %w", err)
		}
		limit = limit.At(*size.p)
	}
	c.limits = append(c.limits, limit)
	return nil
}

func completeResults(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return []cobra.Completion{"json"}, cobra.ShellCompDirectiveFilterFileExt
}

// readResults reads a file, or stdin for "-".
func readResults(cmd *cobra.Command, path string) (reports []*bench.Report, err error) {
	if path == "-" {
		reports, err = bench.ReadReports(cmd.InOrStdin())
	} else if file, failed := os.Open(path); failed != nil {
		err = failed
	} else {
		defer file.Close()
		reports, err = bench.ReadReports(file)
	}
	if named := (*fs.PathError)(nil); errors.As(err, &named) {
		err = named.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", printable(path), err)
	}
	return reports, nil
}

// A comparison is the outcome of the command, and what --json prints.
type comparison struct {
	Schema      int                `json:"schema"`
	Status      string             `json:"status"`
	Error       string             `json:"error,omitempty"`
	Base        *comparedSide      `json:"base,omitempty"`
	New         *comparedSide      `json:"new,omitempty"`
	Differences []bench.Difference `json:"differences"`
	Changes     []bench.Change     `json:"changes"`
}

type comparedSide struct {
	File    string `json:"file"`
	Test    string `json:"test"`
	Backend string `json:"backend"`
	Runs    int    `json:"runs"`
	sweep   bench.Sweep
}

func readSide(cmd *cobra.Command, path string) (*comparedSide, error) {
	reports, err := readResults(cmd, path)
	if err != nil {
		return nil, err
	}
	for i, r := range reports {
		if err := r.Err(); err != nil && len(reports) > 1 {
			return nil, fmt.Errorf("%s: run %d: %s", printable(path), i+1, printable(err.Error()))
		} else if err != nil {
			return nil, fmt.Errorf("%s: %s", printable(path), printable(err.Error()))
		}
	}
	sweeps := bench.Sweeps(reports...)
	if len(sweeps) > 1 {
		var names []string
		for _, d := range bench.Differences(sweeps[0], sweeps[1]) {
			if d.Name != "sizes" {
				names = append(names, fmt.Sprintf("%s (%s and %s)", d.Name, d.Base, d.New))
			}
		}
		return nil, &exitError{exitIncomparable, fmt.Errorf("%s: its runs are not one sweep, since they differ in %s; save each kind in a file of its own",
			printable(path), printable(cmp.Or(strings.Join(names, ", "), "device or settings")))}
	}
	return &comparedSide{path, reports[0].Test, reports[0].Backend, len(reports), sweeps[0]}, nil
}

func (c *compareCommand) run(cmd *cobra.Command, paths []string) error {
	out := &comparison{Schema: 1, Status: "ok", Differences: []bench.Difference{}, Changes: []bench.Change{}}
	err := c.compare(cmd, paths, out)
	if err != nil {
		out.Status, out.Error = "failed", err.Error()
	}
	if exit := (*exitError)(nil); errors.As(err, &exit) {
		out.Status = map[int]string{exitRegression: "regression", exitIncomparable: "incomparable"}[exit.status]
	}
	switch {
	case c.json:
		return cmp.Or(json.NewEncoder(cmd.OutOrStdout()).Encode(out), err)
	case len(out.Changes) > 0:
		return cmp.Or(out.print(cmd.OutOrStdout()), err)
	}
	return err
}

// checkAlike refuses to hold unlike runs to a limit, unless --allow says so.
func (c *compareCommand) checkAlike(differences []bench.Difference) error {
	var refused []bench.Difference
	var names []string
	for _, d := range differences {
		if !slices.Contains(c.allowed, d.Name) {
			refused, names = append(refused, d), append(names, d.Name)
		}
	}
	if refused == nil || c.limits == nil || slices.Contains(c.allowed, "all") {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("%w; to apply the limits all the same, give --allow %s", bench.Incomparable(refused), strings.Join(slices.Compact(names), ","))
}

func (c *compareCommand) compare(cmd *cobra.Command, paths []string, out *comparison) (err error) {
	if out.Base, err = readSide(cmd, paths[0]); err != nil {
		return err
	}
	if out.New, err = readSide(cmd, paths[1]); err != nil {
		return err
	}
	out.Differences = append(out.Differences, bench.Differences(out.Base.sweep, out.New.sweep)...)
	if err := c.checkAlike(out.Differences); err != nil {
		return &exitError{exitIncomparable, errors.New(printable(err.Error()))}
	}
	changes, err := bench.CompareSweeps(out.Base.sweep, out.New.sweep, c.limits...)
	if err == nil && len(changes) == 0 {
		err = fmt.Errorf("%w: they share no figure", bench.ErrIncomparable)
	}
	if err != nil {
		return &exitError{exitIncomparable, errors.New(printable(err.Error()))}
	}
	out.Changes = changes
	base, next := out.Base.sweep.Runs[0], out.New.sweep.Runs[0]
	for _, note := range [][3]string{{"CPU", base.Host.CPU, next.Host.CPU}, {"device", base.Device, next.Device}} {
		if note[1] != note[2] && note[1] != "" && note[2] != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "note: the %s differs: %q and %q\n", note[0], note[1], note[2])
		}
	}
	var broken []string
	for _, change := range changes {
		if change.Broken {
			broken = append(broken, fmt.Sprintf("%s at size %d", change.Figure, change.Size))
		}
	}
	if broken != nil {
		return &exitError{exitRegression, fmt.Errorf("regression in %s", strings.Join(broken, ", "))}
	}
	return nil
}
