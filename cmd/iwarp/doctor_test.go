package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/host/hosttest"
)

func TestDoctorWithoutHardware(t *testing.T) {
	out := runCLI(t, "doctor", "--root", hosttest.Root(t, "laptop")).ok(t)
	require.Regexp(t, `(?s)^note +no RDMA device\n +fix: .*modprobe siw.*\nok +the emulator passed.*\n\nHealthy for the emulator`, out)
}

func TestDoctorWarningIsNotFailure(t *testing.T) {
	out := runCLI(t, "doctor", "--root", hosttest.Root(t, "e810")).ok(t)
	require.Regexp(t, `warning +rocep59s0f1 port 1 is in RoCE mode`, out)
	require.Contains(t, out, "Healthy. Warnings: 1.\n")
}

func TestDoctorBroken(t *testing.T) {
	root := hosttest.Root(t, "siw", "-dev/infiniband/rdma_cm")
	text := runCLI(t, "doctor", "--root", root)
	text.fails(t, exitFailed)
	require.Regexp(t, `broken +/dev/infiniband/rdma_cm is missing\n +fix: run "sudo modprobe rdma_ucm"`, text.stdout)
	require.Contains(t, text.stdout, "Not healthy: 1 broken.\n")

	machine := runCLI(t, "doctor", "--root", root, "--json")
	machine.fails(t, exitFailed)
	var got struct {
		Healthy  *bool
		Findings []map[string]string
	}
	require.NoError(t, json.Unmarshal([]byte(machine.stdout), &got))
	require.False(t, *got.Healthy)
	var levels []string
	for _, f := range got.Findings {
		levels = append(levels, f["topic"]+" "+f["level"])
	}
	require.Equal(t, []string{"port ok", "nodes broken", "provider ok", "memlock ok", "emulator ok"}, levels)
}

func TestDoctorSelfTestCanFail(t *testing.T) {
	t.Setenv("IWARP_MSS", "junk")
	out := runCLI(t, "doctor", "--root", hosttest.Root(t, "laptop"))
	out.fails(t, exitFailed)
	require.Regexp(t, `broken +the emulator failed its self-test: .*IWARP_MSS`, out.stdout)
}

func TestDoctorOnACopyOfSysAlone(t *testing.T) {
	out := runCLI(t, "doctor", "--root", hosttest.Root(t, "siw", "-dev", "-etc", "-usr", "-proc")).ok(t)
	require.Regexp(t, `note +the device nodes were not checked`, out)
	require.Regexp(t, `note +the provider libraries were not checked`, out)
}

func TestDoctorKnowsTheFabrics(t *testing.T) {
	for _, machine := range []string{"laptop", "e810"} {
		require.Regexp(t, `fix: .*--fabric roce`, runCLI(t, "doctor", "--root", hosttest.Root(t, machine)).ok(t))
	}
	for flag, name := range map[string]string{"roce": "RoCE", "ib": "InfiniBand"} {
		out := runCLI(t, "doctor", "--root", hosttest.Root(t, "laptop"), "--fabric", flag).ok(t)
		require.Regexp(t, `ok +the emulator passed .* by QP number, as `+name+`\nnote +.*reaches no adapter.*\n +fix: .*--emul-address`, out)
	}
}
