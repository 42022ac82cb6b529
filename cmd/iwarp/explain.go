package main

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/goiwarp/iwarp/verbs"
)

// explain puts the likely cause in front of a failure to listen on, or connect
// to, an address.
func explain(err error, address string) error {
	var reject *verbs.RejectError
	switch {
	case errors.As(err, &reject):
		return err
	case errors.Is(err, syscall.ECONNREFUSED):
		// err would only say the same again.
		return fmt.Errorf("nobody is listening on %s; start the server first (%w)", address, syscall.ECONNREFUSED)
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("the port of %s is in use; choose another with -p (%w)", address, err)
	case errors.Is(err, verbs.ErrProtocol):
		return fmt.Errorf("the peer at %s does not speak iWARP as we do (%w)", address, err)
	}
	return err
}
