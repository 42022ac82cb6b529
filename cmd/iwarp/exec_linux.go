package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/cmd/internal/clib"
)

// The statuses that a shell gives for a program that it cannot start.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

func (o *execOptions) run(cmd *cobra.Command, args []string) error {
	library, err := o.library(cmd)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), library)
		return err
	}
	env, err := o.environ(library)
	if err != nil {
		return err
	}
	path, err := exec.LookPath(args[0])
	if err == nil {
		err = fmt.Errorf("%s: %w", path, syscall.Exec(path, args, env))
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exitError{exitNotFound, err}
	}
	return &exitError{exitCannotRun, err}
}

// library returns the path of the file to preload.
func (o *execOptions) library(cmd *cobra.Command) (path string, err error) {
	dir := o.libDir
	if o.build {
		if dir == "" {
			if dir, err = clib.CacheDir(); err != nil {
				return "", fmt.Errorf("%w; choose a folder with --libdir", err)
			}
		}
		return clib.Build(cmd.Context(), dir, o.arch, cmd.ErrOrStderr())
	}
	path, missing := clib.Find(dir)
	if missing == nil {
		return path, nil
	}
	if dir != "" {
		return "", fmt.Errorf("%w; build the library with %q", missing, "iwarp exec --build --libdir "+dir)
	}
	if path, err = clib.BuildOnce(cmd.Context(), cmd.ErrOrStderr()); err != nil {
		return "", fmt.Errorf("%w, and the build failed: %w; the release archives for Linux hold the library ready built", missing, err)
	}
	return path, nil
}

// environ gives the program's environment.
func (o *execOptions) environ(library string) ([]string, error) {
	if strings.ContainsAny(library, " :") {
		return nil, fmt.Errorf("LD_PRELOAD cannot name %q, which has a space or a colon; choose another --libdir", library)
	}
	// Ours goes last, because a sanitizer's runtime must be first.
	env := append(os.Environ(), "LD_PRELOAD="+strings.TrimSpace(os.Getenv("LD_PRELOAD")+" "+library))
	for _, setting := range o.backend.Environ() {
		switch name, value, _ := strings.Cut(setting, "="); name {
		case "IWARP_BACKEND": // the library has only one
			continue
		case "IWARP_PCAP": // the program may change its folder
			path, err := filepath.Abs(value)
			if err != nil {
				return nil, err
			}
			setting = name + "=" + path
		}
		env = append(env, setting)
	}
	if o.loopbackOnly {
		env = append(env, "IWARP_LOOPBACK_ONLY=1")
	}
	if o.noLoopback {
		env = append(env, "IWARP_NO_LOOPBACK=1")
	}
	return (&exec.Cmd{Env: env}).Environ(), nil // which keeps the last of each name; getenv takes the first
}
