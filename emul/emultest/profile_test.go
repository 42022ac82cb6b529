package emultest_test

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/emul/emultest"
	"github.com/goiwarp/iwarp/verbs"
)

func profiled(t *testing.T, name string) *emultest.Pair {
	cfg := emultest.Config{Profile: name, Lax: true}
	return emultest.NewPair(t, emultest.PairConfig{Client: cfg, Server: cfg})
}

func TestProfilesRefuseWhatTheirDevicesDo(t *testing.T) {
	type traits struct {
		srq, atomics, imm, mw, plainSink, connect57 bool
		mpa                                         verbs.MPAInfo
	}
	hardware := verbs.MPAInfo{Revision: 2, CRC: true, RTR: "read"}
	want := map[string]traits{
		"siw":      {srq: true, plainSink: true, connect57: true, mpa: verbs.MPAInfo{Revision: 2}},
		"t6":       {srq: true, imm: true, connect57: true, mpa: hardware},
		"e810":     {imm: true, mw: true, connect57: true, mpa: hardware},
		"roce":     {srq: true, atomics: true, imm: true, mw: true, plainSink: true},
		"portable": {mpa: hardware},
	}
	for _, name := range emultest.Profiles() {
		bubble(t, name, func(t *testing.T) {
			p := profiled(t, name)
			allowed := func(err, refusal error) bool {
				if err != nil {
					assert.ErrorIs(t, err, refusal)
				}
				return err == nil
			}
			got := traits{mpa: p.Client.Endpoint.Info().MPA}
			_, err := p.Client.PD.CreateSRQ(verbs.SRQConfig{})
			got.srq = allowed(err, errors.ErrUnsupported)
			_, err = p.Client.PD.AllocMW()
			got.mw = allowed(err, errors.ErrUnsupported)

			local, remote := must(p.Client.Alloc(8, verbs.LocalWrite)), must(p.Server.Alloc(8, rw|verbs.RemoteAtomic))
			do := func(op verbs.Opcode, mr verbs.MR) error {
				return p.Client.Do(guard(t), verbs.SendWR{Op: op, SGL: sgl(mr), Remote: remote.Remote()})
			}
			got.atomics = allowed(do(verbs.OpFetchAdd, must(p.Client.Alloc(8, rw))), errors.ErrUnsupported)
			got.imm = allowed(do(verbs.OpWriteImm, local), errors.ErrUnsupported)
			got.plainSink = do(verbs.OpRead, local) == nil

			p = profiled(t, name)
			write := []verbs.SendWR{{Op: verbs.OpWrite, Flags: verbs.Unsignaled, Remote: must(p.Server.Alloc(8, rw)).Remote()}}
			for range p.Client.QP.Config().SendDepth + 1 {
				_, err = p.Client.QP.PostSend(write)
				synctest.Wait()
			}
			assert.ErrorIs(t, err, verbs.ErrQueueFull)

			params := verbs.ConnParams{PrivateData: make([]byte, 57)}
			_, err = verbs.Dial(guard(t), p.ClientProvider, "127.0.0.1:1", verbs.ConnConfig{Params: params, Raw: true})
			got.connect57 = !errors.Is(err, verbs.ErrInvalid)
			assert.Equal(t, want[name], got)
		})
	}
}

func TestProfilesMeetAsTheirDevicesDo(t *testing.T) {
	for _, tc := range []struct {
		client   emultest.Config
		server   string
		connects bool
	}{
		{emultest.Config{Profile: "siw"}, "t6", true},
		{emultest.Config{Profile: "siw"}, "e810", false},
		{emultest.Config{Profile: "e810"}, "t6", true},
		{emultest.Config{Profile: "t6"}, "siw", true},
		{emultest.Config{Emul: emul.Config{Markers: true}}, "t6", true},
		{emultest.Config{Emul: emul.Config{Markers: true}}, "siw", false},
	} {
		failed := failures(t, func(tb emultest.TB) {
			emultest.NewPair(tb, emultest.PairConfig{Client: tc.client, Server: emultest.Config{Profile: tc.server}})
		})
		assert.Equal(t, tc.connects, failed == nil, "%q to %s: %v", tc.client.Profile, tc.server, failed)
	}
}

func TestDocsTableEveryProfile(t *testing.T) {
	doc := string(must(os.ReadFile("../../docs/profiles.md")))
	profiles := []emul.Profile{emul.DefaultProfile()}
	for _, name := range emultest.Profiles() {
		var cfg emul.Config
		require.NoError(t, emultest.ApplyProfile(&cfg, name))
		profiles = append(profiles, *cfg.Profile)
	}
	row := func(label string, cell func(emul.Profile) any) {
		cells := []string{label}
		for _, p := range profiles {
			cells = append(cells, strings.NewReplacer("true", "yes", "false", "no").Replace(fmt.Sprint(cell(p))))
		}
		line := "| " + strings.Join(cells, " | ") + " |"
		assert.True(t, strings.Contains(doc, line), "docs/profiles.md lacks %s", line)
	}
	row("Limit", func(p emul.Profile) any { return p.Name })
	for field := range reflect.TypeFor[verbs.Limits]().Fields() {
		row("`"+field.Name+"`", func(p emul.Profile) any { return reflect.ValueOf(p.Limits).FieldByIndex(field.Index) })
	}
	for f := verbs.Features(1); profiles[0].Features.Has(f); f <<= 1 {
		row("`"+f.String()+"`", func(p emul.Profile) any { return p.Features.Has(f) })
	}
	row("A Read's sink needs `RemoteWrite`", func(p emul.Profile) any { return !p.LaxReadSink })
	row("Resets a peer that offers no RTR", func(p emul.Profile) any { return p.RequireRTR })
	row("Refuses a peer that asks for markers", func(p emul.Profile) any { return p.RefuseMarkers })
}
