package backend

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/internal/emulopt"
	"github.com/goiwarp/iwarp/verbs"
)

func TestMain(m *testing.M) {
	for _, opt := range slices.Concat(own, emulopt.Table) {
		os.Unsetenv(emulopt.Variable(opt.Name))
	}
	os.Setenv("IWARP_BACKEND", "emul")
	goleak.VerifyTestMain(m)
}

func parse(t *testing.T, args ...string) *Options {
	o := &Options{Stderr: io.Discard}
	fs := pflag.NewFlagSet("test", pflag.ContinueOnError)
	o.AddFlags(fs)
	require.NoError(t, fs.Parse(args))
	return o
}

// exchange sends one message between two ends on p, and gives what they agreed.
func exchange(t *testing.T, p verbs.Provider, msg string) (verbs.ConnInfo, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ln, err := p.Listen("127.0.0.1:0", verbs.ListenConfig{})
	require.NoError(t, err)
	defer ln.Close()
	accepted := make(chan *verbs.Conn, 1)
	go func() {
		server, err := verbs.Accept(ctx, ln, verbs.ConnConfig{})
		assert.NoError(t, err)
		accepted <- server
	}()
	client, err := verbs.Dial(ctx, p, ln.Addr().String(), verbs.ConnConfig{})
	require.NoError(t, err)
	defer client.Close()
	server := <-accepted
	defer server.Close()
	if err = client.Send(ctx, []byte(msg)); err == nil {
		_, err = server.Recv(ctx)
	}
	return client.Endpoint.Info(), err
}

func TestFlagsOverrideVariablesWhichOverrideBase(t *testing.T) {
	t.Setenv("IWARP_MSS", "1000")
	t.Setenv("IWARP_MARKERS", "1")
	t.Setenv("IWARP_NO_CRC", "1")
	t.Setenv("IWARP_MPA_REVISION", "1")
	o := parse(t, "--mss=1K", "--markers=false", "--crc", "on")
	o.Base.Revision, o.Base.RecvWait = 2, time.Second
	assert.Equal(t, map[string]string{"mss": "1024", "crc": "on", "mpa-revision": "1", "recv-wait": "1s"}, o.Settings())
	assert.Equal(t, []string{"--crc", "--markers", "--mss", "IWARP_MPA_REVISION"}, o.Given())

	p, err := o.Open()
	require.NoError(t, err)
	info, err := exchange(t, p, "hello")
	require.NoError(t, err)
	assert.Equal(t, verbs.MPAInfo{Revision: 1, CRC: true}, info.MPA)
	assert.NoError(t, p.Close())
}

func TestEnvironCarriesTheFlagsToAChild(t *testing.T) {
	t.Setenv("IWARP_NO_CRC", "1")
	o := parse(t, "--crc=on", "--strict", "--profile=e810", "--fault=delay:1ms", "--fault=cut:1-9", "--fault-seed=7")
	want := map[string]string{
		"crc": "on", "strict": "true", "profile": "e810", "rtr": "write,read", "fault": "delay:1ms,cut:1-9", "fault-seed": "7",
	}
	assert.Equal(t, want, o.Settings())
	for _, v := range o.Environ() {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
	child := new(Options)
	require.NoError(t, child.Check())
	assert.Equal(t, want, child.Settings())
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	for args, want := range map[string]string{
		"--backend rxe":                         `--backend="rxe": want emul or ibv`,
		"--backend ibv --no-crc --pcap f":       "--no-crc, --pcap: only for the emulator",
		"--crc on --no-crc":                     `--crc="on": contradicts --no-crc`,
		"--mss 7":                               `--mss="7": want a number from 136 to 65535`,
		"--strict=very":                         `--strict="very"`,
		"--profile t7":                          "want one of siw, t6, e810, roce, portable",
		"--fault snap":                          `no fault "snap"`,
		"--fault-seed x":                        `--fault-seed="x"`,
		"--pcap " + filepath.Join("no", "such"): "--pcap=",
	} {
		_, err := parse(t, strings.Fields(args)...).Open()
		assert.ErrorContains(t, err, want)
	}
	for _, opt := range slices.Concat(own[1:], emulopt.Table) {
		assert.ErrorContains(t, parse(t, "--backend=ibv", "--"+opt.Name+"=1").Check(), "--"+opt.Name+": only for the emulator")
	}
	t.Setenv("IWARP_STRICT", "1")
	assert.ErrorContains(t, parse(t, "--backend=ibv").Check(), "IWARP_STRICT: only for the emulator")
}

func TestStrictReportsAndFailsClose(t *testing.T) {
	var stderr bytes.Buffer
	o := parse(t, "--strict", "--log=info")
	o.Stderr = &stderr
	p, err := o.Open()
	require.NoError(t, err)
	_, err = exchange(t, p, "hello")
	require.NoError(t, err)
	_, err = p.Listen("127.0.0.1:0", verbs.ListenConfig{})
	require.NoError(t, err)
	assert.EqualError(t, p.Close(), "strict mode made 1 report(s)")
	assert.Regexp(t, `strict: left open: this listener .*backend_test.go:\d+`, stderr.String())
	assert.Contains(t, stderr.String(), "level=INFO")
}

func TestFaultFlagInjects(t *testing.T) {
	p, err := parse(t, "--fault=post:1").Open()
	require.NoError(t, err)
	_, err = exchange(t, p, "hello")
	assert.ErrorIs(t, err, emultest.ErrInjected)
	assert.NoError(t, p.Close())
}

func TestFaultThatNeverFiresFailsTheRun(t *testing.T) {
	o := parse(t, "--fault=post:1", "--fault=cut:1000")
	hit, err := o.Open()
	require.NoError(t, err)
	idle, err := o.Open()
	require.NoError(t, err)
	_, err = exchange(t, hit, "hello")
	require.ErrorIs(t, err, emultest.ErrInjected)
	require.NoError(t, hit.Close())
	assert.ErrorContains(t, idle.Close(), "the faults [cut:1000] could happen")
}

func TestPcapHoldsTheTrafficOfEveryProvider(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.pcapng")
	require.NoError(t, os.WriteFile(path, []byte("stale"), 0o666))
	o := parse(t, "--pcap", path)
	open := func(msg string) verbs.Provider {
		p, err := o.Open()
		require.NoError(t, err)
		_, err = exchange(t, p, msg)
		require.NoError(t, err)
		return p
	}
	first, second := open("the first"), open("the second")
	require.NoError(t, first.Close())
	require.NoError(t, second.Close())
	require.NoError(t, open("the third").Close())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, bytes.HasPrefix(file, []byte("\n\r\r\n")))
	for _, msg := range []string{"the first", "the second", "the third"} {
		assert.Equal(t, 1, bytes.Count(file, []byte(msg)), msg)
	}
}

func TestDocsListEveryOption(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/options.md")
	require.NoError(t, err)
	var want []string
	for _, opt := range slices.Concat(own, emulopt.Table) {
		usage := strings.TrimSpace("--" + opt.Name + " " + strings.ReplaceAll(opt.Arg, "|", `\|`))
		want = append(want, fmt.Sprintf("| `%s` | `%s` | %s |", usage, emulopt.Variable(opt.Name), opt.Help))
	}
	got := regexp.MustCompile("(?m)^\\| `--.*\\|").FindAllString(string(doc), -1)
	assert.ElementsMatch(t, want, got)
}

func TestFaultsOfTheFabrics(t *testing.T) {
	for _, spec := range []string{"lose:3", "rnr:1:10ms"} {
		require.ErrorContains(t, parse(t, "--fault", spec).Check(), "--fabric roce")
		require.NoError(t, parse(t, "--fault", spec, "--fabric", "ib").Check())
		require.NoError(t, parse(t, "--fault", spec, "--profile", "roce").Check())
	}
	p, err := parse(t, "--fault", "rnr", "--fabric", "roce").Open()
	require.NoError(t, err)
	_, err = exchange(t, p, "a Conn has credits, and allows no retry")
	require.ErrorContains(t, err, "no receive posted")
	_ = p.Close() // the message is undelivered
}
