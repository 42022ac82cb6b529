package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/internal/host"
	"github.com/goiwarp/iwarp/verbs"
)

func init() { register(newDevicesCommand) }

// A listedDevice is a device, and the backend that drives it.
type listedDevice struct {
	Backend string `json:"backend"`
	host.Device
}

func newDevicesCommand() *cobra.Command {
	var flags machineFlags
	cmd := &cobra.Command{
		Use:     "devices",
		GroupID: groupTools,
		Short:   "List the emulator and every real device and port",
		Long: `List the emulator and every real device and port, with the transport of each:
iWARP, RoCE or InfiniBand. A benchmark's -d and -i take these names and numbers.
Real devices are read from sysfs, so every build lists them. With --fabric roce
or ib, the emulator has a GID table too.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			machine, err := flags.open(cmd)
			if err != nil {
				return err
			}
			cfg, err := flags.emulator(cmd)
			if err != nil {
				return err
			}
			devices, err := emulatedDevices(cfg)
			if err != nil {
				return err
			}
			for _, d := range machine.Devices() {
				devices = append(devices, listedDevice{"ibv", d})
			}
			if flags.json {
				return flags.writeJSON(cmd, struct {
					Schema  int            `json:"schema"`
					Devices []listedDevice `json:"devices"`
				}{1, devices})
			}
			_, err = io.WriteString(cmd.OutOrStdout(), formatDevices(devices))
			return err
		},
	}
	flags.addFlags(cmd)
	return cmd
}

func emulatedDevices(cfg iwarp.Config) (listed []listedDevice, err error) {
	p, err := iwarp.Open(cfg)
	if err != nil {
		return nil, err
	}
	devices, err := p.Devices()
	for _, dev := range devices {
		port, portErr := emulatedPort(dev)
		err = errors.Join(err, portErr)
		listed = append(listed, listedDevice{"emul", host.Device{Name: dev.Attr().Name, Description: "the built-in emulator", Ports: []host.Port{port}}})
	}
	return listed, errors.Join(err, p.Close())
}

func emulatedPort(dev verbs.Device) (host.Port, error) {
	attr := dev.Attr()
	port := host.Port{Number: attr.Port, Transport: attr.Transport.String(), State: host.Active, LinkLayer: "TCP"}
	if attr.Transport == verbs.IWARP {
		return port, nil
	}
	state, portErr := dev.Port()
	gids, err := dev.GIDs()
	port.LinkLayer, port.LID = state.LinkLayer.String(), new(int(state.LID))
	for _, e := range gids {
		gid := host.GID{Index: e.Index, GID: e.GID.String()}
		if attr.Transport == verbs.RoCE {
			gid.Type = e.Type.String()
		}
		port.GIDs = append(port.GIDs, gid)
	}
	return port, errors.Join(portErr, err)
}

func formatDevices(devices []listedDevice) string {
	var b strings.Builder
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "  %-16s%s\n", name, value)
		}
	}
	for _, d := range devices {
		if len(d.Ports) == 0 {
			fmt.Fprintf(&b, "%s: no ports\n\n", d.Name)
		}
		for _, p := range d.Ports {
			fmt.Fprintf(&b, "%s port %d: %s\n", printable(d.Name), p.Number, p.Transport)
			row("backend", d.Backend)
			row("driver", d.Driver)
			row("description", d.Description)
			row("firmware", d.Firmware)
			row("GUID", d.GUID)
			row("state", p.State)
			row("physical state", p.PhysicalState)
			row("rate", p.Rate)
			row("LID", formatLID(&p, p.LID))
			row("SM LID", formatLID(&p, p.SMLID))
			for _, gid := range p.GIDs {
				row(fmt.Sprintf("GID %d", gid.Index), strings.TrimSuffix(gid.GID+", "+gid.Type, ", "))
			}
			row("link layer", p.LinkLayer)
			row("interface", p.Interface)
			if p.MTU != 0 {
				row("MTU", fmt.Sprint(p.MTU))
			}
			b.WriteByte('\n')
		}
	}
	switch {
	case devices[len(devices)-1].Backend != "ibv":
		b.WriteString("No real RDMA device. The emulator needs none; \"iwarp doctor\" says how to add one.\n")
	case !slices.Contains(iwarp.Backends(), "ibv"):
		b.WriteString(needsTag + "\n")
	}
	return strings.TrimRight(b.String(), "\n") + "\n"
}

const needsTag = `To use the real devices, build iwarp with "-tags ibverbs".`

// formatLID gives InfiniBand's addresses in both bases, as its tools use both.
func formatLID(p *host.Port, lid *int) string {
	switch {
	case lid == nil:
		return ""
	case p.Is(verbs.InfiniBand):
		return fmt.Sprintf("%d (%#x)", *lid, *lid)
	}
	return fmt.Sprint(*lid)
}
