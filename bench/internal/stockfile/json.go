package stockfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
)

// Before release 24.01 keys and words are bare, and even the newest release leaves
// a trailing comma with --output. So one lenient scanner reads them all.
var (
	jsonStart = regexp.MustCompile(`\A\s*\{\s*"?test_info"?\s*:`)
	jsonItem  = regexp.MustCompile(`\A[\s,]*(?:(\})|"?([\w. ]+?)"?\s*:\s*("(?:[^"\\\n]|\\.)*"|\{|[^,\r\n{}]*))`)
)

// ErrTruncated means that the text ends within the object.
var ErrTruncated = errors.New("the file is truncated: it ends in the middle of the JSON object")

// StartsJSON reports whether text begins as perftest's JSON does.
func StartsJSON(text []byte) bool { return jsonStart.Match(text) }

// ParseJSON reads the object with which text begins, and returns its length.
func ParseJSON(text []byte) (run Run, length int, err error) {
	run.Info = map[string]string{}
	results := map[string]string{}
	sections := map[string]map[string]string{"test_info": run.Info, "results": results}
	var path []string
	for length = strings.IndexByte(string(text[:min(len(text), 4096)]), '{') + 1; ; {
		item := jsonItem.FindSubmatch(text[length:])
		if item == nil {
			rest := strings.TrimLeft(string(text[length:]), ", \t\r\n")
			if !strings.Contains(rest, "}") {
				return run, 0, ErrTruncated
			}
			return run, 0, fmt.Errorf("perftest's JSON is damaged at %+.24q", rest)
		}
		length += len(item[0])
		key, value := strings.ReplaceAll(string(item[2]), " ", "_"), strings.TrimSpace(string(item[3]))
		switch {
		case item[1] != nil && len(path) == 0:
			row, err := jsonRow(results)
			run.Rows = []Row{row}
			return run, length, err
		case item[1] != nil:
			path = path[:len(path)-1]
		case value == "{":
			path = append(path, key)
		case len(path) == 1 && sections[path[0]] != nil:
			_ = json.Unmarshal([]byte(value), &value) // a bare word or a number stays as it is
			sections[path[0]][key] = value
		}
	}
}

func jsonRow(results map[string]string) (Row, error) {
	row := Row{}
	for _, key := range strings.Fields(`MsgSize n_iterations BW_peak BW_average MsgRate
		t_min t_max t_typical t_avg t_stdev percentile_99 percentile_99.9 tps_average`) {
		if text, ok := results[key]; ok {
			if err := row.set(key, text); err != nil {
				return nil, err
			}
		}
	}
	if len(results) == 1 && !row.has("MsgSize") {
		return nil, errors.New("perftest wrote this with --output, so it has one figure and no size or unit; run it without --output")
	}
	if err := row.check(); err != nil || !row.Bandwidth() {
		return row, err
	}
	unit, err := bandwidthUnit(row, results["BW_average"])
	row.scale(unit)
	return row, err
}

// bandwidthUnit finds the unit, which the JSON does not name, in which the average
// agrees with the size and the message rate.
func bandwidthUnit(row Row, printed string) (float64, error) {
	_, decimals, _ := strings.Cut(printed, ".")
	rounding := math.Pow10(-max(len(decimals), 2)) / 2
	size, average := row["MsgSize"], row["BW_average"]
	bytes := size * row["MsgRate"] * 1e6
	fits := func(unit float64) bool {
		// The rate is rounded to one message a second.
		return math.Abs(average*unit-bytes) <= rounding*unit+size/2+bytes/100
	}
	why := "neither agrees with MsgSize and MsgRate"
	switch mib, gb := fits(mebibyte), fits(gigabit); {
	case !row.has("MsgRate"):
		why = "there is no MsgRate to settle it"
	case mib && gb:
		why = "both agree with MsgSize and MsgRate"
	case mib:
		return mebibyte, nil
	case gb:
		return gigabit, nil
	}
	return 0, fmt.Errorf("the file does not say whether BW_average, %s, is in MiB/s or Gb/s, and %s; "+
		"save perftest's table, whose header names the unit", printed, why)
}
