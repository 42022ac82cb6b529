package main

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/bench"
)

// output is a benchmark's choice between its own table and a format for programs.
type output struct {
	json, csv, benchfmt bool
}

func (o *output) addFlags(cmd *cobra.Command) {
	fs := cmd.Flags()
	fs.BoolVar(&o.json, "json", false, "print one JSON object, and nothing else, on stdout")
	fs.BoolVar(&o.csv, "csv", false, "print the results as CSV")
	fs.BoolVar(&o.benchfmt, "benchfmt", false, "print the results in Go's benchmark format, for benchstat")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.json && o.csv || o.benchfmt && (o.json || o.csv) {
			return usageErrorf("give only one of --json, --csv and --benchfmt")
		}
		return nil
	}
}

// machine reports whether stdout is kept for write.
func (o *output) machine() bool { return o.json || o.csv || o.benchfmt }

// text is where words for people go.
func (o *output) text(cmd *cobra.Command) io.Writer {
	if o.machine() {
		return cmd.ErrOrStderr()
	}
	return cmd.OutOrStdout()
}

// write prints the report in the chosen format, if one was chosen.
func (o *output) write(cmd *cobra.Command, r *bench.Report) error {
	r.Device = printable(r.Device)
	for name, value := range r.Config {
		if text, ok := value.(string); ok {
			r.Config[name] = printable(text)
		}
	}
	switch w := cmd.OutOrStdout(); {
	case o.json:
		return r.WriteJSON(w)
	case o.csv:
		return bench.WriteCSV(w, r)
	case o.benchfmt:
		return r.WriteBenchfmt(w)
	}
	return nil
}

// recordFailure puts in a report why its run failed.
func recordFailure(cmd *cobra.Command, r *bench.Report, err error) {
	r.Error = escape(cmp.Or(stdoutFailure(cmd), err).Error(), "\n") // CSV would print it as it is
}
