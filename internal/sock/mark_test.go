package sock

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOpeningCannotPauseBeforeTheMark(t *testing.T) {
	canPause := func() bool {
		if !unmarked.TryLock() {
			return false
		}
		ResumeOpening()
		return true
	}
	var steps []string
	MarkWith(func(uintptr) error {
		assert.False(t, canPause())
		steps = append(steps, "mark")
		return nil
	})
	defer MarkWith(nil)

	next := func(_, _ string, _ syscall.RawConn) error {
		assert.True(t, canPause(), "a slow dial must not hold up a fork")
		steps = append(steps, "next")
		return nil
	}
	ln, err := Marked(next, func(control Control) (net.Listener, error) {
		return (&net.ListenConfig{Control: control}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	})
	require.NoError(t, err)
	require.NoError(t, ln.Close())
	assert.Equal(t, []string{"mark", "next"}, steps)

	_, err = Marked(nil, func(Control) (net.Listener, error) { return nil, errors.New("no socket") })
	require.Error(t, err)
	assert.True(t, canPause())
}
