package bench

import (
	"errors"

	"github.com/goiwarp/iwarp/verbs"
)

// A settingError matches verbs.ErrInvalid, and reads as its own sentence.
type settingError struct{ error }

func (settingError) Unwrap() error { return verbs.ErrInvalid }

// peerGone reports whether err says only that the connection has ended.
func peerGone(err error) bool {
	return errors.Is(err, verbs.ErrDisconnected) || errors.Is(err, verbs.ErrConnectionLost)
}
