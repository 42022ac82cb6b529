//go:build !linux && !windows

package machine

import (
	"errors"
	"fmt"
	"runtime"
)

// PinThread keeps the calling thread on these processors until restore is called.
func PinThread([]int) (restore func(), err error) {
	return nil, fmt.Errorf("%w on %s", errors.ErrUnsupported, runtime.GOOS)
}
