package bench

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf16"
)

// maxReportFile is a hundred times the largest report, a sweep of every size.
const maxReportFile = 256 << 20

// ReadReports reads what [Report.WriteJSON] wrote: one report, or several in a
// row. The text may have been saved again as UTF-16, or with a byte order mark.
func ReadReports(r io.Reader) ([]*Report, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxReportFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxReportFile {
		return nil, fmt.Errorf("not an iwarp result: it is larger than %d MiB", maxReportFile>>20)
	}
	data = bytes.TrimRight(toUTF8(data), " \t\r\n\x1a") // Windows's copy command ends a file with 0x1a
	switch text := bytes.TrimSpace(data); {
	case len(text) == 0:
		return nil, errors.New("the file is empty; did the run fail before it printed a result?")
	case bytes.Contains(text[:min(len(text), 64)], []byte("test_info")):
		return nil, errors.New("this is perftest's format; run the test again with --json")
	case text[0] != '{':
		return nil, fmt.Errorf("not an iwarp result: it starts with %+q, not with a JSON object; run the test with --json, and save only stdout",
			text[:min(len(text), 24)])
	}

	var reports []*Report
	for in := json.NewDecoder(bytes.NewReader(data)); ; {
		var object json.RawMessage
		var syntax *json.SyntaxError
		switch err := in.Decode(&object); {
		case err == io.EOF:
			return reports, nil
		case errors.As(err, &syntax):
			return nil, fmt.Errorf("not valid JSON at line %d: %w", 1+bytes.Count(data[:min(syntax.Offset, int64(len(data)))], []byte("\n")), err)
		case err != nil:
			return nil, errors.New("the file is truncated: it ends in the middle of the JSON object")
		}
		report, err := parseReport(object)
		if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
}

// toUTF8 knows UTF-16 by its mark, or by the zero half of a first ASCII character.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	// Files that were joined have a mark each.
	return bytes.ReplaceAll(data, []byte("\ufeff"), nil)
}

func parseReport(object []byte) (*Report, error) {
	var top map[string]any
	if json.Unmarshal(object, &top) != nil || top["schema"] == nil {
		return nil, errors.New(`not an iwarp result: the JSON has no "schema"`)
	}
	if top["schema"] != float64(Schema) {
		return nil, fmt.Errorf("the schema is %.20q, and this version of iwarp reads schema %d", settingText(top["schema"]), Schema)
	}
	report := new(Report)
	if err := json.Unmarshal(object, report); err != nil {
		if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
			return nil, fmt.Errorf("%q cannot be the %s that it is here", wrong.Field, wrong.Value)
		}
		return nil, fmt.Errorf("not an iwarp result: %w", err)
	}
	rows, isList := top["results"].([]any)
	if report.Test == "" || report.Backend == "" || !isList || len(rows) != len(report.Results) {
		return nil, errors.New(`not an iwarp result: it needs "test", "backend" and "results"`)
	}
	for i, row := range rows {
		if err := checkRow(row, &report.Results[i]); err != nil {
			return nil, fmt.Errorf("result %d: %w", i+1, err)
		}
	}
	return report, nil
}

// checkRow looks at the JSON itself, since a missing figure would be read as zero
// and pass any limit.
func checkRow(row any, res *Result) error {
	if err := checkFigures(row, "size", "iterations", "messages_per_second", "bytes_per_second"); err != nil {
		return err
	}
	if res.Latency != nil {
		fields, _ := row.(map[string]any)
		if err := checkFigures(fields["latency_us"], "mean", "min", "p50", "p99", "p999", "max"); err != nil {
			return fmt.Errorf("latency_us: %w", err)
		}
	}
	var below float64
	var total int64
	for _, b := range res.Histogram {
		if b.Microseconds < below || b.Microseconds > maxFigure || b.Count < 0 || b.Count > maxFigure-total {
			return errors.New("the histogram is out of order or out of range")
		}
		below, total = b.Microseconds, total+b.Count
	}
	return nil
}

// maxFigure is beyond any measurement, and leaves room for arithmetic.
const maxFigure = 1e18

func checkFigures(object any, names ...string) error {
	fields, _ := object.(map[string]any)
	for _, name := range names {
		switch v, ok := fields[name].(float64); {
		case !ok:
			return fmt.Errorf("%q is missing", name)
		case v < 0 || v > maxFigure:
			return fmt.Errorf("%q is %g, which is out of range", name, v)
		}
	}
	return nil
}
