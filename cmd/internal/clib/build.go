//go:build linux

package clib

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// runtimeSettings keep Go from preempting with SIGURG, which would interrupt the
// program's system calls, and from objecting to the small integers that C
// programs keep in pointers.
const runtimeSettings = "asyncpreemptoff=1,invalidptr=0"

// BuildOnce builds the library into CacheDir, unless another process has just done
// so: a server and its client often start together.
func BuildOnce(ctx context.Context, log io.Writer) (string, error) {
	dir, err := CacheDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	_ = unix.Flock(int(lock.Fd()), unix.LOCK_EX) // without it both build, which is only slower
	if path, err := Find(dir); err == nil {
		return path, nil
	}
	fmt.Fprintf(log, "iwarp: building the C library in %s, which is needed only once\n", dir)
	return Build(ctx, dir, "", log)
}

// Build builds the library into dir, and returns the absolute path of the file to
// preload. It honors CC and CFLAGS. arch is the GOARCH that CC compiles for, or empty
// for this command's. What the tools print goes to log.
func Build(ctx context.Context, dir, arch string, log io.Writer) (string, error) {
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
		cmd.Env = append(os.Environ(), "CGO_ENABLED=1", "GOWORK=off", "GOOS=linux", "GOARCH="+cmp.Or(arch, runtime.GOARCH),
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
		if name == "cmd/libiwarp/build.h" {
			data = fmt.Appendf(nil, "#define IWARP_BUILD %q\n", Version())
		}
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		return os.WriteFile(path, data, 0o666)
	})
	return front, err
}
