package progress

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// takeover is the promise of the docs, and so not derived from the package's constants.
const takeover = 2 * time.Millisecond

func TestAlarmIsNeverMoreThan2msAway(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		g := r.newGroups(1)[0]
		c, random := r.connect(g), rand.New(rand.NewPCG(1, 2))
		for range 200 {
			for range 1 + random.IntN(40) {
				pass(time.Duration(random.IntN(300_000)))
				if random.IntN(4) == 0 {
					c.arrive()
				}
				if spin(g); !c.withDriver() {
					in, on := r.idle.alarm()
					require.True(t, on, "callers have the socket, and no alarm is set")
					require.LessOrEqual(t, in, takeover)
				}
			}
			pass(takeover)
			require.True(t, c.arrive(), "the driver has not taken over")
			_, on := r.idle.alarm()
			require.False(t, on, "an idle engine keeps its alarm")
		}
		c.locked(func() { assert.GreaterOrEqual(t, c.Stats().Takeovers, uint32(200)) })
	})
}

func TestPollingPostponesTheAlarm(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		g := r.newGroups(1)[0]
		c := r.connect(g)
		for start := time.Now(); time.Since(start) < 10*takeover; pass(10 * time.Microsecond) {
			spin(g)
		}
		c.locked(func() { assert.Equal(t, Stats{Claims: 1}, c.Stats()) })
		assert.Zero(t, c.trims.Load())
		pass(takeover)
		assert.EqualValues(t, 1, c.trims.Load(), "a socket that goes idle gives up its buffers")
	})
}

func TestAnyOfManyGroupsReadsTheSocket(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		groups := r.newGroups(5)
		c := r.connect(groups...)
		spin(groups[0])
		for i, g := range groups {
			require.False(t, c.withDriver() || r.polled.has(c), "a socket that is read directly is in a set")
			g.SetReady(false)
			require.False(t, c.arrive())
			g.Poll()
			assert.True(t, g.Ready(), "group %d", i)
		}
	})
}

func TestSleeperOnAnyGroupKeepsTheSocketWithTheDriver(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		groups := r.newGroups(5)
		c := r.connect(groups...)
		for i, sleeper := range groups {
			poller := groups[(i+1)%len(groups)]
			spin(poller)
			require.False(t, c.withDriver())

			sleeper.SetReady(false)
			woken := make(chan error, 1)
			go func() { woken <- sleeper.Wait(t.Context()) }()
			synctest.Wait()
			c.locked(c.Moved) // which draws the poller to the socket
			spin(poller)
			require.Empty(t, woken)
			require.True(t, c.arrive(), "the driver does not have the socket while group %d sleeps", i)
			require.NoError(t, <-woken)
		}
	})
}

func TestFurtherBusySocketsGoIntoThePolledSet(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		groups := r.newGroups(2)
		roomy, busy := groups[0], groups[1]
		for range len(busy.direct) {
			r.connect(busy)
			spin(busy)
		}
		shared := r.connect(roomy, busy)
		spin(roomy)
		require.True(t, r.polled.has(shared))
		for _, g := range groups {
			g.SetReady(false)
			require.False(t, shared.arrive())
			g.Poll()
			assert.True(t, g.Ready())
		}
		assert.EqualValues(t, 1, roomy.claimed())

		pass(takeover)
		assert.True(t, shared.withDriver())
		assert.False(t, r.polled.has(shared))
		assert.Zero(t, roomy.claimed()+busy.claimed())
	})
}

func TestJoinsAreCounted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		g := r.newGroups(1)[0]
		c := r.connect(g, g)
		for _, member := range []bool{true, false} {
			c.locked(func() { c.Leave(g) })
			spin(g)
			assert.Equal(t, member, !c.withDriver())
		}
		assert.Zero(t, g.sockets.Load())
	})
}

func TestHeldPostsLeave(t *testing.T) {
	for name, release := range map[string]func(*fakeConn, *Group){
		"with a poll of any group": func(_ *fakeConn, g *Group) { g.Poll() },
		"before a sleep":           func(_ *fakeConn, g *Group) { g.HandBack() },
		"with a peek":              func(c *fakeConn, _ *Group) { c.locked(c.Peek) },
		"when there are enough":    func(c *fakeConn, _ *Group) { c.locked(func() { c.Post(true) }) },
		"unaided":                  func(*fakeConn, *Group) { pass(takeover) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				groups := r.newGroups(3)
				c := r.connect(groups...)
				for range 10 {
					c.locked(func() { c.Post(false) })
					require.EqualValues(t, 1, c.flushes.Load(), "only the first post is written at once")
				}
				release(c, groups[2])
				assert.EqualValues(t, 2, c.flushes.Load())
			})
		})
	}
}

func TestFirstPostAfterABurst(t *testing.T) {
	for name, tc := range map[string]struct {
		held  int
		full  bool
		pause time.Duration
		holds bool
	}{
		"that was short":    {held: longBurst - 1},
		"that was long":     {held: longBurst, holds: true},
		"that was full":     {held: 1, full: true, holds: true},
		"that was long ago": {held: longBurst, pause: holdWindow},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				g := r.newGroups(1)[0]
				c := r.connect(g)
				for range 1 + tc.held {
					c.locked(func() { c.Post(false) })
				}
				pass(holdWindow) // so only the burst's own write can be recent
				if tc.full {
					c.locked(func() { c.Post(true) })
				}
				g.Poll()
				require.EqualValues(t, 2, c.flushes.Load())
				pass(tc.pause)
				c.locked(func() { c.Post(false) })
				assert.Equal(t, tc.holds, c.flushes.Load() == 2)
				g.Poll()
				assert.EqualValues(t, 3, c.flushes.Load())
			})
		})
	}
}
