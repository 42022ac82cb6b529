package verbstest_test

import (
	"testing"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
	"github.com/goiwarp/iwarp/verbs/verbstest"
)

// This test holds the emulator to the contract, with markers in one direction.
func ExampleRun() {
	backend := func(cfg emul.Config) verbstest.Backend {
		return verbstest.Backend{Open: func() (verbs.Provider, error) { return emul.Open(cfg) }}
	}
	test := func(t *testing.T) {
		verbstest.Run(t, verbstest.Config{Client: backend(emul.Config{Markers: true}), Server: backend(emul.Config{})})
	}
	_ = test // name it TestContract, and go test runs it
}
