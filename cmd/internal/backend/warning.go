package backend

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"

	"github.com/goiwarp/iwarp/mpa"
)

// nonIWARPWarning returns a hook that tells of the first client that does not speak
// iWARP, which a server would drop in silence.
func nonIWARPWarning(w io.Writer) func(netip.AddrPort, error) {
	var once sync.Once
	return func(remote netip.AddrPort, err error) {
		if errors.Is(err, mpa.ErrFrame) {
			once.Do(func() {
				fmt.Fprintf(w, "iwarp: dropped a client at %v that does not speak iWARP; if it is perftest, give it -R (%v)\n", remote, err)
			})
		}
	}
}
