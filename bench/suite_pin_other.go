//go:build !linux && !windows

package bench

import (
	"errors"
	"fmt"
	"runtime"
)

func pinThread([]int) (restore func(), err error) {
	return nil, fmt.Errorf("%w on %s", errors.ErrUnsupported, runtime.GOOS)
}
