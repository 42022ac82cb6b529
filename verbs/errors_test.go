package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goiwarp/iwarp/verbs"
)

func TestRejectErrorCountsPadding(t *testing.T) {
	padded := append([]byte("busy"), make([]byte, 144)...)
	assert.EqualError(t, &verbs.RejectError{Peer: verbs.Peer{PrivateData: padded}},
		`the peer rejected the connection, with private data "busy" and 144 zero bytes`)
}
