package interop

import (
	"testing"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/verbstest"
)

func TestContract(t *testing.T) {
	run := func(t *testing.T, client, server stack) {
		backend := func(s stack) verbstest.Backend {
			b := verbstest.Backend{Open: func() (verbs.Provider, error) { return iwarp.Open(s.cfg) }}
			if !s.emulated() {
				b.Driver = realDevice(t).driver
			}
			return b
		}
		verbstest.Run(t, verbstest.Config{
			Client: backend(client), Server: backend(server), Host: deviceAddr(t), Timeout: patience / 3,
		})
	}
	eachPair(t, run)
	t.Run("emul-emul", func(t *testing.T) { run(t, onEmulator, onEmulator) })
}
