//go:build linux

// Package clib builds and finds the C library of cmd/libiwarp.
package clib

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/goiwarp/iwarp"
)

// The library's two files, which must be in one folder.
const (
	Front  = "libiwarp.so"
	Engine = "libiwarp-engine.so"
)

// runtimeSettings keep Go from preempting with SIGURG, which would interrupt the
// program's system calls, and from objecting to the small integers that C
// programs keep in pointers.
const runtimeSettings = "asyncpreemptoff=1,invalidptr=0"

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

// CacheDir is where the library goes by default. Its name depends on the source,
// so an updated command never runs an old library.
func CacheDir() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	err = eachFile(func(name string, data []byte) error {
		fmt.Fprintln(sum, name, len(data))
		_, err := sum.Write(data)
		return err
	})
	return filepath.Join(cache, "iwarp", fmt.Sprintf("%s-%.6x", runtime.GOARCH, sum.Sum(nil))), err
}

// Find returns the absolute path of the file to preload. If dir is empty, it
// looks in the cache, beside this command, and in ../lib/iwarp from there.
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
	for _, dir := range dirs {
		_, errFront := os.Stat(filepath.Join(dir, Front))
		_, errEngine := os.Stat(filepath.Join(dir, Engine))
		if errFront == nil && errEngine == nil {
			return filepath.Abs(filepath.Join(dir, Front))
		}
	}
	return "", fmt.Errorf("%s and %s are not in %s", Front, Engine, strings.Join(dirs, " or "))
}

// Build builds the library into dir, and returns the absolute path of the file to
// preload. It honors CC and CFLAGS. What the tools print goes to log.
func Build(ctx context.Context, dir string, log io.Writer) (string, error) {
	cc := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	for _, tool := range []string{"go", cc[0]} {
		if _, err := exec.LookPath(tool); err != nil {
			return "", fmt.Errorf("building the C library needs Go and a C compiler: %w", err)
		}
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return "", err
	}
	// Within dir, so that a rename can replace files that running programs have mapped.
	work, err := os.MkdirTemp(dir, ".build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	front, err := unpack(work)
	if err != nil {
		return "", err
	}

	cflags := slices.Concat([]string{"-O2", "-g", "-Wall"}, strings.Fields(os.Getenv("CFLAGS")))
	run := func(args ...string) error {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = work, log, log
		cmd.Env = append(os.Environ(), "CGO_ENABLED=1", "GOWORK=off", "GOOS=linux", "GOARCH="+runtime.GOARCH,
			"CC="+strings.Join(cc, " "), "CGO_CFLAGS="+strings.Join(cflags, " "))
		return cmd.Run()
	}
	err = run(slices.Concat(cc, []string{"-Wextra"}, cflags, front, []string{
		"-D_GNU_SOURCE", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic,-z,defs", "-pthread", "-ldl", "-o", Front,
	})...)
	if err != nil {
		return "", fmt.Errorf("compiling %s, which needs the headers of libibverbs-dev and librdmacm-dev: %w", Front, err)
	}
	err = run("go", "build", "-tags=libiwarp", "-buildmode=c-shared", "-trimpath", "-buildvcs=false",
		"-ldflags=-w -X=runtime.godebugDefault="+runtimeSettings, "-o", Engine, "./cmd/libiwarp")
	if err != nil {
		return "", fmt.Errorf("compiling %s: %w", Engine, err)
	}
	for _, name := range []string{Engine, Front} {
		err = errors.Join(err, os.Rename(filepath.Join(work, name), filepath.Join(dir, name)))
	}
	return filepath.Join(dir, Front), err
}

// unpack writes the source to dir, and returns the C files of the front.
func unpack(dir string) (front []string, err error) {
	err = eachFile(func(name string, data []byte) error {
		if filepath.Dir(name) == "cmd/libiwarp/front" && filepath.Ext(name) == ".c" {
			front = append(front, name)
		}
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		return os.WriteFile(path, data, 0o666)
	})
	return front, err
}
