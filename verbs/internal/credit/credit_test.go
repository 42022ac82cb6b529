package credit

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A stream sizes its reserve of receives by this bound.
func TestUpdatesOnTheirWayAreBounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		window, parts := rapid.Uint64Range(1, 40).Draw(t, "window"), rapid.Uint64Range(1, 5).Draw(t, "parts")
		s, r := Sender{Window: window}, Receiver{Window: window}
		var updates []uint64
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) { s.Sent += rapid.Uint64Range(0, s.Room()).Draw(t, "n") },
			"free": func(t *rapid.T) {
				if r.Freed += rapid.Uint64Range(0, s.Sent-r.Freed).Draw(t, "n"); r.Owes(parts) {
					updates = append(updates, r.Tell())
				}
			},
			"read an update": func(t *rapid.T) {
				if len(updates) > 0 {
					require.True(t, s.Return(updates[0]))
					updates = updates[1:]
				}
			},
			"": func(t *rapid.T) {
				require.LessOrEqual(t, uint64(len(updates)), parts)
				require.True(t, r.Allows(s.Sent))
				require.True(t, s.Room() > 0 || r.Freed < s.Sent || len(updates) > 0, "both sides wait")
				require.False(t, s.Return(s.Sent+1))
			},
		})
	})
}
