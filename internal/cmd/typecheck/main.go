// Command typecheck type-checks the module in the current folder, tests
// included, for each OS/ARCH that it is given. It compiles nothing, so with a
// cold build cache it takes seconds where go vet takes a minute a platform.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	c := newChecker(".")
	status := 0
	for _, target := range os.Args[1:] {
		if err := c.check(target); err != nil {
			fmt.Fprintf(os.Stderr, "%s:\n%v\n", target, err)
			status = 1
		} else {
			fmt.Println("type-checks:", target)
		}
	}
	os.Exit(status)
}

// listed is a package as "go list" gives it.
type listed struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	DepOnly         bool
}

type checker struct {
	dir    string
	fset   *token.FileSet
	parsed map[string]*ast.File // platforms share most files
}

func newChecker(dir string) *checker {
	return &checker{dir: dir, fset: token.NewFileSet(), parsed: map[string]*ast.File{}}
}

func (c *checker) check(target string) error {
	goos, goarch, _ := strings.Cut(target, "/")
	sizes := types.SizesFor("gc", goarch)
	if sizes == nil {
		return errors.New("want OS/ARCH, such as linux/arm64")
	}
	list := exec.Command("go", "list", "-deps", "-test", "-json=ImportPath,Dir,GoFiles,ImportMap,DepOnly", "./...")
	list.Dir, list.Env, list.Stderr = c.dir, append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0"), os.Stderr
	out, err := list.Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	done := map[string]*types.Package{"unsafe": types.Unsafe}
	// Each package comes after those that it imports.
	for d := json.NewDecoder(bytes.NewReader(out)); d.More(); {
		var p listed
		if err := d.Decode(&p); err != nil {
			return err
		}
		if done[p.ImportPath] != nil || strings.HasSuffix(p.ImportPath, ".test") {
			continue
		}
		if done[p.ImportPath], err = c.checkPackage(&p, sizes, done); err != nil {
			return err
		}
	}
	return nil
}

type importer func(path string) *types.Package

func (f importer) Import(path string) (*types.Package, error) { return f(path), nil }

func (c *checker) checkPackage(p *listed, sizes types.Sizes, done map[string]*types.Package) (_ *types.Package, err error) {
	var files []*ast.File
	for _, name := range p.GoFiles {
		name = filepath.Join(p.Dir, name)
		if c.parsed[name] == nil {
			file, err := parser.ParseFile(c.fset, name, nil, parser.SkipObjectResolution)
			if err != nil {
				return nil, err
			}
			c.parsed[name] = file
		}
		files = append(files, c.parsed[name])
	}
	cfg := types.Config{
		Sizes:            sizes,
		IgnoreFuncBodies: p.DepOnly,
		Importer:         importer(func(path string) *types.Package { return done[cmp.Or(p.ImportMap[path], path)] }),
		Error:            func(e error) { err = errors.Join(err, e) },
	}
	path, _, _ := strings.Cut(p.ImportPath, " ")
	pkg, _ := cfg.Check(path, c.fset, files, nil) // Error has had them all
	return pkg, err
}
