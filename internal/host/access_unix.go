//go:build unix

package host

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// denied asks the kernel, which also knows of ACLs and a container's device rules.
func denied(path string) bool {
	return errors.Is(unix.Access(path, unix.R_OK|unix.W_OK), fs.ErrPermission)
}
