//go:build linux

// Package clib builds and finds the C library of cmd/libiwarp.
package clib

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/goiwarp/iwarp"
)

// The library's two files, which must be in one folder.
const (
	Front  = "libiwarp.so"
	Engine = "libiwarp-engine.so"
)

// eachFile visits the source.
func eachFile(visit func(name string, data []byte) error) error {
	source := iwarp.LibrarySource()
	return fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(source, name)
		if err != nil {
			return err
		}
		return visit(name, data)
	})
}

var sourceSum = sync.OnceValue(func() string {
	sum := sha256.New()
	_ = eachFile(func(name string, data []byte) error { // embedded files can always be read
		fmt.Fprintln(sum, name, len(data))
		_, err := sum.Write(data)
		return err
	})
	return fmt.Sprintf("%.6x", sum.Sum(nil))
})

// Version names the source that this command carries. Both files of a library that
// was built from it contain this text.
func Version() string { return "libiwarp-" + sourceSum() }

// CacheDir is where the library goes by default. Its name depends on the source,
// so an updated command never runs an old library.
func CacheDir() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(cache, "iwarp", runtime.GOARCH+"-"+sourceSum()), nil
}

// Find returns the absolute path of the file to preload, which is of this command's
// version. If dir is empty, it looks in the cache, beside this command, and in
// ../lib/iwarp from there.
func Find(dir string) (string, error) {
	dirs := []string{dir}
	if dir == "" {
		dirs = nil
		if cache, err := CacheDir(); err == nil {
			dirs = append(dirs, cache)
		}
		if self, err := os.Executable(); err == nil {
			dirs = append(dirs, filepath.Dir(self), filepath.Join(self, "../../lib/iwarp"))
		}
	}
	missing := fmt.Errorf("%s and %s are not in %s", Front, Engine, strings.Join(dirs, " or "))
	for _, dir := range dirs {
		path := filepath.Join(dir, Front)
		front, errFront := os.ReadFile(path)
		_, errEngine := os.Stat(filepath.Join(dir, Engine)) // the front checks its version
		switch {
		case errFront != nil || errEngine != nil:
		case bytes.Contains(front, []byte(Version())):
			return filepath.Abs(path)
		default:
			missing = fmt.Errorf("%s is from another version of iwarp, and this one needs %s", path, Version())
		}
	}
	return "", missing
}
