//go:build ibverbs

package ibv_test

import (
	"fmt"
	"log"

	"github.com/goiwarp/iwarp/verbs/ibv"
)

// The output depends on the machine's adapters.
func ExampleOpen() {
	rdma, err := ibv.Open(ibv.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rdma.Close()
	devices, err := rdma.Devices()
	if err != nil {
		log.Fatal(err)
	}
	for _, dev := range devices {
		attr := dev.Attr()
		fmt.Printf("%s port %d: %v, features %v\n", attr.Name, attr.Port, attr.Transport, attr.Features)
	}
}
