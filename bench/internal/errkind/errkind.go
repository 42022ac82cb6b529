// Package errkind classifies the errors that all the engines return.
package errkind

import (
	"errors"

	"github.com/goiwarp/iwarp/verbs"
)

type invalid struct{ error }

func (invalid) Unwrap() error { return verbs.ErrInvalid }

// Invalid gives an error that reads as err does, and matches [verbs.ErrInvalid].
func Invalid(err error) error { return invalid{err} }

// PeerGone reports whether err says only that the connection has ended.
func PeerGone(err error) bool {
	return errors.Is(err, verbs.ErrDisconnected) || errors.Is(err, verbs.ErrConnectionLost)
}
