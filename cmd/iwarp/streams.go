package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// A checkedWriter is every command's stdout. Its first failed write stops the
// command and fails it, so a command need not check what it prints.
type checkedWriter struct {
	w    io.Writer
	stop context.CancelCauseFunc

	mu  sync.Mutex
	err error
}

// A stdoutError is the failure of a checkedWriter.
type stdoutError struct{ error }

func (e stdoutError) Unwrap() error { return e.error }

func (c *checkedWriter) Write(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		if n, err = c.w.Write(p); err != nil {
			c.err = stdoutError{cannotWrite("standard output", err)}
			c.stop(c.err)
		}
	}
	return n, c.err
}

// outcome gives the error of a command that printed to c and returned err. After
// a failed write, err is most likely a consequence.
func (c *checkedWriter) outcome(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return &exitError{exitFailed, c.err}
	}
	return err
}

// stdoutFailure returns the failed write that stopped a command, if one did.
func stdoutFailure(cmd *cobra.Command) error {
	if cause := context.Cause(cmd.Context()); errors.As(cause, new(stdoutError)) {
		return cause
	}
	return nil
}

// An escapingWriter is every command's stderr. Errors and logs quote file names,
// arguments and peers, and none of those may steer the terminal.
type escapingWriter struct{ raw io.Writer }

func (e escapingWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(e.raw, escape(string(p), "\n\t")); err != nil {
		return 0, err
	}
	return len(p), nil
}

// terminal returns the command's stderr, unescaped, if that is a terminal.
func terminal(cmd *cobra.Command) io.Writer {
	stderr, _ := cmd.ErrOrStderr().(escapingWriter)
	if file, ok := stderr.raw.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return nil
}

// printable escapes what a terminal might act on, in one line of text from a peer
// or a file.
func printable(text string) string { return escape(text, "") }

// escape leaves only printable characters and those in keep.
func escape(text, keep string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\ufffd") {
		if strconv.IsPrint(r) || strings.ContainsRune(keep, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
