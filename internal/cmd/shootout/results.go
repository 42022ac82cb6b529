package main

import (
	"fmt"
	"io"
	"slices"
)

// contenders lists each contender of the rows once, with rivals side by side.
func contenders(rows []row) (all []*contender) {
	for _, r := range rows {
		for _, c := range append(best(r.ours), r.against...) {
			if !slices.Contains(all, c) {
				all = append(all, c)
			}
		}
	}
	return all
}

// spread returns the least, median and greatest value of the rounds, in m's unit.
func (c *contender) spread(m metric) (least, middle, greatest float64) {
	var v []float64
	for _, s := range c.samples {
		v = append(v, s[m]/m.scale)
	}
	return slices.Min(v), medianOf(v), slices.Max(v)
}

func medianOf(v []float64) float64 {
	v = slices.Sorted(slices.Values(v))
	return (v[(len(v)-1)/2] + v[len(v)/2]) / 2
}

// ratio pairs the runs of each round. The ratio of two medians could set a round
// in which the machine was slow against one in which it was fast.
func (c *contender) ratio(rival *contender, m metric) float64 {
	var v []float64
	for round, s := range c.samples {
		v = append(v, s[m]/rival.samples[round][m])
	}
	return medianOf(v)
}

func (c *contender) figure(m metric) float64 {
	_, middle, _ := c.spread(m)
	return middle
}

func (m metric) text(v float64) string {
	if v >= 100 {
		return fmt.Sprintf("%.0f %s", v, m.unit)
	}
	return fmt.Sprintf("%.2f %s", v, m.unit)
}

// judge returns the strongest rival and our ratio to it. A row with a contender
// that failed has neither: the one that is missing might have been the best.
func (r row) judge() (rival *contender, ratio float64, verdict string) {
	if r.ours.err != nil || slices.ContainsFunc(r.against, func(c *contender) bool { return c.err != nil }) {
		return nil, 0, "FAILED"
	}
	for _, c := range r.against {
		if rival == nil || c.figure(r.metric) > rival.figure(r.metric) == r.metric.higherWins {
			rival = c
		}
	}
	if ratio = r.ours.figure(r.metric); rival != nil {
		ratio = r.ours.ratio(rival, r.metric)
	}
	switch {
	case r.target == 0:
		return rival, ratio, ""
	case r.metric.higherWins && ratio >= r.target, !r.metric.higherWins && ratio <= r.target:
		return rival, ratio, "met"
	}
	return rival, ratio, "MISSED"
}

// printResults prints the rows, then the spread behind them. It fails unless every
// row ran and met its target.
func printResults(w io.Writer, rows []row) error {
	fmt.Fprintln(w, "| Row | Work | Ours | Against | Theirs | Ratio | Target | Result |\n|---|---|--:|---|--:|--:|---|---|")
	verdicts, used := map[string]int{}, map[*contender][]metric{}
	for _, r := range rows {
		rival, ratio, verdict := r.judge()
		verdicts[verdict]++
		target, figures := "", "| | |"
		if r.target > 0 {
			target = fmt.Sprintf("%s %g", map[bool]string{true: "at least", false: "at most"}[r.metric.higherWins], r.target)
		}
		if r.against == nil {
			if target += " " + r.metric.unit; verdict != "FAILED" {
				figures = r.metric.text(r.ours.figure(r.metric)) + " | | |"
			}
		}
		if rival != nil {
			figures = fmt.Sprintf("%s | `%s` | %s | %.2f",
				r.metric.text(r.ours.figure(r.metric)), rival.name, r.metric.text(rival.figure(r.metric)), ratio)
		}
		fmt.Fprintf(w, "| %s | %s: %s | %s | %s | %s |\n", r.name, r.work, r.metric.name, figures, target, verdict)
		for _, c := range append(best(r.ours), r.against...) {
			if c.err == nil && !slices.Contains(used[c], r.metric) {
				used[c] = append(used[c], r.metric)
			}
		}
	}
	fmt.Fprintln(w, "\n| Contender | Figure | Least | Median | Greatest |\n|---|---|--:|--:|--:|")
	for _, c := range contenders(rows) {
		for _, m := range used[c] {
			least, middle, greatest := c.spread(m)
			fmt.Fprintf(w, "| `%s` | %s | %s | %s | %s |\n", c.name, m.name, m.text(least), m.text(middle), m.text(greatest))
		}
	}
	if verdicts["MISSED"]+verdicts["FAILED"] > 0 {
		return fmt.Errorf("%d targets met, %d missed; %d rows failed to run", verdicts["met"], verdicts["MISSED"], verdicts["FAILED"])
	}
	return nil
}
