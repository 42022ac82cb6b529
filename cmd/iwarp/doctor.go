package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/internal/host"
)

func init() { register(newDoctorCommand) }

// A diagnosis is what doctor prints.
type diagnosis struct {
	Schema   int            `json:"schema"`
	Healthy  bool           `json:"healthy"`
	Summary  string         `json:"summary"`
	Findings []host.Finding `json:"findings"`
}

func newDoctorCommand() *cobra.Command {
	var flags machineFlags
	cmd := &cobra.Command{
		Use:     "doctor",
		GroupID: groupTools,
		Short:   "Say why RDMA does not work here, and how to fix it",
		Long: `Check the devices, their ports, nodes and libraries, and the settings that keep
them from a peer, and then test the emulator over loopback. Nothing is changed.
The status is 1 if something is broken. A warning, or having no device, is not.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			machine, err := flags.open(cmd)
			if err != nil {
				return err
			}
			cfg, err := flags.emulator(cmd)
			if err != nil {
				return err
			}
			d := diagnose(cmd.Context(), machine, flags.root == "", cfg)
			if err = cmd.Context().Err(); err != nil {
				return err
			}
			if flags.json {
				err = flags.writeJSON(cmd, d)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), d.String())
			}
			if err == nil && !d.Healthy {
				return &exitError{status: exitFailed}
			}
			return err
		},
	}
	flags.addFlags(cmd)
	return cmd
}

func diagnose(ctx context.Context, machine *host.Machine, local bool, cfg iwarp.Config) diagnosis {
	d := diagnosis{Schema: 1, Findings: machine.Diagnose()}
	hasDevices := len(machine.Devices()) > 0
	if local && hasDevices && !slices.Contains(iwarp.Backends(), "ibv") {
		d.Findings = append(d.Findings, host.Finding{Topic: "build", Level: host.Note,
			Message: "this build has only the emulator",
			Fix:     `install libibverbs-dev and librdmacm-dev, and build iwarp with "-tags ibverbs"`})
	}
	d.Findings = append(d.Findings, diagnoseEmulator(ctx, cfg)...)

	count := map[host.Level]int{}
	for _, f := range d.Findings {
		count[f.Level]++
	}
	switch d.Healthy = count[host.Broken] == 0; {
	case !d.Healthy:
		d.Summary = fmt.Sprintf("Not healthy: %d broken.", count[host.Broken])
	case !hasDevices:
		d.Summary = "Healthy for the emulator, which needs no RDMA hardware."
	default:
		d.Summary = "Healthy."
	}
	if n := count[host.Warning]; n > 0 {
		d.Summary += fmt.Sprintf(" Warnings: %d.", n)
	}
	return d
}

func (d diagnosis) String() string {
	var b strings.Builder
	for _, f := range d.Findings {
		fmt.Fprintf(&b, "%-9s%s\n", f.Level, printable(f.Message))
		if f.Fix != "" {
			fmt.Fprintf(&b, "%-9sfix: %s\n", "", printable(f.Fix))
		}
	}
	return b.String() + "\n" + d.Summary + "\n"
}
