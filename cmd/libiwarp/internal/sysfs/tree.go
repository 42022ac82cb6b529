package sysfs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// A Tree holds files by their paths from its root.
type Tree map[string]File

// A File has text, or is a symbolic link.
type File struct{ Text, Link string }

// Write puts the tree in a folder within parent, and returns that folder. Its name
// depends on the contents, so processes that see the same devices share it, and
// one that is killed leaves nothing more behind.
func (t Tree) Write(parent string) (root string, err error) {
	names := slices.Sorted(maps.Keys(t))
	sum := sha256.New()
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return "", fmt.Errorf("%q is not a path within the tree", name)
		}
		fmt.Fprintf(sum, "%q %q\n", name, t[name])
	}
	root = filepath.Join(parent, fmt.Sprintf("%.8x", sum.Sum(nil)))
	// File by file, since whatever clears old temporary files may have taken some.
	for _, name := range names {
		path := filepath.Join(root, name)
		if _, err := os.Lstat(path); err == nil {
			continue
		}
		if err := t[name].write(path, parent); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	return root, nil
}

// write makes the file appear whole, as another process may be reading the tree.
func (f File) write(path, scratch string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if f.Link != "" {
		return os.Symlink(f.Link, path)
	}
	draft, err := os.CreateTemp(scratch, ".draft")
	if err != nil {
		return err
	}
	_, err = draft.WriteString(f.Text)
	if err = errors.Join(err, draft.Chmod(0o444), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // the first error says more
	}
	return err
}
