package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/rdmap/dissect"
)

func init() { register(newDecodeCommand) }

type decodeOptions struct {
	json, summary, check bool
}

func newDecodeCommand() *cobra.Command {
	var o decodeOptions
	cmd := &cobra.Command{
		Use:     "decode FILE",
		GroupID: groupTools,
		Short:   "Print the iWARP and RoCE v2 messages in a packet capture",
		Long: `Print the iWARP and RoCE v2 messages in a pcap or pcapng file, gzipped or not.
iWARP may be on any port. A FILE of - is standard input.

Each line has the packet's number, the seconds since the first packet, the
connection's number, the ports, and the message. CRCs and the rules of the RFCs
are checked. A summary follows the last message of each connection.

For RoCE, all traffic between two addresses has one number and one summary, and
a line has the direction and the destination QP in place of the ports.`,
		Example: `  iwarp pingpong --loopback -T 1 --pcap run.pcapng && iwarp decode --summary run.pcapng
  sudo tcpdump -i any -U -w - tcp port 18515 | iwarp decode -`,
		Args: argCount(1, 1, "one capture file, or - for standard input"),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	fs := cmd.Flags()
	fs.BoolVar(&o.json, "json", false, "print one JSON object per message or problem, one to a line")
	fs.BoolVar(&o.summary, "summary", false, "print only problems, violations and each connection's summary")
	fs.BoolVar(&o.check, "check", false, "exit with status 1 if there is a problem, a violation, or neither iWARP nor RoCE v2")
	return cmd
}

func (o *decodeOptions) run(cmd *cobra.Command, name string) error {
	in := cmd.InOrStdin()
	if name == "-" {
		name = "standard input"
	} else {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		in = f
	}
	piped, stop := interruptible(cmd.Context(), in)
	defer stop()

	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	show := func(e dissect.Event) error { return o.printText(out, e) }
	if o.json {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		show = func(e dissect.Event) error { return o.printJSON(encoder, e) }
	}
	totals, err := dissect.Decode(bufio.NewReaderSize(flushFirst{piped, out}, 64<<10), show)
	if err == nil && !o.json {
		fmt.Fprintln(out, describeTotals(totals))
	} else if err == nil && totals.Conns+totals.Paths == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), describeTotals(totals))
	}
	switch flushErr := out.Flush(); {
	case flushErr != nil:
		return flushErr
	case errors.Is(err, dissect.ErrFormat):
		return fmt.Errorf("%s: %w", name, err)
	case err != nil:
		return err
	case o.check && (totals.Problems > 0 || totals.Violations > 0 || totals.Conns+totals.Paths == 0):
		return fmt.Errorf("%s: %s", name, describeTotals(totals))
	}
	return nil
}

// interruptible makes the reads of in end with ctx, even on a silent pipe.
func interruptible(ctx context.Context, in io.Reader) (_ io.Reader, stop func()) {
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	release := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	return r, func() {
		release()
		r.Close()
	}
}

// flushFirst shows what has been decoded before waiting for more of a live capture.
type flushFirst struct {
	in  io.Reader
	out *bufio.Writer
}

func (f flushFirst) Read(b []byte) (int, error) {
	if err := f.out.Flush(); err != nil {
		return 0, err
	}
	return f.in.Read(b)
}

func (o *decodeOptions) hides(violations []string) bool { return o.summary && len(violations) == 0 }

func (o *decodeOptions) printText(w io.Writer, e dissect.Event) (err error) {
	var at dissect.Origin
	var where string
	switch e := e.(type) {
	case *dissect.Summary, *dissect.RoCESummary:
		_, err = fmt.Fprintf(w, "\n%v\n\n", e)
		return err
	case *dissect.Problem:
		at = e.Origin
	case *dissect.Message:
		if at = e.Origin; o.hides(e.Violations) {
			return nil
		}
	case *dissect.RoCEMessage:
		if at = e.Origin; o.hides(e.Violations) {
			return nil
		}
		direction := '<'
		if e.Forward {
			direction = '>'
		}
		where = fmt.Sprintf("#%d %c %#06x", at.Conn, direction, e.QP)
	}
	if at.Conn == 0 {
		where = "file"
	} else if where == "" {
		where = fmt.Sprintf("#%d %d>%d", at.Conn, at.Src.Port(), at.Dst.Port())
	}
	_, err = fmt.Fprintf(w, "%6d %10.6f  %-14s  %v\n", at.Packet, at.Elapsed.Seconds(), where, e)
	return err
}

func describeTotals(t dissect.Totals) string {
	n := func(n int64, noun string) string {
		if n != 1 {
			noun += "s"
		}
		return fmt.Sprint(n, " ", noun)
	}
	var found []string
	if t.Conns > 0 {
		found = append(found, n(int64(t.Conns), "iWARP connection"))
	}
	if t.Paths > 0 {
		found = append(found, n(int64(t.Paths), "RoCE v2 path"))
	}
	if found == nil {
		return fmt.Sprintf("no iWARP or RoCE v2 found: %s, %s, %s", n(t.Packets, "packet"), n(t.TCPConns, "TCP connection"), n(t.Problems, "problem"))
	}
	return fmt.Sprintf("%s, %s, %s, %s, %s", n(t.Packets, "packet"), strings.Join(found, ", "),
		n(t.Messages, "message"), n(t.Violations, "violation"), n(t.Problems, "problem"))
}
