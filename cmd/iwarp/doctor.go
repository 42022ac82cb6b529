package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/internal/host"
	"github.com/goiwarp/iwarp/verbs"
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
			d := diagnose(cmd.Context(), machine, flags.root == "")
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

func diagnose(ctx context.Context, machine *host.Machine, local bool) diagnosis {
	d := diagnosis{Schema: 1, Findings: machine.Diagnose()}
	hasDevices := len(machine.Devices()) > 0
	if local && hasDevices && !slices.Contains(iwarp.Backends(), "ibv") {
		d.Findings = append(d.Findings, host.Finding{Topic: "build", Level: host.Note,
			Message: "this build has only the emulator",
			Fix:     `install libibverbs-dev and librdmacm-dev, and build iwarp with "-tags ibverbs"`})
	}
	test := host.Finding{Topic: "emulator", Level: host.OK, Message: "the emulator passed its self-test: Send, Write and Read over 127.0.0.1"}
	if err := selfTest(ctx); err != nil {
		test.Level, test.Message = host.Broken, "the emulator failed its self-test: "+strings.ReplaceAll(err.Error(), "\n", "; ")
		test.Fix = "check the IWARP_* variables, and that the loopback interface is up and no firewall blocks it"
	}
	d.Findings = append(d.Findings, test)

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

// selfTest connects the emulator to itself and checks the data of each operation.
func selfTest(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	p, err := iwarp.Open(iwarp.Config{Backend: "emul"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	ln, err := p.Listen("127.0.0.1:0", verbs.ListenConfig{})
	if err != nil {
		return err
	}
	var client, server *verbs.Conn
	err = bothEnds(ctx,
		func(ctx context.Context) (err error) {
			server, err = verbs.Accept(ctx, ln, verbs.ConnConfig{})
			return err
		},
		func(ctx context.Context) (err error) {
			client, err = verbs.Dial(ctx, p, ln.Addr().String(), verbs.ConnConfig{})
			return err
		})
	if err != nil {
		return err
	}
	return exercise(ctx, client, server)
}

func exercise(ctx context.Context, client, server *verbs.Conn) error {
	const size, access = 256 << 10, verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead
	source, err1 := client.Alloc(size, access)
	sink, err2 := client.Alloc(size, access)
	target, err3 := server.Alloc(size, access)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	data := source.Bytes()
	rand.Read(data)
	for _, wr := range []verbs.SendWR{
		{Op: verbs.OpSend, SGL: []verbs.SGE{{Buf: data[:64], LKey: source.LKey()}}},
		{Op: verbs.OpWrite, SGL: []verbs.SGE{source.SGE()}, Remote: target.Remote()},
		{Op: verbs.OpRead, SGL: []verbs.SGE{sink.SGE()}, Remote: target.Remote()},
	} {
		if err := client.Do(ctx, wr); err != nil {
			return fmt.Errorf("%v: %w", wr.Op, err)
		}
	}
	msg, err := server.Recv(ctx)
	if err == nil && (!bytes.Equal(msg, data[:64]) || !bytes.Equal(sink.Bytes(), data)) {
		return errors.New("the data changed on its way")
	}
	return err
}
