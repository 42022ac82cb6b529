package main

import (
	"io"
	"strconv"
	"strings"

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

// printable escapes what a terminal might act on, in text from a peer or a file.
func printable(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\ufffd") {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
