package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
)

func init() { register(newCompareCommand) }

func newCompareCommand() *cobra.Command {
	var limits []bench.Limit
	cmd := &cobra.Command{
		Use:     "compare BASE.json NEW.json [flags]",
		GroupID: groupResults,
		Short:   "Compare two results, and gate a CI job on the difference",
		Long: `Set the figures of two --json results side by side, and hold the new ones to limits.
A bound with a sign is a change from the base run, and one without is absolute.

Exit status: 0 within the limits, 1 a run failed or a file cannot be read, 2 a bad
command line, 3 a regression, 4 the runs differ in test, backend or settings, or a
figure with a limit is missing or unconfirmed.`,
		Example: `  iwarp compare base.json new.json --max p99=+10% --max p999=20us
  iwarp compare base.json new.json --min bandwidth=-5%`,
		Args:              argCount(2, 2, "two result files, the base and the new"),
		ValidArgsFunction: completeResults,
		RunE:              func(cmd *cobra.Command, args []string) error { return compare(cmd, args, limits) },
	}
	limitFlag := func(name string, parse func(string) (bench.Limit, error), usage string) {
		cmd.Flags().Func(name, usage, func(text string) error {
			limit, err := parse(text)
			limits = append(limits, limit)
			return err
		})
	}
	limitFlag("max", bench.AtMost, "a `limit` on mean, min, max or a percentile: p99=+10%, p99=+2us, p999=20us; repeatable")
	limitFlag("min", bench.AtLeast, "a `limit` on rate or bandwidth: bandwidth=-5%, bandwidth=20Gb/s, rate=1M/s; repeatable")
	return cmd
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

func compare(cmd *cobra.Command, paths []string, limits []bench.Limit) error {
	var runs []*bench.Report
	for _, path := range paths {
		reports, err := readResults(cmd, path)
		if err != nil {
			return err
		}
		if len(reports) > 1 {
			return fmt.Errorf("%s: it holds %d runs, and compare takes one from each file", printable(path), len(reports))
		}
		if err := reports[0].Err(); err != nil {
			return fmt.Errorf("%s: %s", printable(path), printable(err.Error()))
		}
		runs = append(runs, reports[0])
	}
	base, next := runs[0], runs[1]
	changes, err := bench.Compare(base, next, limits...)
	if err != nil {
		return &exitError{exitIncomparable, errors.New(printable(err.Error()))}
	}
	for _, note := range [][3]string{{"CPU", base.Host.CPU, next.Host.CPU}, {"device", base.Device, next.Device}} {
		if note[1] != note[2] {
			fmt.Fprintf(cmd.ErrOrStderr(), "note: the %s differs: %q and %q\n", note[0], note[1], note[2])
		}
	}

	fmt.Fprintf(cmd.OutOrStdout(), "%s on %s\n", printable(base.Test), printable(base.Backend))
	broken, err := printChanges(cmd.OutOrStdout(), changes)
	if broken != nil {
		return &exitError{exitRegression, fmt.Errorf("regression in %s", strings.Join(broken, ", "))}
	}
	return err
}

// printChanges prints the table, and names the figures that broke a limit.
func printChanges(w io.Writer, changes []bench.Change) (broken []string, err error) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "size\tfigure\tbase\tnew\tunit\tchange\t")
	for _, c := range changes {
		change, verdict := "-", ""
		if c.Base > 0 {
			change = fmt.Sprintf("%+.1f%%", 100*(c.New/c.Base-1))
		}
		if c.Broken {
			verdict = fmt.Sprintf("  REGRESSION %v", c.Limits)
			broken = append(broken, fmt.Sprintf("%s at size %d", c.Figure, c.Size))
		} else if c.Limits != nil {
			verdict = fmt.Sprintf("  ok %v", c.Limits)
		}
		if c.Unconfirmed {
			verdict += "  unconfirmed"
		}
		fmt.Fprintf(table, "%d\t%s\t%.2f\t%.2f\t%s\t%s\t%s\n", c.Size, c.Figure, c.Base, c.New, c.Unit, change, verdict)
	}
	return broken, table.Flush()
}
