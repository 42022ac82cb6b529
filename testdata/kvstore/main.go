// Command kvstore is a key-value store whose clients fetch values by RDMA Read.
// It runs on the emulator, and on real devices when built with -tags ibverbs.
//
//	kvstore serve HOST:PORT
//	kvstore put HOST:PORT KEY VALUE
//	kvstore get HOST:PORT KEY
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal("kvstore: ", err)
	}
}

func run(args []string) error {
	if len(args) == 0 || len(args) != map[string]int{"serve": 2, "get": 3, "put": 4}[args[0]] {
		return errors.New("usage: kvstore serve HOST:PORT | put HOST:PORT KEY VALUE | get HOST:PORT KEY")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	rdma, err := iwarp.Open(iwarp.Config{})
	if err != nil {
		return err
	}
	defer rdma.Close()

	if args[0] == "serve" {
		ln, err := rdma.Listen(args[1], verbs.ListenConfig{})
		if err != nil {
			return err
		}
		log.Printf("serving on %v with the %s backend", ln.Addr(), rdma.Name())
		NewStore(16<<20).Serve(ctx, ln)
		return nil
	}

	client, err := Dial(ctx, rdma, args[1])
	if err != nil {
		return err
	}
	defer client.Close()
	if args[0] == "put" {
		return client.Put(ctx, args[2], []byte(args[3]))
	}
	value, err := client.Get(ctx, args[2])
	if err == nil {
		fmt.Printf("%s\n", value)
	}
	return err
}
