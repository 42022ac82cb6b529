package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const resultFixture = "../../bench/testdata/schema1.json"

func fileText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// editedResult saves the fixture with one change, as new.json.
func editedResult(t *testing.T, old, replacement string) string {
	t.Helper()
	text, path := fileText(t, resultFixture), filepath.Join(t.TempDir(), "new.json")
	require.Contains(t, text, old)
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(text, old, replacement, 1)), 0o600))
	return path
}

func TestCompareStatuses(t *testing.T) {
	compare := func(path string) outcome {
		return runCLI(t, "compare", resultFixture, path, "--max", "p99=+10%", "--max", "p999=20us")
	}
	assert.Regexp(t, `p99 +10.00 +11.00 +us +\+10.0%  ok \[\+10%\]`, compare(editedResult(t, `"p99": 10`, `"p99": 11`)).ok(t))

	slower := compare(editedResult(t, `"p999": 15`, `"p999": 21`))
	slower.fails(t, exitRegression, "regression in p999 at size 64")
	assert.Contains(t, slower.stdout, "REGRESSION [20us]")

	compare(editedResult(t, `"role"`, `"error": "the peer\u001b died", "role"`)).fails(t, exitFailed, `new.json: the run failed: the peer\x1b died`)
	compare(editedResult(t, `"role"`, `"interrupted": true, "role"`)).fails(t, exitFailed, "new.json", "interrupted")
	compare(editedResult(t, `"results": [`, `"results": [], "other": [`)).fails(t, exitFailed, "new.json", "measured nothing")
	compare(editedResult(t, "]\n}", "")).fails(t, exitFailed, "new.json", "truncated")
	compare(editedResult(t, "", fileText(t, editedResult(t, `"role"`, `"interrupted": true, "role"`)))).fails(t, exitFailed, "new.json: run 1")
	compare("missing.json").fails(t, exitFailed, "missing.json")
	compare(editedResult(t, `"emul"`, `"ibv"`)).fails(t, exitIncomparable, "backend")
	compare(editedResult(t, `"poll": true`, `"poll": false`)).fails(t, exitIncomparable, "poll")

	runCLI(t, "compare", resultFixture).fails(t, exitUsage)
	runCLI(t, "compare", resultFixture, resultFixture, "--max", "p99=10%").fails(t, exitUsage, "--max", "+10%")
}

func TestReportFormats(t *testing.T) {
	dir, other := t.TempDir(), editedResult(t, `"emul"`, `"ibv"`)
	for name, want := range map[string]string{"r.html": "<!DOCTYPE html>", "r.SVG": "<?xml", "r.csv": "test,backend,"} {
		path := filepath.Join(dir, name)
		runCLI(t, "report", resultFixture, other, "-o", path).ok(t)
		text := fileText(t, path)
		assert.True(t, strings.HasPrefix(text, want), name)
		assert.Regexp(t, `(?s)emul.*ibv`, text)
	}
	runCLI(t, "report", other, "-o", other).fails(t, exitUsage, ".html")
	runCLI(t, "report", other, "-o", filepath.Join(dir, "r.svg"), "--chart", "pie").fails(t, exitUsage, "percentiles")
	runCLI(t, "report", other, "-o", filepath.Join(dir, "no", "r.html")).fails(t, exitFailed, "cannot write", "r.html")
}

func TestOnlyACompleteOutputReplacesTheOld(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "r.html")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	runCLI(t, "report", resultFixture, editedResult(t, "]\n}", ""), "-o", path).fails(t, exitFailed, "new.json", "truncated")
	require.Error(t, replaceFile(path, func(w io.Writer) error {
		_, err := io.WriteString(w, "half")
		return errors.Join(err, io.ErrShortWrite)
	}))
	assert.Equal(t, "old", fileText(t, path))

	runCLI(t, "report", resultFixture, "-o", path).ok(t)
	assert.True(t, strings.HasSuffix(fileText(t, path), "</html>\n"))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, left, 1)
}

func TestUnconfirmedFiguresPassNoGate(t *testing.T) {
	marked := editedResult(t, `"iterations"`, `"unconfirmed": true, "iterations"`)
	for _, limit := range []string{"bandwidth=-5%", "rate=1/s"} {
		runCLI(t, "compare", resultFixture, marked, "--min", limit).fails(t, exitIncomparable, "at size 64 that figure is unconfirmed")
	}
	runCLI(t, "compare", marked, resultFixture, "--min", "bandwidth=-5%").fails(t, exitIncomparable, "unconfirmed")
	runCLI(t, "compare", marked, resultFixture, "--min", "rate=1/s").ok(t) // the base run plays no part in this limit
	assert.Regexp(t, `bandwidth .*%  unconfirmed\n`, runCLI(t, "compare", resultFixture, marked).ok(t))
}

func TestReportMarksUnconfirmedFigures(t *testing.T) {
	marked := editedResult(t, `"iterations"`, `"unconfirmed": true, "iterations"`)
	for name, want := range map[string]string{"r.html": "unconfirmed</span> 12.21", "r.svg": ", unconfirmed", "r.csv": ",unconfirmed,"} {
		path := filepath.Join(t.TempDir(), name)
		runCLI(t, "report", marked, "-o", path).fails(t, exitOK, "new.json: the rates are unconfirmed")
		assert.Contains(t, fileText(t, path), want)
		runCLI(t, "report", resultFixture, "-o", path).ok(t)
		assert.NotContains(t, fileText(t, path), "unconfirmed")
	}
}

func TestCompareNamesWhatDiffers(t *testing.T) {
	other := editedResult(t, `"poll": true`, `"poll": false, "log": "warn"`)
	assert.Regexp(t, `\Apingpong on emul\ndiffers: poll: true -> false\n +size +figure`, runCLI(t, "compare", resultFixture, other).ok(t))
	gate := []string{"compare", resultFixture, other, "--max", "p99=+1%"}
	runCLI(t, gate...).fails(t, exitIncomparable, "poll is true", "--allow poll")
	runCLI(t, append(gate, "--allow", "qps")...).fails(t, exitIncomparable, "poll")
	assert.Contains(t, runCLI(t, append(gate, "--allow", "qps,poll")...).ok(t), "ok [+1%]")
	runCLI(t, "compare", resultFixture, editedResult(t, `"poll": true`, `"poll": true, "log": "warn"`), "--max", "p99=+1%").ok(t)
	assert.Contains(t, runCLI(t, "compare", resultFixture, editedResult(t, `"poll": true`, `"poll": "\u001b"`)).ok(t), `true -> \x1b`)
}

func TestCompareTakesRepeats(t *testing.T) {
	repeats := func(p99s ...string) string {
		var more string
		for _, p99 := range p99s {
			more += strings.Replace(fileText(t, resultFixture), `"p99": 10`, `"p99": `+p99, 1)
		}
		return editedResult(t, "", more)
	}
	out := runCLI(t, "compare", repeats("9", "9.5", "10.5", "11"), repeats("19", "20", "21", "22", "23", "24")).ok(t)
	assert.Regexp(t, `p99 +10.00 +±10% +21.00 +±\d+% +us +\+110.0%  beyond noise \(p=0.0\d\d n=5\+7\)`, out)
	assert.Regexp(t, `p50 .* within noise`, out)

	mixed := editedResult(t, "", strings.Replace(fileText(t, resultFixture), `"poll": true`, `"poll": false`, 1))
	runCLI(t, "compare", resultFixture, mixed).fails(t, exitIncomparable, "new.json: its runs are not one sweep", "poll (false and true)")
}

func TestCompareJSON(t *testing.T) {
	slower := editedResult(t, `"p99": 10`, `"p99": 12`)
	out := runCLI(t, "compare", resultFixture, slower, "--json", "--max", "p99@64=+10%")
	out.fails(t, exitRegression)
	var got struct {
		Status, Error string
		Changes       []json.RawMessage
	}
	require.NoError(t, json.Unmarshal([]byte(out.stdout), &got))
	assert.Equal(t, "regression", got.Status)
	assert.JSONEq(t, `{"size": 64, "figure": "p99", "unit": "us", "base": 10, "new": 12, "limits": ["+10%"], "broken": true}`, string(got.Changes[3]))

	for want, args := range map[string][]string{"ok": {slower}, "failed": {"missing.json"}, "incomparable": {slower, "--max", "p99@4K=1s"}} {
		got.Error = ""
		require.NoError(t, json.Unmarshal([]byte(runCLI(t, append([]string{"compare", "--json", resultFixture}, args...)...).stdout), &got))
		assert.Equal(t, want, got.Status)
		assert.Equal(t, want == "ok", got.Error == "")
	}
	runCLI(t, "compare", resultFixture, slower, "--max", "p99@big=1s").fails(t, exitUsage, "the size after @")
}

func TestPerftestsResultsAreLabeled(t *testing.T) {
	const table = "../../bench/testdata/perftest_table.txt"
	assert.Regexp(t, `(?s)\Aperftest's write_bw\n.*65536 +bandwidth +11444.09 +11444.09`, runCLI(t, "compare", table, table).ok(t))
	for name, want := range map[string]string{"r.html": "perftest&#39;s write_bw", "r.svg": "perftest&#39;s write_bw", "r.csv": "write_bw,perftest,65536"} {
		path := filepath.Join(t.TempDir(), name)
		runCLI(t, "report", table, "-o", path).ok(t)
		assert.Contains(t, fileText(t, path), want)
	}
}
