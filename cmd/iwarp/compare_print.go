package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/goiwarp/iwarp/bench"
)

func (s *comparedSide) String() string {
	if s.Backend == bench.Perftest {
		return "perftest's " + printable(s.Test)
	}
	return printable(s.Test + " on " + s.Backend)
}

func (c *comparison) print(w io.Writer) error {
	if base, next := c.Base.String(), c.New.String(); base == next {
		fmt.Fprintln(w, base)
	} else {
		fmt.Fprintf(w, "%s, against %s as the base\n", next, base)
	}
	for _, d := range c.Differences {
		fmt.Fprintf(w, "differs: %s\n", printable(fmt.Sprintf("%s: %s -> %s", d.Name, d.Base, d.New)))
	}
	repeats := slices.ContainsFunc(c.Changes, func(c bench.Change) bool { return c.Noise != nil })
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "size\tfigure\tbase\tnew\tunit\tchange\t")
	for _, c := range c.Changes {
		base, next, change, verdict := fmt.Sprintf("%.2f", c.Base), fmt.Sprintf("%.2f", c.New), "-", ""
		if c.Base > 0 {
			change = fmt.Sprintf("%+.1f%%", 100*(c.New/c.Base-1))
		}
		if n := c.Noise; n != nil {
			base, next = base+spreadText(n.Base), next+spreadText(n.New)
			verdict = fmt.Sprintf("  %s (p=%.3f n=%d+%d)", n.Verdict, n.P, n.Base.Repeats, n.New.Repeats)
		} else if repeats {
			base, next = base+spreadText(bench.Summary{}), next+spreadText(bench.Summary{})
		}
		if c.Broken {
			verdict += fmt.Sprintf("  REGRESSION %v", c.Limits)
		} else if c.Limits != nil {
			verdict += fmt.Sprintf("  ok %v", c.Limits)
		}
		if c.Unconfirmed {
			verdict += "  unconfirmed"
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\t%s\t%s\n", c.Size, c.Figure, base, next, c.Unit, change, verdict)
	}
	return table.Flush()
}

// spreadText keeps its width, so that the figures before it line up.
func spreadText(s bench.Summary) string {
	text := ""
	if s.Repeats > 1 {
		text = fmt.Sprintf("±%.0f%%", s.Spread())
	}
	return fmt.Sprintf(" %5s", text)
}
