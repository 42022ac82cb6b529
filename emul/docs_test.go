package emul_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// contents joins the files, named from the module's root, that match pattern.
func contents(t *testing.T, pattern string) string {
	paths, err := filepath.Glob(filepath.Join("..", pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	var all strings.Builder
	for _, path := range paths {
		b, err := os.ReadFile(path)
		require.NoError(t, err)
		all.Write(b)
	}
	return all.String()
}

func TestDocsNameRealTests(t *testing.T) {
	docs := contents(t, "docs/conformance.md") + contents(t, "docs/limits.md")
	sources := map[string]string{}
	names := regexp.MustCompile("`(?:([\\w/]+)\\.)?((?:Test|Fuzz)\\w+)`").FindAllStringSubmatch(docs, -1)
	require.NotEmpty(t, names)
	for _, m := range names {
		pkg, test := m[1], m[2]
		if sources[pkg] == "" {
			sources[pkg] = contents(t, pkg+"/*_test.go")
		}
		assert.True(t, strings.Contains(sources[pkg], "\nfunc "+test+"("), "there is no %s", m[0])
	}

	suite := contents(t, "verbs/verbstest/*.go")
	names = regexp.MustCompile("`([A-Z]\\w+)/(\\w+)`").FindAllStringSubmatch(docs, -1)
	require.NotEmpty(t, names)
	for _, m := range names {
		table := regexp.MustCompile(`(?is)\n(?:var|func) ` + m[1] + `Tests\b.*?\n}`).FindString(suite)
		assert.True(t, strings.Contains(table, `{"`+m[2]+`",`), "the contract suite has no %s", m[0])
	}
}
