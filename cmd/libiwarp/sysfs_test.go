//go:build libiwarp && linux

package main

import (
	"bufio"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTreeAgreesWithTheVerbs(t *testing.T) {
	for _, flags := range [][]string{{"-O0"}, {"-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"}} {
		tree := compile(t, "tree", "tree.c", append(flags, "-libverbs")...)
		for setting, want := range map[string]string{
			"IWARP_PROFILE=siw":  "emul0\n",
			"IWARP_FABRIC=roce":  "emul0\n",
			"IWARP_FABRIC=ib":    "emul0\n",
			"IWARP_PROFILE=roce": "emul0\n",
			"IWARP_EMUL_DEVICES=a=127.0.0.1/32,b=127.0.0.2/32": "a\nb\n",
		} {
			stdout, stderr := succeeds(t, preloaded(setting, tree)...)
			assert.Equal(t, want, stdout, setting)
			assert.Empty(t, stderr, setting)
		}
	}
}

func TestToolsShowTheDevice(t *testing.T) {
	t.Run("ibstat", func(t *testing.T) { // which passes over iWARP devices
		t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
		for fabric, want := range map[string]string{
			"roce": `Base lid: 0\n.*Link layer: Ethernet`,
			"ib":   `Base lid: 1\n.*SM lid: 1\n.*Link layer: InfiniBand`,
		} {
			out, _ := succeeds(t, preloaded("IWARP_FABRIC="+fabric, "ibstat")...)
			assert.Regexp(t, `(?s)^CA 'emul0'.*Node GUID: 0x020000fffe000001.*State: Active.*LinkUp.*Rate: 100\n.*`+want+`\n$`, out)
		}
	})
	for _, fabric := range []string{"iwarp", "roce", "ib"} {
		t.Run("ibv_asyncwatch/"+fabric, func(t *testing.T) {
			cmd := command(t, preloaded("IWARP_FABRIC="+fabric, "ibv_asyncwatch")...)
			out, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			line, _ := bufio.NewReader(out).ReadString('\n')
			assert.Regexp(t, `^emul0: async event FD \d+\n$`, line)
			require.NoError(t, cmd.Process.Kill())
			assert.ErrorContains(t, cmd.Wait(), "killed", "it was still waiting")
		})
	}
	t.Run("shell", func(t *testing.T) {
		const script = `ls -l /dev/infiniband >/dev/null && ls /sys/class/infiniband && cat /sys/class/infiniband/*/ports/1/state &&
			cd /sys/class/infiniband/emul0 && cat node_type`
		stdout, stderr := succeeds(t, preloaded("sh", "-c", script)...)
		assert.Equal(t, "emul0\n4: ACTIVE\n4: RNIC\n", stdout)
		assert.Empty(t, stderr)
	})
}

func TestTreeThatCannotBeWrittenSaysWhy(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	out, err := command(t, preloaded("TMPDIR="+absent, "ls", "/sys/class/infiniband")...).CombinedOutput()
	require.Error(t, err)
	assert.Regexp(t, `^iwarp: showing the devices in /sys and /dev: .*absent.*TMPDIR`, string(out))
}

func TestFolderThatOthersCanChangeIsRefused(t *testing.T) {
	tmp := t.TempDir()
	dir, err := privateFolder(tmp)
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o777))
	_, err = privateFolder(tmp)
	require.ErrorContains(t, err, "this user's alone")

	require.NoError(t, os.Remove(dir))
	require.NoError(t, os.Symlink(t.TempDir(), dir))
	_, err = privateFolder(tmp)
	assert.ErrorContains(t, err, "this user's alone")
}
