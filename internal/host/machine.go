// Package host finds a machine's RDMA devices, and what keeps them from
// working. It only reads files, so it needs no cgo and works as well on a copy
// of another machine's /sys, /dev and /etc.
package host

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"
)

// A Machine is this host, or a copy of some host's files.
type Machine struct {
	files fs.FS
	live  bool
	// denied reports whether this user may not both read and write a file.
	denied func(name string) bool
}

// Local returns this host.
func Local() *Machine { return at("/", true) }

// Copy returns the machine whose /sys, /dev and /etc are in a folder.
func Copy(root string) (*Machine, error) {
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", root)
	}
	return at(root, false), nil
}

func at(root string, live bool) *Machine {
	return &Machine{os.DirFS(root), live, func(name string) bool { return denied(filepath.Join(root, name)) }}
}

// text returns a file's contents, or nothing: sysfs has many attributes that
// only some drivers can read. A copy may hold anything, so only regular files
// are opened, and what could steer a terminal is replaced.
func (m *Machine) text(name string) string {
	const maxSize = 1 << 20
	if info, err := fs.Stat(m.files, name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := m.files.Open(name)
	if err != nil {
		return ""
	}
	defer f.Close()
	b, _ := io.ReadAll(io.LimitReader(f, maxSize))
	return strings.Map(func(r rune) rune {
		if r == '\r' {
			return -1
		}
		if r != '\n' && r != '\t' && !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, string(b))
}

// value returns a file's first line.
func (m *Machine) value(name string) string {
	line, _, _ := strings.Cut(m.text(name), "\n")
	return strings.TrimSpace(line)
}

// number returns a file's decimal or 0x value, or 0.
func (m *Machine) number(name string) int { return atoi(m.value(name)) }

// optionalNumber is number where 0 is a value, so it returns nil for none.
func (m *Machine) optionalNumber(name string) *int {
	n, err := strconv.ParseInt(m.value(name), 0, 32)
	if err != nil {
		return nil
	}
	return new(int(n))
}

func atoi(s string) int {
	n, _ := strconv.ParseInt(s, 0, 32)
	return int(n)
}

// lines returns the lines of a configuration file, without comments.
func (m *Machine) lines(name string) (lines []string) {
	for line := range strings.Lines(m.text(name)) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimRight(line, " \t\n"); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func (m *Machine) exists(name string) bool {
	_, err := fs.Stat(m.files, name)
	return err == nil
}

// notCopied reports whether this is a copy that lacks a folder which every machine has.
func (m *Machine) notCopied(dir string) bool { return !m.live && !m.exists(dir) }

func unprintable(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

// list returns the names in a folder, sorted.
func (m *Machine) list(dir string) (names []string) {
	entries, _ := fs.ReadDir(m.files, dir)
	for _, entry := range entries {
		if !unprintable(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (m *Machine) glob(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(m.files, pattern)
		for _, name := range matches {
			if !unprintable(name) {
				names = append(names, name)
			}
		}
	}
	return names
}
