package emultest_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

// bubble runs a subtest on a fake clock, where a hang is a deadlock that fails at once.
func bubble(t *testing.T, name string, f func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// guard gives a context whose deadline only stops a hang.
func guard(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func post(t *testing.T, qp verbs.QP, wr verbs.SendWR) (site string) {
	t.Helper()
	_, err := qp.PostSend([]verbs.SendWR{wr})
	site = above()
	require.NoError(t, err)
	return site
}

// above gives the place of the line above its call.
func above() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line-1)
}

func wait(t *testing.T, cq verbs.CQ) verbs.Completion {
	t.Helper()
	var wc [1]verbs.Completion
	_, err := cq.Wait(guard(t), wc[:])
	require.NoError(t, err)
	return wc[0]
}

func sgl(mr verbs.MR) []verbs.SGE { return []verbs.SGE{mr.SGE()} }

// A recorder is a test that notes its failures and is cleaned up on demand.
type recorder struct {
	*testing.T
	cleanups []func()
	failures []string
}

func (r *recorder) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

// failures runs a test to its end, and gives what it failed with.
func failures(t *testing.T, test func(tb emultest.TB)) []string {
	r, done := &recorder{T: t}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, f := range slices.Backward(r.cleanups) {
				f()
			}
		}()
		test(r)
	}()
	<-done
	return r.failures
}
