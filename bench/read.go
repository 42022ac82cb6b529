package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/goiwarp/iwarp/bench/internal/stockfile"
	"github.com/goiwarp/iwarp/internal/capacity"
)

// maxReportFile is a hundred times the largest report, a sweep of every size.
const maxReportFile = 256 << 20

// ReadReports reads what [Report.WriteJSON] wrote: one report, or several in a
// row. It also reads the file of --out_json, and perftest's own JSON or terminal
// output, whose reports have the backend [Perftest]. The text may have been saved
// again with a byte order mark, as UTF-8 or as UTF-16.
func ReadReports(r io.Reader) ([]*Report, error) {
	data, err := readAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	if err := capacity.CheckMemory("reading it", parsingMemory(data)); err != nil {
		return nil, err
	}
	data = bytes.ReplaceAll(data, []byte("\ufeff"), nil) // files that were joined have a mark each
	data = bytes.TrimRight(data, " \t\r\n\x1a")          // Windows's copy command ends a file with 0x1a
	switch text := bytes.TrimSpace(data); {
	case len(text) == 0:
		return nil, errors.New("the file is empty; did the run fail before it printed a result?")
	case bytes.IndexByte(text[:min(len(text), 2)], 0) >= 0:
		return nil, errors.New("not an iwarp result: it is binary, or UTF-16 with no byte order mark; save it as UTF-8")
	case text[0] != '{':
		return readTables(data)
	}

	var reports []*Report
	for at := 0; len(bytes.TrimSpace(data[at:])) > 0; {
		report, length, err := readObject(data, at)
		if err != nil {
			return nil, err
		}
		reports, at = append(reports, report), at+length
	}
	return reports, nil
}

// readObject reads the JSON object at an offset, ours or perftest's.
func readObject(data []byte, at int) (report *Report, length int, err error) {
	var object json.RawMessage
	var syntax *json.SyntaxError
	in := json.NewDecoder(bytes.NewReader(data[at:]))
	switch err = in.Decode(&object); {
	case err == nil:
		report, err = parseObject(object)
		return report, int(in.InputOffset()), err
	case !errors.As(err, &syntax):
		return nil, 0, stockfile.ErrTruncated
	}
	end := min(at+int(syntax.Offset), len(data))
	if !stockfile.StartsJSON(data[at:]) || bytes.Contains(data[at:end], []byte(`"iwarp":`)) {
		return nil, 0, fmt.Errorf("not valid JSON at line %d: %w", 1+bytes.Count(data[:end], []byte("\n")), err)
	}
	run, length, err := stockfile.ParseJSON(data[at:])
	return stockReport(run), length, err
}

func parseObject(object []byte) (*Report, error) {
	var outer struct {
		Info  json.RawMessage `json:"test_info"`
		Whole json.RawMessage `json:"iwarp"`
	}
	switch err := json.Unmarshal(object, &outer); {
	case err != nil || outer.Info == nil:
		return parseReport(object)
	case outer.Whole != nil:
		return parseReport(outer.Whole)
	}
	run, _, err := stockfile.ParseJSON(object)
	return stockReport(run), err
}

func readTables(data []byte) (reports []*Report, err error) {
	const perLine = 2 << 10 // a row, or a run, with its maps
	if err := capacity.CheckMemory("reading it", perLine*int64(bytes.Count(data, []byte("\n")))); err != nil {
		return nil, err
	}
	runs, err := stockfile.ParseTables(string(data))
	if err != nil {
		return nil, err
	}
	for _, run := range runs {
		reports = append(reports, stockReport(run))
	}
	if reports == nil {
		text := bytes.TrimSpace(data)
		return nil, fmt.Errorf("not a result: it starts with %+q, not with a JSON object, and has no table of perftest's; "+
			"run the test with --json, and save only stdout", text[:min(len(text), 24)])
	}
	return reports, nil
}

// readAll asks for the memory before each step in which its buffer doubles.
func readAll(r io.Reader) ([]byte, error) {
	var data bytes.Buffer
	for data.Len() <= maxReportFile {
		step := int64(min(max(data.Len(), 64<<10), maxReportFile+1-data.Len()))
		if err := capacity.CheckMemory("reading it", 4*step); err != nil {
			return nil, err
		}
		if _, err := io.CopyN(&data, r, step); errors.Is(err, io.EOF) {
			return data.Bytes(), nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("not an iwarp result: it is larger than %d MiB", maxReportFile>>20)
}

// parsingMemory is the most that parsing JSON takes: some copies of the text, a
// map or a struct for each object, and a place in a growing slice for each value.
func parsingMemory(data []byte) int64 {
	count := func(c string) int64 { return int64(bytes.Count(data, []byte(c))) }
	return 8*int64(len(data)) + 512*count("{") + 64*(count(",")+count("["))
}

func parseReport(object []byte) (*Report, error) {
	var top struct {
		Schema  any             `json:"schema"`
		Results json.RawMessage `json:"results"`
	}
	if json.Unmarshal(object, &top) != nil || top.Schema == nil {
		return nil, errors.New(`not an iwarp result: the JSON has no "schema"`)
	}
	if top.Schema != float64(Schema) {
		return nil, fmt.Errorf("the schema is %.20q, and this version of iwarp reads schema %d", settingText(top.Schema), Schema)
	}
	if err := checkRows(top.Results); err != nil {
		return nil, err
	}
	report := new(Report)
	if err := json.Unmarshal(object, report); err != nil {
		if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
			return nil, fmt.Errorf("%q cannot be the %s that it is here", wrong.Field, wrong.Value)
		}
		return nil, fmt.Errorf("not an iwarp result: %w", err)
	}
	if report.Test == "" || report.Backend == "" || report.Results == nil {
		return nil, errors.New(`not an iwarp result: it needs "test", "backend" and "results"`)
	}
	for i := range report.Results {
		if err := checkHistogram(report.Results[i].Histogram); err != nil {
			return nil, fmt.Errorf("result %d: %w", i+1, err)
		}
	}
	return report, nil
}

// checkRows looks at the JSON itself, since a missing figure would be read as zero
// and pass any limit. It stops at the first bad row. A value of the wrong type is
// left for json.Unmarshal to name.
func checkRows(list []byte) error {
	rows := json.NewDecoder(bytes.NewReader(list))
	if first, _ := rows.Token(); first != json.Delim('[') {
		return nil
	}
	for i := 1; rows.More(); i++ {
		var row map[string]json.RawMessage
		var nested struct {
			Latency map[string]json.RawMessage `json:"latency_us"`
		}
		var text json.RawMessage
		if rows.Decode(&text) != nil || json.Unmarshal(text, &row) != nil {
			return fmt.Errorf("result %d is not an object", i)
		}
		if err := checkFigures(row, "size", "iterations", "messages_per_second", "bytes_per_second"); err != nil {
			return fmt.Errorf("result %d: %w", i, err)
		}
		if json.Unmarshal(text, &nested) != nil || nested.Latency == nil {
			continue
		}
		if err := checkFigures(nested.Latency, "mean", "min", "p50", "p99", "p999", "max"); err != nil {
			return fmt.Errorf("result %d: latency_us: %w", i, err)
		}
	}
	return nil
}

func checkHistogram(buckets []Bucket) error {
	var below float64
	var total int64
	for _, b := range buckets {
		if b.Microseconds < below || b.Microseconds > maxFigure || b.Count < 0 || b.Count > maxFigure-total {
			return errors.New("the histogram is out of order or out of range")
		}
		below, total = b.Microseconds, total+b.Count
	}
	return nil
}

// maxFigure is beyond any measurement, and leaves room for arithmetic.
const maxFigure = 1e18

func checkFigures(fields map[string]json.RawMessage, names ...string) error {
	for _, name := range names {
		text := string(fields[name])
		if text == "" || text == "null" {
			return fmt.Errorf("%q is missing", name)
		}
		if v, err := strconv.ParseFloat(text, 64); err == nil && (v < 0 || v > maxFigure) {
			return fmt.Errorf("%q is %g, which is out of range", name, v)
		}
	}
	return nil
}
