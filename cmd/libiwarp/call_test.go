//go:build libiwarp && linux

package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goiwarp/iwarp/internal/check"
	"github.com/goiwarp/iwarp/verbs"
)

func TestErrno(t *testing.T) {
	for err, want := range map[error]syscall.Errno{
		check.Invalid("a size"): syscall.EINVAL,
		unsupported("a flow"):   syscall.EOPNOTSUPP,
		verbs.ErrBusy:           syscall.EBUSY,
		verbs.ErrQueueFull:      syscall.ENOMEM,
		verbs.ErrClosed:         syscall.EINVAL,
		verbs.ErrConnectionLost: syscall.ECONNRESET,
		os.ErrDeadlineExceeded:  syscall.ETIMEDOUT,
		errors.New("another"):   syscall.EIO,
	} {
		assert.Equal(t, want, errno(fmt.Errorf("call: %w", err)), "%v", err)
	}
}

func TestMessagesLoseOurSourceLines(t *testing.T) {
	const line = "github.com/goiwarp/iwarp/cmd/libiwarp/post.go:12"
	for text, want := range map[string]string{
		"changed (Write, ID 0, posted at " + line + ")":       "changed (Write, ID 0)",
		"never closed (created at " + line + ")":              "never closed",
		"the region was closed at " + line + " with a Send":   "the region was closed with a Send",
		"the peer at 127.0.0.1:7471 has gone, at [::1]:18515": "the peer at 127.0.0.1:7471 has gone, at [::1]:18515",
	} {
		assert.Equal(t, want, site.ReplaceAllString(text, ""))
	}
}
