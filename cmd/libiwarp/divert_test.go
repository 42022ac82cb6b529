//go:build libiwarp && linux

package main

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/cmd/internal/clib"
)

// functions gives the functions that a library exports, in their default versions.
func functions(t *testing.T, path string) (defined []elf.Symbol) {
	file, err := elf.Open(path)
	require.NoError(t, err)
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	require.NoError(t, err)
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF && elf.ST_TYPE(s.Info) == elf.STT_FUNC && !s.VersionIndex.IsHidden() {
			defined = append(defined, s)
		}
	}
	require.Greater(t, len(defined), 50)
	return defined
}

var (
	rdmaCall      = regexp.MustCompile(`^(_?ibv|rdma)_`)
	takesNoObject = regexp.MustCompile(`_str$|^ibv_rate_to|^ibv_copy_|fork_range$|sysfs|^ibv_cmd_|^ibv_dmabuf_heap_`)
)

// A call that fails here is refused all the same, but with a guess at its result.
// Add it to front/unsupported.c.
func TestEveryCallIsOurs(t *testing.T) {
	ours, lookup := functions(t, front), compile(t, "lookup", "lookup.c", "-ldl")
	onEachRDMACore(t, func(t *testing.T, core rdmaCore) {
		for _, library := range []string{core.verbs, core.cm} {
			var names []string
			var want strings.Builder
			for _, s := range functions(t, library) {
				home := filepath.Base(library)
				if rdmaCall.MatchString(s.Name) && !takesNoObject.MatchString(s.Name) {
					home = clib.Front
					assert.True(t, slices.ContainsFunc(ours, func(o elf.Symbol) bool { return o.Name == s.Name }), "%s is not exported", s.Name)
				}
				names = append(names, s.Name+"@"+s.Version)
				want.WriteString(s.Name + " " + home + " " + home + "\n")
			}
			found, _ := succeeds(t, preloaded(append([]string{lookup, library}, names...)...)...)
			assert.Equal(t, want.String(), found, "where dlsym and dlvsym lead")
		}
	})
}

func TestProgramThatLoadsTheLibraries(t *testing.T) {
	loader := compile(t, "loader", "loader.c", "-ldl")
	onEachRDMACore(t, func(t *testing.T, core rdmaCore) {
		stdout, stderr := succeeds(t, preloaded(loader, core.verbs, core.cm)...)
		assert.Equal(t, "emul0\n", stdout)
		assert.Empty(t, stderr)
	})
}

func TestFutureCallsAreRefusedByName(t *testing.T) {
	var want string
	for _, call := range strings.Fields(`ibv_create_lane ibv_qp_to_lane ibv_modify_lane _ibv_query_lanes
		ibv_export_lane_fd ibv_get_lane_event rdma_create_lane`) {
		want += "iwarp: " + call + " is not supported\n"
	}
	host := compile(t, "host", "host.c", "-ldl")
	for _, hash := range []string{"gnu", "sysv"} {
		const name = "libibverbs-future.so"
		future := compile(t, name, "future.c", "-shared", "-fPIC", "-Wl,--default-symver,-soname="+name+",--hash-style="+hash)
		user := func(flags ...string) string {
			return compile(t, "user", "future_user.c", append(flags, future, "-libverbs", "-Wl,-rpath,"+filepath.Dir(future))...)
		}
		plugin := user("-shared", "-fPIC")
		for how, args := range map[string][]string{
			"bound lazily":   {user("-Wl,-z,lazy")},
			"bound at once":  {user("-fno-plt", "-Wl,-z,now,-z,relro")},
			"fixed position": {user("-fno-pie", "-no-pie")},
			"plugin":         {host, plugin},
			"deep plugin":    {host, plugin, "deep"},
		} {
			t.Run(hash+"/"+how, func(t *testing.T) {
				require.ErrorContains(t, command(t, args...).Run(), "aborted", "without the emulator")
				_, stderr := succeeds(t, preloaded(args...)...)
				assert.Equal(t, want, stderr)
			})
		}
	}
}

func TestCallsOfNewerHeaders(t *testing.T) {
	onEachRDMACore(t, func(t *testing.T, core rdmaCore) {
		flags := append(core.flags, "-fPIC", core.verbs, core.cm, "-pthread")
		if !slices.ContainsFunc(functions(t, core.verbs), func(s elf.Symbol) bool { return s.Name == "ibv_reg_mr_ex" }) {
			flags = append(flags, "-DOLD_HEADER")
		}
		_, stderr := succeeds(t, preloaded(compile(t, "newer", "newer.c", flags...))...)
		assert.Regexp(t, `^iwarp: ibv_reg_mr_ex with a dma-buf.* is not supported\n$`, stderr)
	})
}

// The tables are made writable only for a moment.
func TestLibrariesKeepTheirProtection(t *testing.T) {
	rights := func(env ...string) (modes []string) {
		maps, _ := succeeds(t, append(env, "cat", "/proc/self/maps")...)
		for line := range strings.Lines(maps) {
			if strings.Contains(line, "librdmacm") {
				modes = append(modes, strings.Fields(line)[1])
			}
		}
		require.NotEmpty(t, modes)
		return slices.Compact(modes)
	}
	assert.Equal(t, rights("LD_PRELOAD=librdmacm.so.1"), rights("LD_PRELOAD=librdmacm.so.1"+string(os.PathListSeparator)+front))
}
