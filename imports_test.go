package iwarp_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/goiwarp/iwarp"

// layers gives the public packages that each may reach, by any path. A package
// that is not listed, such as an internal one, answers to those that import it.
var layers = map[string][]string{
	"mpa":             {},
	"ddp":             {"mpa"},
	"rdmap":           {"ddp", "mpa"},
	"rdmap/dissect":   {"rdmap", "ddp", "mpa"},
	"verbs":           {},
	"verbs/ibv":       {"verbs"},
	"verbs/stream":    {"verbs"},
	"verbs/verbstest": {"verbs"},
	"emul":            {"verbs", "rdmap", "ddp", "mpa"},
	"emul/capture":    {"emul", "verbs", "rdmap", "ddp", "mpa"},
	"emul/emultest":   {"emul", "verbs", "rdmap", "ddp", "mpa"},
	"bench":           {"verbs"},
	"bench/chart":     {"bench", "verbs"},
	".":               {"emul", "verbs/ibv", "verbs", "rdmap", "ddp", "mpa"},
}

// A graph holds each package's imports, for all systems and build tags at once
// and without its tests. This module's packages go by their folders.
type graph map[string][]string

func readGraph(t *testing.T, tree fs.FS) graph {
	g := graph{}
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if d.IsDir() && name != "." && (d.Name() == "testdata" || d.Name()[0] == '.') {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		src, err := fs.ReadFile(tree, name)
		require.NoError(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, src, parser.ImportsOnly)
		require.NoError(t, err)
		imports := g[path.Dir(name)]
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			require.NoError(t, err)
			if imported == module {
				imported = "."
			}
			imports = append(imports, strings.TrimPrefix(imported, module+"/"))
		}
		g[path.Dir(name)] = imports
		return nil
	}))
	return g
}

// reach gives all that pkg imports, directly or through this module's packages.
func (g graph) reach(pkg string) []string {
	found := []string{pkg}
	for i := 0; i < len(found); i++ {
		for _, next := range g[found[i]] {
			if !slices.Contains(found, next) {
				found = append(found, next)
			}
		}
	}
	return found[1:]
}

func under(pkg string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") })
}

func isInternal(pkg string) bool { return slices.Contains(strings.Split(pkg, "/"), "internal") }

func (g graph) violations() (found []string) {
	for _, pkg := range slices.Sorted(maps.Keys(g)) {
		allowed, layered := layers[pkg]
		if !layered {
			if !isInternal(pkg) && !under(pkg, "cmd") && !slices.Contains(strings.Split(pkg, "/"), "examples") {
				found = append(found, pkg+" is public and has no layer")
			}
			continue
		}
		for _, dep := range g.reach(pkg) {
			_, ours := g[dep]
			first, _, _ := strings.Cut(dep, "/")
			foreign := !ours && strings.Contains(first, ".")
			var rule string
			switch {
			case ours && !isInternal(dep) && !slices.Contains(allowed, dep):
				rule = "against the layers"
			case slices.Contains([]string{"mpa", "ddp", "rdmap"}, pkg) &&
				(foreign || under(dep, "net", "time", "sync", "os", "syscall", "context", "C")):
				rule = "but the protocol has no sockets, clocks, locks or third-party code"
			case slices.Contains([]string{".", "verbs", "emul"}, pkg) &&
				(foreign && !under(dep, "golang.org/x/sys", "golang.org/x/net") || dep == "testing"):
				rule = "but a program links nothing beyond x/sys and x/net"
			case dep == "C" && pkg != "verbs/ibv" && pkg != ".":
				rule = "but only the ibv backend uses cgo"
			default:
				continue
			}
			found = append(found, pkg+" reaches "+dep+", "+rule)
		}
	}
	return found
}

func TestImportDirections(t *testing.T) {
	g := readGraph(t, os.DirFS("."))
	assert.Subset(t, g.reach("."), []string{"emul", "verbs/ibv", "rdmap", "ddp", "mpa"}, "the tree was not all read")
	assert.Empty(t, g.violations())
}

func TestImportRulesCatchViolations(t *testing.T) {
	file := func(imported string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("//go:build plan9\npackage p\nimport " + strconv.Quote(imported))}
	}
	assert.Equal(t, []string{
		"bench reaches emul, against the layers",
		"ddp reaches sync/atomic, but the protocol has no sockets, clocks, locks or third-party code",
		"emul reaches github.com/spf13/pflag, but a program links nothing beyond x/sys and x/net",
		"util is public and has no layer",
		"verbs reaches C, but only the ibv backend uses cgo",
	}, readGraph(t, fstest.MapFS{
		"bench/a.go":       file(module + "/internal/x"),
		"internal/x/a.go":  file(module + "/emul"),
		"emul/a.go":        file("github.com/spf13/pflag"),
		"ddp/a.go":         file("sync/atomic"),
		"ddp/a_test.go":    file("os"),
		"util/a.go":        file("fmt"),
		"verbs/a.go":       file("C"),
		"testdata/x/a.go":  file("fmt"),
		"cmd/iwarp/cmd.go": file(module + "/emul"),
	}).violations())
}
