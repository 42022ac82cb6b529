package stockfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	titleLine = regexp.MustCompile(`^(?:Send|RDMA_Write|RDMA_Read|Atomic|TCP)[\w ]* (?:BW|Latency)[\w ]* Test$`)
	// A line of the banner has one or two settings, and each value is one word.
	bannerItem = regexp.MustCompile(`([A-Za-z][\w*. -]*?) ?: (\S+)`)
	// A warning on stderr can land at the end of a row, before its newline.
	rowLine     = regexp.MustCompile(`^(\d+ \d[\d,]* \S.*?)(?: ?[A-Z][A-Za-z']*[ :].*)?$`)
	columnName  = regexp.MustCompile(`((?:BW |MsgRate |[\d.]+% |tps )?[#\w]+)(?: ?\[([^\]]*)\])?`)
	failureLine = regexp.MustCompile(`(?:Completion with error|Failed to complete|Failed status|Error occurred while running).*`)

	columnKeys = map[string]string{
		"#bytes": "MsgSize", "#iterations": "n_iterations", "BW peak": "BW_peak", "BW average": "BW_average",
		"99% percentile": "percentile_99", "99.9% percentile": "percentile_99.9", "tps average": "tps_average",
	}
	bandwidthUnits = map[string]float64{"MB/sec": mebibyte, "MiB/sec": mebibyte, "Gb/sec": gigabit}

	errCycles = errors.New("the times are in CPU cycles (-C), and the file does not say how long one is; run the test without -C")
)

// A tableReader follows terminal output line by line.
type tableReader struct {
	runs    []Run
	columns []string // of the latest header; nil until the run has one
	unit    float64
	// oneWay is set within the tables of --report-both, which repeat the sum in halves.
	oneWay bool
}

// ParseTables reads the terminal output of any number of runs, and passes over
// lines that are not perftest's. It returns no run if it finds no banner or table.
func ParseTables(text string) ([]Run, error) {
	var t tableReader
	n := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		n++
		if err := t.take(strings.Join(strings.Fields(line), " ")); err != nil {
			return nil, fmt.Errorf("line %d: %w", n, err)
		}
	}
	return t.runs, nil
}

func (t *tableReader) take(line string) error {
	title, header := titleLine.MatchString(line), strings.HasPrefix(line, "#bytes ")
	// Without banners, a header after some rows begins the next run.
	if title || header && (t.runs == nil || len(t.last().Info) == 0 && len(t.last().Rows) > 0 && !t.oneWay) {
		*t = tableReader{runs: append(t.runs, Run{Info: map[string]string{}})}
	}
	if t.runs == nil {
		if rowLine.MatchString(line) && strings.Count(line, ".") >= 2 && !strings.ContainsAny(line, ":/") {
			return errors.New("this row has no header above it, so its columns and units are unknown; keep the line that starts with #bytes")
		}
		return nil
	}
	run := t.last()
	run.Failure = cmp.Or(run.Failure, failureLine.FindString(line))
	switch {
	case title:
		run.Info["test"] = strings.ReplaceAll(line, " ", "_")
	case header:
		return t.takeHeader(line)
	case line == "#, cycles":
		return errCycles
	case line == "Local results:" || line == "Remote results:":
		t.oneWay = true
	case strings.HasPrefix(line, "Test with events"):
		run.Info["Test_with_events"] = "ON"
	case t.columns == nil:
		for _, item := range bannerItem.FindAllStringSubmatch(line, 2) {
			key := strings.NewReplacer(" ", "_", "-", "_", "*", "", ".", "").Replace(item[1])
			run.Info[key] = strings.TrimSuffix(item[2], "[B]")
		}
	default:
		if row := rowLine.FindStringSubmatch(line); row != nil {
			return t.takeRow(strings.Fields(row[1]))
		}
	}
	return nil
}

func (t *tableReader) last() *Run { return &t.runs[len(t.runs)-1] }

func (t *tableReader) takeHeader(line string) error {
	t.columns = nil
	// A warning may follow on the same line.
	if end := strings.LastIndexByte(line, ']'); end > 0 && !strings.Contains(line[end:], "tps average") {
		line = line[:end+1]
	}
	for _, column := range columnName.FindAllStringSubmatch(line, -1) {
		name, unit := column[1], column[2]
		t.columns = append(t.columns, cmp.Or(columnKeys[name], name))
		switch {
		case name == "BW average":
			if t.unit = bandwidthUnits[unit]; t.unit == 0 {
				return fmt.Errorf("the header does not say whether the bandwidth is in MiB/s or Gb/s: its unit is %+.24q", unit)
			}
		case unit == "cycles":
			return errCycles
		case strings.HasPrefix(name, "t_") && unit != "usec":
			return fmt.Errorf("the unit of %s is %+.24q, where perftest has usec", name, unit)
		}
	}
	return nil
}

func (t *tableReader) takeRow(cells []string) error {
	if t.oneWay {
		t.oneWay = false
		return nil
	}
	if len(cells) != len(t.columns) {
		return fmt.Errorf("the row has %d figures under a header of %d: it was cut short, wrapped or mixed with other output",
			len(cells), len(t.columns))
	}
	row := Row{}
	for i, key := range t.columns {
		if err := row.set(key, cells[i]); err != nil {
			return err
		}
	}
	if row.Bandwidth() {
		row.scale(t.unit)
	}
	t.last().Rows = append(t.last().Rows, row)
	return row.check()
}
