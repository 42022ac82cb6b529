package main

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// replaceFile gives path what write produces. An existing file is replaced only
// by a complete new one.
func replaceFile(path string, write func(io.Writer) error) error {
	mode, target := fs.FileMode(0o666), path
	if old, err := os.Stat(path); err == nil {
		if !old.Mode().IsRegular() { // such as /dev/stdout, which must not be renamed over
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			if err != nil {
				return cannotWrite(path, err)
			}
			return fillFile(path, file, write, func() error { return nil })
		}
		mode = old.Mode().Perm()
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			target = resolved
		}
	}
	temp, err := os.OpenFile(filepath.Join(filepath.Dir(target), ".iwarp-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return cannotWrite(path, err)
	}
	defer os.Remove(temp.Name())
	if err := fillFile(path, temp, write, temp.Sync); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), target); err != nil {
		return cannotWrite(path, err)
	}
	return nil
}

// fillFile writes, syncs and closes the file that stands for path.
func fillFile(path string, file *os.File, write func(io.Writer) error, sync func() error) error {
	buffered := bufio.NewWriter(file)
	err := write(buffered)
	// The buffer remembers a failure of the file, which tells it from one of write's own.
	if failed := cmp.Or(buffered.Flush(), sync(), file.Close()); failed != nil {
		return cannotWrite(path, failed)
	}
	return err
}

// checkFolderOf finds a mistyped path before the work whose result goes there.
func checkFolderOf(path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return cannotWrite(path, err)
	}
	return nil
}

// cannotWrite names path in place of the folder or temporary file in err, which
// would only confuse.
func cannotWrite(path string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return fmt.Errorf("cannot write %s: %w", printable(path), err)
}
