package emultest_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// openPD opens the emulator, and makes a PD on its device.
func openPD(cfg emul.Config) (verbs.Provider, verbs.PD) {
	rdma, err := emul.Open(cfg)
	if err != nil {
		log.Fatal(err)
	}
	devices, err := rdma.Devices()
	if err != nil {
		log.Fatal(err)
	}
	pd, err := devices[0].AllocPD()
	if err != nil {
		log.Fatal(err)
	}
	return rdma, pd
}

func ExampleApplyProfile() {
	var cfg emul.Config
	if err := emultest.ApplyProfile(&cfg, "e810"); err != nil {
		log.Fatal(err)
	}
	rdma, pd := openPD(cfg)
	defer rdma.Close()
	_, err := pd.CreateSRQ(verbs.SRQConfig{})
	fmt.Println("no SRQs:", errors.Is(err, errors.ErrUnsupported))
	// Output: no SRQs: true
}

func ExampleApplyFaults() {
	var cfg emul.Config
	if err := emultest.ApplyFaults(&cfg, 0, emultest.Fault{Kind: emultest.FailRegister, At: 2}); err != nil {
		log.Fatal(err)
	}
	rdma, pd := openPD(cfg)
	defer rdma.Close()
	for range 3 {
		_, err := pd.Alloc(4096, verbs.LocalWrite)
		fmt.Println(errors.Is(err, emultest.ErrInjected))
	}
	// Output:
	// false
	// true
	// false
}

func ExampleApplyStrict() {
	var cfg emul.Config
	emultest.ApplyStrict(&cfg, func(m *emultest.Misuse) { fmt.Println(m.Kind) })
	rdma, _ := openPD(cfg)
	rdma.Close() // and not the PD before it
	// Output: left open
}
