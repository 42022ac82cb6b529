package perftest

import (
	"context"
	"errors"
	"math"
	"time"
)

// A rateLimit says when the messages of one connection may leave. A group leaves
// at the end of its share of time, so the rate measured is never above the limit.
type rateLimit struct {
	began    time.Duration
	interval float64 // nanoseconds for each message; 0 means no limit
	group    int64
	count    int64 // messages in all
}

func (c *Config) rateLimit(size int, count int64, began time.Duration) rateLimit {
	l := rateLimit{began: began, group: int64(max(c.Burst, c.PostList)), count: count}
	if rate := c.MessagesPerSecond + c.BytesPerSecond/float64(size); rate > 0 {
		l.interval = 1e9 * float64(c.QPs) / rate
	}
	return l
}

// due is when the first n messages may all have left.
func (l rateLimit) due(n int64) time.Duration {
	return l.began + time.Duration(min(math.Ceil(float64(n)*l.interval), forever/4))
}

// allowed returns how many messages may have left by now, and when the next may.
func (l rateLimit) allowed(now time.Duration) (n int64, next time.Duration) {
	n = int64(min(float64(now-l.began)/l.interval, forever/4))
	if n >= l.count {
		return l.count, forever
	}
	n -= n % l.group
	return n, l.due(min(n+l.group, l.count))
}

// pollUntil is poll for a sender that has more to post at a time, whatever completes.
func (s *stream) pollUntil(ctx context.Context, sleeps bool, wait time.Duration) error {
	if !sleeps {
		return s.poll(ctx, false)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errTimeUp)
	defer cancel()
	if err := s.poll(ctx, true); !errors.Is(err, errTimeUp) {
		return err
	}
	return nil
}
